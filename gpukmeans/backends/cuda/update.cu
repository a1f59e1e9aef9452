// Around the search in a Lloyd iteration: making the centres ready for it, and then going from the
// rows that moved to the sums, and from the sums to means.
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

struct Means {
  double* centres;
  double* weights;
  bool* has_empty;
  double* shift;
  double* gain;
};

// `Backend.means`. A thread takes one feature of one cluster.
KERNEL(THREADS, 3)
means(const double* sums, const double* centres, Means out, i64 limbs, i64 k, i64 d, i64 single,
      double noise, Reduction reduction) {
  const i64 run = blockIdx.x;
  double empties = 0, shift = 0, gain = 0;
  for (i64 at = worker(); at < k * d; at += workers()) {
    const i64 j = at / d, f = at % d;
    double total = 0, weight = 0;
    ROLLED for (int limb = 0; limb < limbs; limb++) {
      const double* cluster = sums + ((run * limbs + limb) * k + j) * (d + 1);
      total += cluster[f];
      weight += cluster[d];
    }
    const double old = centres[run * k * d + at];
    double mean = weight == 0 ? old : total / weight;
    if (fabs(mean - old) <= noise * fabs(old)) mean = old;
    const double moved = single ? widen(to_single(mean)) : mean;
    out.centres[run * k * d + at] = moved;
    if (f == 0) out.weights[run * k + j] = weight;
    empties += weight == 0;
    shift += (moved - old) * (moved - old);
    gain += weight * (__dmul_rn(old - mean, old - mean) - __dmul_rn(moved - mean, moved - mean));
  }
  DoubleDouble totals[3] = {{empties}, {shift}, {gain}};
  if (!run_totals(totals, reduction)) return;
  out.has_empty[run] = totals[0].high != 0;
  out.shift[run] = totals[1].rounded();
  out.gain[run] = totals[2].rounded();
}

// Casts that keep subnormal float32 values, which CuPy's own flush to zero.
KERNEL(THREADS) widen_all(const float* from, double* to, i64 size) {
  for (i64 at = worker(); at < size; at += workers()) to[at] = widen(from[at]);
}

KERNEL(THREADS) narrow_all(const double* from, float* to, i64 size) {
  for (i64 at = worker(); at < size; at += workers()) to[at] = to_single(from[at]);
}
