// What the kernels of the tensor-core search share, and its error bound.
//
// Let x', c' be the float16 roundings of row x and centre c, in the frame. Then
//     |x.c - x'.c'| <= |x - x'| |c| + |x'| |c - c'|.
// Tensor cores add exact products but truncate as they align them, so their sum is off by at most
// error * (|start| + |x'| |c'|). With real rounding residuals, and not their worst case, set
//     size  = max(|x'|, |x - x'| / RESIDUAL)            for each row,
//     blur  = RESIDUAL |c| + |c - c'| + error |c'|      for each centre.
// A sum that starts from (1 - 1.25 error) |c|^2 / 2 - size * blur and adds -x'.c' is then a floor,
// and the score is less than 2 size * blur + 1.25 error |c|^2 above it.
#include "search.cuh"

constexpr float RESIDUAL = 0x1.cp-13f;  // about the typical |x - x'| / |x|; any value is correct

struct Terms {
  float start;
  float blur;
};

struct HalfRows {
  u16* values;   // (n, pitch)
  float* sizes;  // (n,)
  i64 n;
  i64 pitch;  // d, padded with zeros to a multiple of 32
};

struct HalfCentres {
  u16* values;    // (runs, padded, pitch), negated
  float* terms;   // (runs, padded) Terms
  float* widths;  // (runs, padded): the centre's own share of ceiling - floor
  i64 padded;
  double error;
  Single noise;  // of a deciding distance, relative to size^2
};

constexpr int SLOTS = 16;

// Rows that the first pass could not decide. The first `capacity` get a shortlist of centres;
// the others, and those whose shortlist overflows, are left over for the float32 filter.
struct Doubts {
  int* counts;      // (runs,); may pass the capacity
  int* rows;        // (runs, capacity)
  float* ceilings;  // (runs, capacity)
  int* lengths;     // (runs, capacity); may pass SLOTS
  int* shortlists;  // (runs, capacity, SLOTS)
  i64 capacity;
  int* leftover_counts;  // (runs,)
  int* leftovers;        // (runs, n)

  DEVICE int size() const { return lesser((i64)*counts, capacity); }
  DEVICE void leave_over(int row) const { leftovers[atomicAdd(leftover_counts, 1)] = row; }
};

DEVICE HalfCentres of_this_run(HalfCentres centres, i64 pitch) {
  centres.values += blockIdx.x * centres.padded * pitch;
  centres.terms += blockIdx.x * centres.padded * 2;
  centres.widths += blockIdx.x * centres.padded;
  return centres;
}

DEVICE Doubts of_this_run(Doubts doubts, i64 n) {
  const i64 run = blockIdx.x, first = run * doubts.capacity;
  return {doubts.counts + run,
          doubts.rows + first,
          doubts.ceilings + first,
          doubts.lengths + first,
          doubts.shortlists + first * SLOTS,
          doubts.capacity,
          doubts.leftover_counts + run,
          doubts.leftovers + run * n};
}
