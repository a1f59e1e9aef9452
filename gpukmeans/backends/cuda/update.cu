// Around the search in a Lloyd iteration: making the centres ready for it, and then going from the
// rows that moved to the sums, and from the sums to means.
#include "clusters.cuh"
#include "reduce.cuh"
#include "search.cuh"

KERNEL(THREADS) prepare_singles(FramedRows rows, Centres batch) {
  if (is_active(batch.active)) fill_singles(rows, of_this_run(batch, rows.d));
}

// Adds `change` to `sums`, both (runs, limbs, k, d + 1), and clears it. A warp takes a cluster.
//
// The inertia that the moved rows saved follows from the change alone: their own |x|^2 cancel,
// which leaves the sum over clusters of c.(2 dS - dW c). That cancels badly too, so it takes
// twice the digits.
KERNEL(THREADS, 3)
apply_change(double* sums, double* change, const double* centres, const bool* active, double* steps,
       double* gain, i64 limbs, i64 k, i64 d, Reduction reduction) {
  const i64 run = blockIdx.x;
  if (!active[run]) {
    if (worker() == 0) gain[run] = 0;
    return;
  }
  auto cell = [&](int limb, i64 j, i64 column) {
    return ((run * limbs + limb) * k + j) * (d + 1) + column;
  };
  DoubleDouble saved[1];
  for (i64 j = worker() / 32; j < k; j += workers() / 32) {
    DoubleDouble weight;
    ROLLED for (int limb = 0; limb < limbs; limb++)
      weight = weight + DoubleDouble{change[cell(limb, j, d)]};
    __syncwarp();
    for (int column = lane_id(); column <= d; column += 32) {
      DoubleDouble moved;
      ROLLED for (int limb = 0; limb < limbs; limb++) {
        const i64 at = cell(limb, j, column);
        const double piece = change[at];
        if (piece == 0) continue;
        sums[at] += piece;
        change[at] = 0;
        moved = moved + DoubleDouble{2 * piece};
      }
      if (column == d || (moved.high == 0 && weight.high == 0)) continue;
      const double centre = centres[(run * k + j) * d + column];
      saved[0] = saved[0] + (moved + weight * -centre) * centre;
    }
  }
  if (!run_totals(saved, reduction)) return;
  gain[run] = steps[run] ? greater(saved[0].rounded(), 0.0) : 0;
  steps[run]++;
}

// A warp takes a cluster.
KERNEL(THREADS) sum_lengths(Clusters clusters) {
  for (i64 j = worker() / 32; j < clusters.k; j += workers() / 32) {
    const double square = folded_squares(clusters.d, [&](int f) { return clusters.total(j, f); });
    if (lane_id() == 0) clusters.lengths[blockIdx.x * clusters.k + j] = sqrt(square);
  }
}

// Moves this run's centres, which may be in place, and keeps the old ones unless `kept` is null.
// True in the one thread that then holds the totals: empty clusters, shift and gain.
DEVICE bool move_centres(const Clusters& clusters, const double* from, double* to, double* kept,
                         double* weights, DoubleDouble (&totals)[3], const Reduction& reduction) {
  const i64 k = clusters.k, d = clusters.d, run = blockIdx.x;
  double empties = 0, shift = 0, gain = 0;
  for (i64 at = worker(); at < k * d; at += workers()) {
    const i64 j = at / d, f = at % d, cell = run * k * d + at;
    const double old = from[cell], weight = clusters.total(j, d);
    const double divisor = clusters.lengths ? clusters.lengths[run * k + j] : weight;
    const double mean = clusters.medians && weight != 0 ? clusters.medians[cell]
                                                        : clusters.mean(j, f, divisor, old);
    const double moved = clusters.is_float32 ? widen(to_single(mean)) : mean;
    to[cell] = moved;
    if (kept) kept[cell] = old;
    if (f == 0) weights[run * k + j] = weight;
    empties += weight == 0;
    shift += (moved - old) * (moved - old);
    gain += divisor * (__dmul_rn(old - mean, old - mean) - __dmul_rn(moved - mean, moved - mean));
  }
  totals[0] = {empties}, totals[1] = {shift}, totals[2] = {clusters.medians ? 0 : gain};
  return run_totals(totals, reduction);
}

struct Means {
  double* centres;
  double* weights;
  bool* has_empty;
  double* shift;
  double* gain;
};

// `Backend.means`.
KERNEL(THREADS, 3) means(Clusters clusters, const double* centres, Means out, Reduction reduction) {
  DoubleDouble totals[3];
  if (!move_centres(clusters, centres, out.centres, nullptr, out.weights, totals, reduction))
    return;
  out.has_empty[blockIdx.x] = totals[0].high != 0;
  out.shift[blockIdx.x] = totals[1].rounded();
  out.gain[blockIdx.x] = totals[2].rounded();
}

// `Updates.advance`. `report` is (4, runs). The flags change only once every block has read them.
KERNEL(THREADS, 3)
advance(Clusters clusters, const double* step_gain, double* centres, double* means, double* weights,
        bool* active, const bool* going, i64 pause, double* report, Reduction reduction) {
  const int run = blockIdx.x, runs = gridDim.x;
  const bool stepped = active[run];
  DoubleDouble totals[3];
  if (!(stepped ? move_centres(clusters, means, means, centres, weights, totals, reduction)
                : run_totals(totals, reduction)))
    return;
  report[run] = totals[0].high != 0;
  UNROLL for (int i = 1; i < 3; i++) report[i * runs + run] = totals[i].rounded();
  report[3 * runs + run] = stepped ? step_gain[run] : 0;
  active[run] = going[run] && !(pause && totals[0].high != 0);
}

// Casts that keep subnormal float32 values, which CuPy's own flush to zero.
KERNEL(THREADS) widen_all(const float* from, double* to, i64 size) {
  for (i64 at = worker(); at < size; at += workers()) to[at] = widen(from[at]);
}

KERNEL(THREADS) narrow_all(const double* from, float* to, i64 size) {
  for (i64 at = worker(); at < size; at += workers()) to[at] = to_single(from[at]);
}
