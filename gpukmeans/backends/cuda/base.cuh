// What every kernel shares. No CUDA header is included: an install from pip lacks most of them.
//
// Kernel parameters and the fields of their structs are all 8 bytes wide (pointers, i64, double,
// Single), as `Gpu.launch` passes them. blockIdx.x is the run; blockIdx.y shares out its work.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define DEVICE __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define UNROLL _Pragma("unroll")
#define UNROLL_2 _Pragma("unroll 2")
#define UNROLL_4 _Pragma("unroll 4")
#define ROLLED _Pragma("unroll 1")

[[maybe_unused]] constexpr int THREADS = 256;
constexpr u32 WHOLE_WARP = 0xffffffffu;

struct alignas(8) Single {
  float value;
  DEVICE operator float() const { return value; }
};

// Moved by one instruction, up to 16 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};
typedef Pack<float, 4> Float4;

#include "ptx.cuh"

template <class T>
DEVICE T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
DEVICE T greater(T a, T b) {
  return b > a ? b : a;
}

DEVICE float infinity() { return __uint_as_float(0x7f800000u); }
DEVICE int lane_id() { return threadIdx.x % 32; }

// This thread's place among those that share a run's work, and how many they are.
DEVICE i64 worker() { return (i64)blockIdx.y * blockDim.x + threadIdx.x; }
DEVICE i64 workers() { return (i64)gridDim.y * blockDim.x; }

// The sum over each aligned group of `lanes` lanes, a power of two. All of them get the same bits.
template <class T>
DEVICE T lane_sum(T value, int lanes = 32) {
  for (int gap = lanes / 2; gap; gap /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, gap);
  return value;
}

template <class T>
DEVICE T warp_max(T value) {
  for (int gap = 16; gap; gap /= 2) value = greater(value, __shfl_xor_sync(WHOLE_WARP, value, gap));
  return value;
}

DEVICE float warp_min(float value) {
  for (int gap = 16; gap; gap /= 2) value = least(value, __shfl_xor_sync(WHOLE_WARP, value, gap));
  return value;
}

// Calls `visit(lane)` in the whole warp, once for each lane whose `flag` is set.
template <class Visit>
DEVICE void for_each_lane(bool flag, Visit visit) {
  for (u32 left = __ballot_sync(WHOLE_WARP, flag); left; left &= left - 1) visit(__ffs(left) - 1);
}

// The sum of value(f)^2 for f < count, by a whole warp, in the order of `exact.folded_sum`.
// A lane meets its terms in bit-reversed order, in which that fold is pairwise addition.
template <class Value>
DEVICE double folded_squares(int count, Value value) {
  constexpr int LEVELS = 16;  // enough for 2^20 terms
  int terms = 1;
  while (32 * terms < count) terms *= 2;
  double waiting[LEVELS] = {}, sum = 0;
  ROLLED for (int i = 0, reversed = 0; i < terms; i++) {
    const int f = 32 * reversed + lane_id();
    const double x = f < count ? value(f) : 0;
    sum = __dmul_rn(x, x);
    const int full = __ffs(~i) - 1;
    UNROLL for (int level = 0; level < LEVELS; level++) {
      if (level < full) sum = __dadd_rn(waiting[level], sum);
      waiting[level] = level == full ? sum : waiting[level];
    }
    reversed ^= terms - (terms >> full >> 1);
  }
  return lane_sum(sum);
}

// `exact.coarsen`
DEVICE double coarsen(double value) {
  const double spread = __dmul_rn(value, 0x1p29 + 1);
  return spread - (spread - value);
}
