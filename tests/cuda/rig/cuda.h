// The part of CUDA that the kernels use, for g++.
#pragma once
#include "scheduler.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx emu::here.thread
#define blockIdx emu::here.block
#define blockDim emu::here.block_size
#define gridDim emu::here.grid

// build.py ends each file with one of these for every kernel.
#define EXPORT_KERNEL(name) \
  extern "C" void run_##name(void** args) { emu::call(name, args); }

namespace emu {

template <class... Taken>
void call(void (*kernel)(Taken...), void** args) {
  struct InOrder {  // braces evaluate left to right
    InOrder(void (*kernel)(Taken...), Taken... taken) { kernel(taken...); }
  };
  InOrder{kernel, *(Taken*)*args++...};
}

template <class T>
const Slot* publish(Collective what, unsigned mask, const T& value) {
  if (mask != 0xffffffffu) fail("only collectives of a whole warp are emulated");
  Slot own;
  __builtin_memcpy(own.words, &value, sizeof value);
  return exchange(what, own);
}

// Stops the compiler from fusing this value's operation with the next.
inline double rounded(double value) {
  asm("" : "+m"(value));
  return value;
}

}  // namespace emu

inline void __syncthreads() { emu::sync_block(); }
inline void __syncwarp(unsigned mask = 0xffffffffu) { emu::publish(emu::SYNC_WARP, mask, 0); }
inline void __nanosleep(unsigned) {}
inline void __threadfence() { emu::fence(); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  __builtin_memcpy(&value, emu::publish(emu::SHUFFLE, mask, value)[lane & 31].words, sizeof value);
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int gap) {
  return __shfl_sync(mask, value, threadIdx.x ^ gap);
}
inline unsigned __ballot_sync(unsigned mask, bool flag) {
  return emu::publish(emu::BALLOT, mask, (unsigned)flag)[0].words[1];
}

template <class T, class Next>
T update_atomically(T* at, Next next) {
  T old, wanted;
  __atomic_load(at, &old, __ATOMIC_RELAXED);
  do wanted = next(old);
  while (!__atomic_compare_exchange(at, &old, &wanted, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}
template <class T>
T atomicAdd(T* at, decltype(T()) value) {
  return update_atomically(at, [&](T old) { return old + value; });
}
template <class T>
T atomicMax(T* at, decltype(T()) value) {
  return update_atomically(at, [&](T old) { return old < value ? value : old; });
}

inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline float __uint_as_float(unsigned bits) { return emu::bits_as<float>(bits); }
inline unsigned __float_as_uint(float value) { return emu::bits_as<unsigned>(value); }
inline long long __double_as_longlong(double value) { return emu::bits_as<long long>(value); }
inline double __longlong_as_double(long long bits) { return emu::bits_as<double>(bits); }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline double __dadd_rn(double a, double b) {
  return emu::rounded(emu::rounded(a) + emu::rounded(b));
}
inline double __dmul_rn(double a, double b) { return emu::rounded(a * b); }
#define memcpy __builtin_memcpy
#define ceil __builtin_ceil
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define sqrt __builtin_sqrt
#define sqrtf __builtin_sqrtf

// The twins of ptx.cuh.

inline unsigned char* shared_memory() { return emu::here.shared; }
inline int peek(const int* value) { return __atomic_load_n(value, __ATOMIC_RELAXED); }
inline double widen(float value) { return value; }
inline float to_single(double value) { return value; }
inline float least(float a, float b) { return b < a ? b : a; }
inline float most(float a, float b) { return b > a ? b : a; }
using emu::from_half;

inline unsigned short to_half(float value) {
  const unsigned bits = __float_as_uint(value), sign = bits >> 16 & 0x8000;
  if (!(fabsf(value) < 65520)) return sign | 0x7c00 | (value != value);
  const int stored = (bits >> 23 & 255) - 127, exponent = stored < -14 ? -14 : stored;
  const int units = __builtin_rintf(fabsf(value) * __uint_as_float((127 + 10 - exponent) << 23));
  return sign | (((exponent + 14) << 10) + units);
}

struct alignas(16) SixteenBytes {
  unsigned long long words[2];
};

// A copy lands as late as it may, and its target holds rubbish until then: finite rubbish, as
// NaNs would only send the rows on to a slower filter.
inline void copy_async(void* to, const void* from) {
  const auto rubbish = (unsigned long long)from * 0x9e3779b97f4a7c15 & 0xe7ffe7ffe7ffe7ff;
  *(SixteenBytes*)to = {{rubbish, rubbish}};
  emu::start_copy(to, from);
}
using emu::close_copy_group;
template <int PENDING>
void await_copies() {
  for (emu::Copy copy; emu::next_due_copy(PENDING, copy);)
    *(SixteenBytes*)copy.to = *(const SixteenBytes*)copy.from;
}

inline void load_matrices(unsigned (&to)[4], const void* row) {
  const SixteenBytes own = *(const SixteenBytes*)row;
  const emu::Slot* rows = emu::publish(emu::LOAD_MATRICES, 0xffffffffu, own);
  const int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; matrix++)
    to[matrix] = rows[8 * matrix + lane / 4].words[lane % 4];
}

// Out of line and unchecked: a kernel has hundreds of these, and they touch only registers.
__attribute__((noinline, no_sanitize("address", "thread", "undefined"))) inline void multiply_add(
    float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  emu::Slot own = {{a[0], a[1], a[2], a[3], b0, b1}};
  for (int i = 0; i < 4; i++) own.words[6 + i] = __builtin_bit_cast(unsigned, sum[i]);
  const emu::Slot& done = emu::exchange(emu::MULTIPLY_ADD, own)[threadIdx.x % 32];
  for (int i = 0; i < 4; i++) sum[i] = __builtin_bit_cast(float, done.words[6 + i]);
}
