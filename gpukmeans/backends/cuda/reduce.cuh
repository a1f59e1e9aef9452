// Sums over all the blocks of a run that have the same bits on every launch.
#include "base.cuh"

// An unevaluated sum of two doubles: about 32 digits.
struct DoubleDouble {
  double high = 0, low = 0;
  DEVICE double rounded() const { return high + low; }
};

DEVICE DoubleDouble operator+(DoubleDouble a, DoubleDouble b) {
  const double sum = __dadd_rn(a.high, b.high), part = sum - a.high;
  const double low = ((a.high - (sum - part)) + (b.high - part)) + (a.low + b.low);
  const double high = sum + low;
  return {high, low - (high - sum)};
}

DEVICE DoubleDouble operator*(DoubleDouble a, double b) {
  const double product = __dmul_rn(a.high, b);
  return {product, fma(a.high, b, -product) + a.low * b};
}

struct Reduction {
  double* partials;  // what each block found
  int* tickets;      // one for each group of blocks; zero between launches
};

// True in the last of `blocks` blocks to get here, whose volatile reads then see what the others
// wrote before. `flag` is in shared memory.
DEVICE bool arrives_last(int* ticket, int blocks, int& flag) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    flag = atomicAdd(ticket, 1) == blocks - 1;
    __threadfence();
    if (flag) *ticket = 0;
  }
  __syncthreads();
  return flag;
}

// Leaves the block's sums in thread 0.
template <int N>
DEVICE void block_totals(DoubleDouble (&values)[N]) {
  DoubleDouble(*shared)[N] = (DoubleDouble(*)[N])shared_memory();
  ROLLED for (int owners = THREADS; owners > 1; owners /= 16) {
    if (threadIdx.x < owners)
      UNROLL for (int i = 0; i < N; i++) shared[threadIdx.x][i] = values[i];
    __syncthreads();
    if (threadIdx.x < owners / 16) {
      ROLLED for (int from = threadIdx.x + owners / 16; from < owners; from += owners / 16)
        UNROLL for (int i = 0; i < N; i++) values[i] = values[i] + shared[from][i];
    }
    __syncthreads();
  }
}

// Adds `values` over the run's threads, and is true in the one thread that then holds the sums:
// the last block to finish adds the blocks' sums in index order.
// Shared memory: N DoubleDoubles for each of THREADS threads, and an int.
template <int N>
DEVICE bool run_totals(DoubleDouble (&values)[N], const Reduction& reduction) {
  block_totals(values);
  if (gridDim.y == 1) return threadIdx.x == 0;
  int& flag = *(int*)(shared_memory() + THREADS * sizeof values);
  volatile double* partials = reduction.partials + (i64)blockIdx.x * gridDim.y * 2 * N;
  if (threadIdx.x == 0) {
    UNROLL for (int i = 0; i < N; i++) {
      partials[2 * (blockIdx.y * N + i)] = values[i].high;
      partials[2 * (blockIdx.y * N + i) + 1] = values[i].low;
    }
  }
  if (!arrives_last(reduction.tickets + blockIdx.x, gridDim.y, flag)) return false;
  UNROLL for (int i = 0; i < N; i++) {
    values[i] = {};
    ROLLED for (int block = threadIdx.x; block < gridDim.y; block += THREADS)
      values[i] = values[i] +
                  DoubleDouble{partials[2 * (block * N + i)], partials[2 * (block * N + i) + 1]};
  }
  block_totals(values);
  return threadIdx.x == 0;
}
