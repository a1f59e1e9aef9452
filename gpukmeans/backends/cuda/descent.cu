// `Block.descend`, all its steps in one launch. array_api/shortlists.py states the rule for a move.
#include "clusters.cuh"
#include "phases.cuh"
#include "relabel.cuh"
#include "shortlists.cuh"

constexpr int WARPS = BLOCK / 32;

struct Descent {
  const double* first_centres;  // (k, d)
  const int* first_labels;      // each stored row's nearest first centre, if that is known
  double* centres;              // (k, d)
  double* masses;               // (k,)
  float* inverse_masses;        // (k,): never too low, but 0 for an empty cluster
  double* distances;            // (n,)
  i64 steps;
  i64 hartigan;
  double margin;
};

// What the rule for a move needs to know of a row.
struct Mover {
  int label;
  double weight;
  double leaving;  // the share of its distance that it saves by leaving; 0 if it may not
};

DEVICE int nth_bit(u32 bits, int n) {
  ROLLED for (; n; n--) bits &= bits - 1;
  return __ffs(bits) - 1;
}

// Each group of `lanes` lanes measures some classes of a row's list. With a `turn` of 1 or -1, the
// direction in index that is open to any move, it applies Hartigan's rule, and its first lane
// starts with the row's own centre.
DEVICE int decide(const FramedRows& rows, i64 row, const Descent& descent, const Tile& tile, int m,
                  u32 classes, const Mover& mover, int turn, int lanes) {
  const int n_classes = __popc(classes), items = n_classes * ((m + 31) / 32);
  const int lane = lane_id() & (lanes - 1);
  const double keep = 1 - descent.margin;
  Nearest cheapest;
  double own = 0;
  ROLLED for (int first = turn ? -1 : 0; __ballot_sync(WHOLE_WARP, first < items); first += lanes) {
    const int item = greater(first + lane, 0);
    const int place = nth_bit(classes, item % n_classes) + item / n_classes * 32;
    const int centre = first + lane < 0 ? mover.label : place < m ? tile.centre(place) : -1;
    double cost = centre < 0 ? 0 : deciding_distance(rows, row, descent.centres + centre * rows.d);
    if (first < 0) own = __shfl_sync(WHOLE_WARP, cost, lane_id() - lane);
    bool is_open = centre >= 0;
    if (turn && is_open) {
      const double mass = descent.masses[centre];
      is_open = centre != mover.label && ((centre - mover.label) * turn > 0 || cost < own * keep);
      cost = __dmul_rn(cost, mass > 0 ? mass / (mass + lesser(mover.weight, mass)) : 1);
      is_open &= cost < __dmul_rn(own, mover.leaving) * keep;
      cost = coarsen(cost);
    }
    if (is_open) cheapest.offer(cost, centre);
  }
  const int winner = cheapest.winner(lanes);
  return winner == Nearest().index ? mover.label : winner;
}

// Lane r gets the next label of the tile's row r. The filter leaves to `decide` only the classes
// that might hold the nearest centre or, under Hartigan's rule, one that is cheap enough to join.
DEVICE int choose(Staged& staged, const FramedRows& rows, const Centres& centres,
                  const Lists& lists, const Labelling& labelling, const Descent& descent,
                  const Tile& tile, int turn) {
  auto mover_of = [&](int r) -> Mover {
    if (!turn) return {-1, 0, 1};
    const int label = labelling.labels[tile.first + r];
    const double weight = labelling.weights ? labelling.weights[lists.row(tile.first + r)] : 1;
    const double mass = descent.masses[label], rest = mass - weight;
    return {label, weight, rest > descent.margin * mass ? mass / rest : 0};
  };
  __syncwarp();
  if (lane_id() < ROWS) {
    const Mover mover = mover_of(lesser(lane_id(), tile.count - 1));
    staged.rows[lane_id()] = {0, most(mover.weight, 1e-30f), (float)mover.leaving, mover.label};
  }

  TopTwo tops[ROWS];
  float ceilings[ROWS];
  UNROLL for (int r = 0; r < ROWS; r++) ceilings[r] = infinity();
  scan(staged, rows, centres, lists, tile, [&](int centre, auto& lows, auto& highs) {
    const float inverse = turn ? descent.inverse_masses[centre] : 0;
    UNROLL for (int r = 0; r < ROWS; r++) {
      const bool is_own = centre == staged.rows[r].label;
      if (is_own || !turn) ceilings[r] = least(ceilings[r], highs[r]);
      const float joining = inverse ? lows[r] / fmaf(staged.rows[r].weight, inverse, 1) : lows[r];
      if (!is_own && lows[r] < infinity()) tops[r].offer(joining, centre);
    }
  });

  int label = staged.rows[lane_id() % ROWS].label;
  u32 classes = 0;
  UNROLL for (int r = 0; r < ROWS; r++) {
    const float ceiling = warp_min(ceilings[r]) * staged.rows[r].leaving;
    const u32 open = __ballot_sync(WHOLE_WARP, tops[r].best <= ceiling);
    const bool is_one = !__ballot_sync(WHOLE_WARP, tops[r].second <= ceiling) && __popc(open) == 1;
    const int best = __shfl_sync(WHOLE_WARP, tops[r].index, __ffs(open) - 1 & 31);
    if (lane_id() != r || r >= tile.count) continue;
    if (is_one && !turn)
      label = best;
    else
      classes = open;
  }
  // A float64 instruction takes as long for one lane as for all, so open rows share the warp.
  if (const u32 open = __ballot_sync(WHOLE_WARP, classes)) {
    const int count = __popc(open), shift = 5 - (count > 1) - (count > 2) - (count > 4);
    const int lanes = 1 << shift, r = nth_bit(open, lesser(lane_id() >> shift, count - 1));
    const int chosen = decide(rows, lists.row(tile.first + r), descent, tile, lists.m,
                              __shfl_sync(WHOLE_WARP, classes, r), mover_of(r), turn, lanes);
    const int group = __popc(open & ((1u << lane_id()) - 1));
    const int own = __shfl_sync(WHOLE_WARP, chosen, group * lanes & 31);
    if (classes) label = own;
  }
  // A broken filter must fail its self-check, and not bring the device down.
  return lesser((u32)label, (u32)centres.k - 1);
}

