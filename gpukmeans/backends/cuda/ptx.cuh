// All the inline PTX. The host emulator (tests/cuda/rig/cuda.h) has a twin of each function.
#ifdef __CUDACC__

DEVICE u8* shared_memory() {
  extern __shared__ __align__(128) u8 bytes[];
  return bytes;
}

// Reads what other blocks change by atomics.
DEVICE int peek(const int* value) { return *(const volatile int*)value; }

// CuPy compiles with -ftz=true, under which these four would turn subnormal floats into zero.
DEVICE double widen(float value) {
  double result;
  asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
  return result;
}
DEVICE float to_single(double value) {
  float result;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
  return result;
}
DEVICE float least(float a, float b) {
  float result;
  asm("min.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
DEVICE float most(float a, float b) {
  float result;
  asm("max.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

DEVICE u16 to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
DEVICE float from_half(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

#if __CUDA_ARCH__ >= 800
DEVICE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Starts copying 16 aligned bytes from global to shared memory.
DEVICE void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from))
               : "memory");
}
DEVICE void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for this thread's copies, except those of its newest PENDING groups.
template <int PENDING>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Four 8 x 8 float16 matrices: lane l names row l % 8 of matrix l / 8, and receives from each
// matrix the two elements of row l / 4 that start at column 2 * (l % 4).
DEVICE void load_matrices(u32 (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

// sum (16 x 8, float32) += a (16 x 16, float16) * b (16 x 8, float16). Lane l holds columns
// 2 * (l % 4) and the next: of row l / 4 in sum[0..1], and of row l / 4 + 8 in sum[2..3].
DEVICE void multiply_add(float (&sum)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#else
// Older cards copy through registers.
DEVICE void copy_async(void* to, const void* from) { *(Float4*)to = *(const Float4*)from; }
DEVICE void close_copy_group() {}
template <int PENDING>
DEVICE void await_copies() {}
#endif
#endif
