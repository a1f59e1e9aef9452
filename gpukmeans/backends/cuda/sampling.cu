// Totals, and rows' masses in an importance sample. A block takes a chunk of rows, 4 to a thread.
#include "reduce.cuh"

constexpr int OWN = 4, CHUNK = OWN * THREADS;

KERNEL(THREADS)
total(const double* values, const double* weights, i64 n, double* out, Reduction reduction) {
  double sum = 0;
  UNROLL_4 for (i64 i = worker(); i < n; i += workers())
    sum += weights ? values[i] * weights[i] : values[i];
  DoubleDouble totals[1] = {{sum}};
  if (run_totals(totals, reduction)) *out = totals[0].rounded();
}

// The sum of `own` over the threads before this one. `all` gets that over the block.
// Shared memory: an i64 for each warp.
DEVICE i64 sum_before(i64 own, i64& all) {
  i64 *warps = (i64*)shared_memory(), running = own;
  for (int gap = 1; gap < 32; gap *= 2) {
    const i64 other = __shfl_sync(WHOLE_WARP, running, lane_id() - gap & 31);
    if (lane_id() >= gap) running += other;
  }
  __syncthreads();
  if (lane_id() == 31) warps[threadIdx.x / 32] = running;
  __syncthreads();
  all = 0;
  UNROLL for (int warp = 0; warp < THREADS / 32; warp++) {
    if (warp < threadIdx.x / 32) running += warps[warp];
    all += warps[warp];
  }
  return running - own;
}

struct MassRule {
  double typical_distance;
  double mean_weight;
  double per_need;
  double enough;
};

// The formula of array_api/masses.py, and the total of each chunk.
KERNEL(THREADS)
masses(const double* distances, const double* weights, i64 n, MassRule rule, int* out,
       i64* totals) {
  for (i64 chunk = blockIdx.y; chunk * CHUNK < n; chunk += gridDim.y) {
    i64 sum = 0, all;
    ROLLED for (i64 i = chunk * CHUNK + threadIdx.x; i < lesser((chunk + 1) * CHUNK, n);
                i += THREADS) {
      double need = distances ? distances[i] / (2 * rule.typical_distance) + 0.5 : 1;
      if (weights) need *= weights[i] / rule.mean_weight;
      const double mass = lesser(need * rule.per_need, 256 * rule.enough);
      sum += out[i] = ceil(lesser(mass, sqrt(mass * rule.enough)));
    }
    sum_before(sum, all);
    if (threadIdx.x == 0) totals[chunk] = all;
  }
}

// `Masses.locate`. Chunk c holds points [firsts[c], firsts[c + 1]), counted from its own start.
// Shared memory: an i64 for each warp, and one for each row of a chunk.
KERNEL(THREADS)
locate(const int* masses, i64 n, const i64* firsts, const i64* points, i64 count, i64* out) {
  i64* running = (i64*)shared_memory() + THREADS / 32;
  for (i64 chunk = blockIdx.y; chunk * CHUNK < n; chunk += gridDim.y) {
    const i64 start = chunk * CHUNK, first = start + OWN * threadIdx.x;
    i64 sums[OWN], sum = 0, all;
    UNROLL for (int j = 0; j < OWN; j++) sums[j] = sum += first + j < n ? masses[first + j] : 0;
    const i64 before = sum_before(sum, all);
    UNROLL for (int j = 0; j < OWN; j++) running[OWN * threadIdx.x + j] = before + sums[j];
    __syncthreads();
    for (i64 at = firsts[chunk] + threadIdx.x; at < firsts[chunk + 1]; at += THREADS) {
      int row = 0;
      for (int gap = CHUNK / 2; gap; gap /= 2)
        row += running[row + gap - 1] <= points[at] ? gap : 0;
      out[at] = start + row;
      out[count + at] = masses[lesser(start + row, n - 1)];
    }
  }
}
