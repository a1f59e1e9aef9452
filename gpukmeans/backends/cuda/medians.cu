// The weighted median of every feature of every stale cluster, by radix selection in one launch.
//
// A *cell* is one feature of one cluster. Each round counts, for the next digit of the values that
// start as the median does, the weight at each value of that digit, and then picks the digit. Two
// selections run together, for the lower and the upper middle, and share counts until they part.
// Weights become whole numbers, on a scale for each cluster, so the order of adding them is free.
#include "phases.cuh"
#include "rows.cuh"

struct Selection {
  const int* labels;      // (runs, n)
  const double* weights;  // (n,); null means all 1
  int* stale;             // (runs, k), cleared at the end
  u64* census;            // (runs, k, 2): rows, and the bits of their largest weight; zero between
  u64* counts;            // (2, bins, cells); zero between launches
  u64* prefixes;          // (2, cells): the digits found so far
  u64* targets;           // (2, cells): the weight up to the middle, among values with the prefix
  double* medians;        // (runs, k, d)
  double* totals;         // (runs, k)
  i64 runs;
  i64 k;
  i64 digit_bits;
  i64 key_bits;  // how many of a key's first bits can differ between two values of one sign
};

constexpr u64 TOP = 1ull << 63;

// Keys order as the values do.
DEVICE u64 key_of(u64 bits) { return bits & TOP ? ~bits : bits | TOP; }
DEVICE u64 key_of(double value) { return key_of((u64)__double_as_longlong(value)); }
DEVICE u64 key_of(float value) { return key_of((u64)__float_as_uint(value) << 32); }

DEVICE double value_of(u64 prefix, int key_bits, bool is_double) {
  const u64 bits = (prefix >> (key_bits - 1) ? prefix ^ TOP >> (64 - key_bits) : ~prefix)
                   << (64 - key_bits);
  return is_double ? __longlong_as_double(bits) : widen(__uint_as_float(bits >> 32));
}

// The largest power of two by which a cluster's weights still add up to less than 2^63.
DEVICE double scale_of(const Selection& selection, i64 cluster) {
  if (!selection.weights) return 1;
  const u64* census = selection.census + 2 * cluster;
  const i64 exponent = __clzll(census[0]) - 3 - ((i64)(census[1] >> 52) - 1023);
  return __longlong_as_double(lesser(exponent + 1023, 2000ll) << 52);
}

DEVICE void take_census(const Selection& selection, i64 n, i64 first, i64 step) {
  for (i64 at = first; at < selection.runs * n; at += step) {
    const i64 cluster = at / n * selection.k + selection.labels[at];
    if (selection.labels[at] < 0 || !selection.stale[cluster]) continue;
    atomicAdd(selection.census + 2 * cluster, 1ull);
    const u64 bits = __double_as_longlong(fabs(selection.weights[at % n]));
    atomicMax(selection.census + 2 * cluster + 1, bits);
  }
}

// `lanes` threads take a row. `known` bits of each key were picked before.
DEVICE void count(const FramedRows& rows, const Selection& selection, int known, int lanes,
                  i64 first, i64 step) {
  const i64 d = rows.d, cells = selection.runs * selection.k * d;
  const int bits = selection.digit_bits;
  ROLLED for (i64 run = 0; run < selection.runs; run++) {
    ROLLED for (i64 row = first / lanes; row < rows.n; row += step / lanes) {
      const int label = selection.labels[run * rows.n + row];
      const i64 cluster = run * selection.k + label;
      if (label < 0 || !selection.stale[cluster]) continue;
      const u64 weight =
          selection.weights ? selection.weights[row] * scale_of(selection, cluster) + 0.5 : 1;
      with_type(rows, [&](auto* data) {
        UNROLL_2 for (i64 f = threadIdx.x % lanes; f < d; f += lanes) {
          const i64 cell = cluster * d + f;
          const u64 key = key_of(number(data[row * d + f])) >> (64 - known - bits);
          const bool is_lower = !known || key >> bits == selection.prefixes[cell];
          if (!is_lower && key >> bits != selection.prefixes[cells + cell]) continue;
          const i64 bin = (is_lower ? 0 : 1 << bits) + (key & (1 << bits) - 1);
          atomicAdd(selection.counts + bin * cells + cell, weight);
        }
      });
    }
  }
}

DEVICE void pick(const FramedRows& rows, const Selection& selection, int known, i64 cell) {
  const i64 cells = selection.runs * selection.k * rows.d, cluster = cell / rows.d;
  const int bits = selection.digit_bits, bins = 1 << bits;
  u64 *counts = selection.counts + cell, *prefixes = selection.prefixes + cell;
  u64* targets = selection.targets + cell;
  if (!known) {
    u64 total = 0;
    UNROLL_4 for (int bin = 0; bin < bins; bin++) total += counts[bin * cells];
    // Values that split the weight this evenly tie, as in array_api/manhattan.py.
    targets[0] = ceil(0.5 * total * (1 - 1e-12));
    targets[cells] = ceil(0.5 * total * (1 + 1e-12));
    prefixes[0] = prefixes[cells] = 0;
    if (cell % rows.d == 0) selection.totals[cluster] = total / scale_of(selection, cluster);
  }
  const bool has_parted = prefixes[0] != prefixes[cells];
  double sum = 0;
  ROLLED for (int side = 0; side < 2; side++) {
    const u64* own = counts + (side && has_parted ? bins * cells : 0);
    const u64 target = targets[side * cells];
    u64 running = 0, before = 0, digit = 0;
    UNROLL_4 for (int bin = 0; bin < bins - 1; bin++) {
      running += own[bin * cells];
      if (running < target) before = running, digit++;
    }
    targets[side * cells] = target - before;
    const u64 prefix = prefixes[side * cells] = prefixes[side * cells] << bits | digit;
    if (known + bits == selection.key_bits)
      sum += value_of(prefix, known + bits, rows.kind == FLOAT64);
  }
  if (known + bits == selection.key_bits) selection.medians[cell] = sum / 2;
  UNROLL_4 for (int bin = 0; bin < bins << has_parted; bin++) counts[bin * cells] = 0;
}

// Weighted rows start with a round for the census. A last round clears what must be zero.
// Shared memory: that of the phases.
KERNEL(THREADS, 3)
medians(FramedRows rows, Selection selection, i64 row_tasks, i64 cell_tasks, i64 lanes,
        int* scratch) {
  const i64 clusters = selection.runs * selection.k;
  run_phases(*(Counters*)scratch, row_tasks, cell_tasks, [&](int round, bool of_cells, int task) {
    const int known = (round - (selection.weights != nullptr)) * selection.digit_bits;
    const i64 first = (i64)task * THREADS + threadIdx.x;
    const i64 step = (of_cells ? cell_tasks : row_tasks) * THREADS;
    if (known < 0) {
      if (!of_cells) take_census(selection, rows.n, first, step);
    } else if (known >= selection.key_bits) {
      if (of_cells || known > selection.key_bits) return false;
      for (i64 cluster = first; cluster < clusters; cluster += step)
        selection.census[2 * cluster] = selection.census[2 * cluster + 1] =
            selection.stale[cluster] = 0;
    } else if (of_cells) {
      ROLLED for (i64 cell = first; cell < clusters * rows.d; cell += step)
        if (selection.stale[cell / rows.d]) pick(rows, selection, known, cell);
    } else {
      count(rows, selection, known, lanes, first, step);
    }
    return true;
  });
}
