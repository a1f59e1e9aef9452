// The `Potentials` of k-means++. blockIdx.x is run * trials + trial, except in `choose`.
#include "rows.cuh"
#include "reduce.cuh"

// The potentials that would remain if a candidate row were chosen, and their total.
// Null `current` means that no row has been chosen yet.
KERNEL(THREADS, 4)
try_rows(FramedRows rows, const double* weights, const i64* candidates, const double* current,
         double* tried, double* totals, i64 trials, i64 lanes, Reduction reduction) {
  const int group = lanes;
  const i64 step = workers() / group, candidate = candidates[blockIdx.x];
  const i64 before = blockIdx.x / (u32)trials * rows.n;
  double sum = 0;
  with_type(rows, [&](auto* data) {
    for (i64 first = worker() / 32 * (32 / group); first < rows.n; first += step) {
      const i64 row = first + lane_id() / group, read = lesser(row, rows.n - 1);
      double potential =
          shared_distance(data + read * rows.d, data + candidate * rows.d, rows.d, group);
      if (row >= rows.n || lane_id() % group) continue;
      if (weights) potential *= weights[row];
      if (current) potential = lesser(potential, current[before + row]);
      tried[blockIdx.x * rows.n + row] = potential;
      sum += potential;
    }
  });
  DoubleDouble total[1] = {{sum}};
  if (run_totals(total, reduction)) totals[blockIdx.x] = total[0].rounded();
}

constexpr int WAYS = 32;

// A block narrows the rows down to the drawn one, WAYS-fold at a time: eight lanes add each part,
// and every thread then picks the same part. Shared memory: WAYS doubles.
KERNEL(THREADS) draw(const double* current, i64 n, const double* uniforms, i64 trials, i64* drawn) {
  constexpr int LANES = THREADS / WAYS;
  double* parts = (double*)shared_memory();
  const double* potentials = current + blockIdx.x / (u32)trials * n;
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
      target *= uniforms[blockIdx.x];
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
  if (threadIdx.x == 0) drawn[blockIdx.x] = first;
}

// Makes one trial of each run current.
KERNEL(THREADS)
choose(const double* tried, const i64* candidates, const i64* trial, i64 trials, i64 n,
       double* current, i64* chosen) {
  const i64 run = blockIdx.x, kept = run * trials + trial[run];
  for (i64 row = worker(); row < n; row += workers())
    current[run * n + row] = tried[kept * n + row];
  if (worker() == 0) chosen[run] = candidates[kept];
}
