// `Block.plusplus`, many centres in one launch. A round draws each run's trials from the potentials
// of the last round's best trial, and then finds the potentials that each new trial would leave.
#include "phases.cuh"
#include "rows.cuh"

struct Seeding {
  const double* weights;   // null means all 1
  const i64* first;        // (runs,)
  const double* uniforms;  // (k - 1, runs, trials)
  double* potentials;      // (2, runs, trials, n): odd and even rounds take turns
  double* totals;          // (runs, trials, parts): of each part of the rows
  i64* candidates;         // (2, runs, trials)
  i64* best;               // (runs,): the trial that each run kept, counted over all runs
  i64* chosen;             // (runs, k)
  i64 runs;
  i64 trials;
  i64 parts;
  i64 k;
  i64 manhattan;
  double tie;
};

constexpr int WAYS = 32;

// The block narrows the rows down to the drawn one, WAYS-fold at a time: eight lanes add each part,
// and every thread then picks the same part.
DEVICE i64 draw(const double* potentials, i64 n, double uniform, double* parts) {
  constexpr int LANES = THREADS / WAYS;
  i64 first = 0;
  double target = 0;
  for (i64 size = n; size > 1;) {
    const i64 each = (size + WAYS - 1) / WAYS, begin = threadIdx.x / LANES * each;
    double sum = 0;
    UNROLL_4 for (i64 i = begin + threadIdx.x % LANES; i < lesser(begin + each, size);
         i += LANES)
      sum += potentials[first + i];
    sum = lane_sum(sum, LANES);
    if (threadIdx.x % LANES == 0) parts[threadIdx.x / LANES] = sum;
    __syncthreads();
    if (size == n) {
      ROLLED for (int part = 0; part < WAYS; part++) target += parts[part];
      target *= uniform;
    }
    // If rounding carries the target past the end, the last part with any potential takes it.
    int picked = 0;
    double running = 0, skipped = 0;
    ROLLED for (int part = 0; part < WAYS && running <= target; part++) {
      if (parts[part] > 0) picked = part, skipped = running;
      running += parts[part];
    }
    target -= skipped;
    first += picked * each;
    size = lesser(each, size - picked * each);
    __syncthreads();
  }
  return first;
}

// The first of a run's trials to leave the least total. Every warp finds the same.
DEVICE int best_trial(const Seeding& seeding, int run) {
  auto total = [&](int trial) {
    const double* totals = seeding.totals + (run * seeding.trials + trial) * seeding.parts;
    double sum = 0;
    ROLLED for (int part = lane_id(); part < seeding.parts; part += 32) sum += totals[part];
    return lane_sum(sum);
  };
  double lowest = infinity();
  ROLLED for (int trial = 0; trial < seeding.trials; trial++) lowest = lesser(lowest, total(trial));
  int trial = 0;
  while (trial + 1 < seeding.trials && total(trial) > lowest * (1 + seeding.tie)) trial++;
  return run * seeding.trials + trial;
}

// The potentials of rows [start, stop) if a candidate were chosen, and in thread 0 their total.
DEVICE double try_row(const FramedRows& rows, const Seeding& seeding, i64 candidate,
                      const double* before, double* after, i64 start, i64 stop, int lanes,
                      double* sums) {
  double sum = 0;
  with_type(rows, [&](auto* data) {
    for (i64 first = start; first < stop; first += THREADS / lanes) {
      const i64 row = first + threadIdx.x / lanes, read = lesser(row, stop - 1);
      double potential = shared_distance(data + read * rows.d, data + candidate * rows.d, rows.d,
                                         lanes, seeding.manhattan);
      if (row >= stop || threadIdx.x % lanes) continue;
      if (seeding.weights) potential *= seeding.weights[row];
      if (before) potential = lesser(potential, before[row]);
      after[row] = potential;
      sum += potential;
    }
  });
  sum = lane_sum(sum);
  if (lane_id() == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  return lane_sum(lane_id() < THREADS / 32 ? sums[lane_id()] : 0);
}

// Rounds [begin, end), of k + 1. Shared memory: that of the phases, and WAYS doubles.
KERNEL(THREADS, 4)
plusplus(FramedRows rows, Seeding seeding, i64 begin, i64 end, i64 lanes, int* scratch) {
  double* shared = (double*)(shared_memory() + PHASES_SHARED);
  const int draws = seeding.runs * seeding.trials, parts = seeding.parts;
  run_phases(*(Counters*)scratch, draws, draws * parts, [&](int done, bool is_trying, int task) {
    const int round = begin + done, now = round % 2 * draws, last = draws - now;
    if (round >= end || (is_trying && round == seeding.k)) return false;
    const int own = is_trying ? task / parts : task, run = own / (int)seeding.trials;
    if (is_trying) {
      const double* before = seeding.potentials + (last + seeding.best[run]) * rows.n;
      const i64 start = rows.n * (task % parts) / parts, stop = rows.n * (task % parts + 1) / parts;
      const double total =
          try_row(rows, seeding, seeding.candidates[now + own], round ? before : nullptr,
                  seeding.potentials + (now + own) * rows.n, start, stop, lanes, shared);
      if (threadIdx.x == 0) seeding.totals[task] = total;
      return true;
    }
    const int best = round ? best_trial(seeding, run) : 0;
    i64 drawn = seeding.first[run];
    if (round && round < seeding.k) {
      const double uniform = seeding.uniforms[(i64)(round - 1) * draws + own];
      drawn = draw(seeding.potentials + (last + best) * rows.n, rows.n, uniform, shared);
    }
    if (threadIdx.x) return true;
    seeding.candidates[now + own] = drawn;
    if (own % seeding.trials) return true;
    seeding.best[run] = best;
    if (round) seeding.chosen[run * seeding.k + round - 1] = seeding.candidates[last + best];
    return true;
  });
}