// The warp moves a centre to its mean or, before the first step, sets it up.
DEVICE void update(const FramedRows& rows, const Centres& centres, const Clusters& clusters,
                   double* sums, const Descent& descent, i64 j, bool is_first) {
  const i64 d = rows.d;
  const double mass = is_first ? 0 : clusters.total(j, d);
  ROLLED for (i64 f = lane_id(); f <= d; f += 32) {
    const double* old = is_first ? descent.first_centres : descent.centres;
    if (f < d) descent.centres[j * d + f] = clusters.mean(j, f, mass, old[j * d + f]);
    ROLLED for (int limb = 0; limb < clusters.limbs && is_first; limb++)
      sums[(limb * clusters.k + j) * (d + 1) + f] = 0;
  }
  fill_single(rows, centres, j);
  if (lane_id()) return;
  descent.masses[j] = mass;
  descent.inverse_masses[j] = mass > 0 ? most(1 / mass, 1e-30f) : 0;
}

DEVICE void measure(const FramedRows& rows, const Lists& lists, const int* labels,
                    const Descent& descent, i64 start, int count, int lanes) {
  ROLLED for (int first = 0; first < count; first += BLOCK / lanes) {
    const int own = first + threadIdx.x / lanes;
    const i64 i = start + lesser(own, count - 1);
    with_type(rows, [&](auto* data) {
      const double* centre = descent.centres + labels[i] * rows.d;
      const double distance = shared_distance(data + lists.row(i) * rows.d, centre, rows.d, lanes);
      if (own < count && threadIdx.x % lanes == 0) descent.distances[i] = distance;
    });
  }
}

// A round updates the centres, `centre_span` a task, and then steps, `span` rows a task. The last
// round measures in place of stepping. `counters.own` is the step after the last with a move.
// Shared memory: that of the phases, `span` labels, and a Staged for each warp, whose place a
// Sorting takes.
KERNEL(BLOCK, 3)
descend(FramedRows rows, Centres centres, Lists lists, Labelling labelling, Clusters clusters,
        Descent descent, i64 centre_span, i64 span, i64 lanes, int* scratch) {
  Counters& counters = *(Counters*)scratch;
  int* proposed = (int*)(shared_memory() + PHASES_SHARED);
  const int updates = (centres.k + centre_span - 1) / centre_span;
  run_phases(counters, updates, (lists.n + span - 1) / span, [&](int step, bool of_rows, int task) {
    const int warp = threadIdx.x / 32, idle = step - peek(&counters.own);
    const int left = lesser(descent.steps - step, 1 + descent.hartigan - idle);
    if (left < 0) return false;
    if (!of_rows) {
      const i64 stop = lesser((task + 1) * centre_span, centres.k);
      ROLLED for (i64 j = task * centre_span + warp; j < stop; j += WARPS)
        update(rows, centres, clusters, labelling.change, descent, j, step == 0);
      return true;
    }
    const i64 start = task * span;
    const int count = lesser(lists.n - start, span), each = span / WARPS;
    if (left == 0) {
      measure(rows, lists, labelling.labels, descent, start, count, lanes);
      return true;
    }
    const bool is_known = step == 0 && descent.first_labels;
    ROLLED for (int i = threadIdx.x; i < count && step == 0; i += BLOCK) {
      labelling.labels[start + i] = -1;
      if (is_known) proposed[i] = descent.first_labels[lists.row(start + i)];
    }
    Staged& staged = ((Staged*)(proposed + span))[warp];
    const int turn = step && descent.hartigan ? step % 2 * 2 - 1 : 0;
    const int stop = is_known ? 0 : lesser((warp + 1) * each, count);
    for (int first = warp * each; first < stop;) {
      const Tile tile(lists, start + first, start + stop);
      const int label = choose(staged, rows, centres, lists, labelling, descent, tile, turn);
      if (lane_id() < tile.count) proposed[first + lane_id()] = label;
      first += tile.count;
    }
    __syncthreads();
    Sorting& sorting = *(Sorting*)(proposed + span);
    const bool moved = relabel<1>(rows, labelling, start, count, proposed, sorting, lists.rows);
    if (moved && threadIdx.x == 0) atomicMax(&counters.own, step + 1);
    return true;
  });
}
