// Giving a span of rows new labels, and moving those that changed between the clusters' sums.
//
// A change is two *entries*: the row joins one cluster and leaves another. The block sorts its
// entries by cluster in shared memory, adds runs of them in registers, and ends each run with a
// global atomic. When every row changes this is a sorted segment sum; when few do, it reads only
// those. Terms are cut into limbs (exact.py), so no addition rounds and their order is free.
#include "rows.cuh"

struct Labelling {
  int* labels;             // of the first run; -1 before a row has one
  i64 stride;              // from one run's labels to the next
  const double* weights;   // null means all 1
  double* change;          // (runs, limbs, k, d + 1), to add to the sums; null means labels only
  const double* rounders;  // (limbs,)
  i64 limbs;
  i64 k;
};

constexpr int BINS = 1024;  // clusters that share a bin only make for shorter runs
constexpr int LIMBS_AT_ONCE = 2;
constexpr int LOADS_AT_ONCE = 4;

// The shared memory that `relabel` needs: this, and 4 bytes for each row of the span.
struct Sorting {
  int bins[BINS];
  int total;
  int padding[3];
  DEVICE u16* entries() { return (u16*)(this + 1); }  // 2 * row, plus 1 if it is leaving
};

DEVICE Labelling of_this_run(Labelling labelling, i64 d) {
  labelling.labels += blockIdx.x * labelling.stride;
  if (labelling.change) labelling.change += blockIdx.x * labelling.limbs * labelling.k * (d + 1);
  return labelling;
}

// A counting sort. Bins claim their places in any order, which spares a prefix sum.
template <int AHEAD>
DEVICE int sort_entries(Sorting& sorting, const int* old, const int* proposed, int count) {
  auto for_each_entry = [&](auto visit) {
    ROLLED for (int first = threadIdx.x; first < count; first += AHEAD * blockDim.x) {
      int from[AHEAD], to[AHEAD];
      UNROLL for (int j = 0; j < AHEAD; j++) {
        const int i = first + j * blockDim.x;
        from[j] = i < count ? old[i] : 0;
        to[j] = i < count ? proposed[i] : 0;
      }
      UNROLL for (int j = 0; j < AHEAD; j++) {
        if (from[j] == to[j]) continue;
        const int i = first + j * blockDim.x;
        visit(sorting.bins[to[j] & (BINS - 1)], 2 * i);
        if (from[j] >= 0) visit(sorting.bins[from[j] & (BINS - 1)], 2 * i + 1);
      }
    }
  };
  for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) sorting.bins[bin] = 0;
  if (threadIdx.x == 0) sorting.total = 0;
  __syncthreads();
  for_each_entry([&](int& bin, int) { atomicAdd(&bin, 1); });
  __syncthreads();
  for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) {
    if (sorting.bins[bin]) sorting.bins[bin] = atomicAdd(&sorting.total, sorting.bins[bin]);
  }
  __syncthreads();
  const int total = sorting.total;
  if (total)
    for_each_entry([&](int& bin, int entry) { sorting.entries()[atomicAdd(&bin, 1)] = entry; });
  __syncthreads();
  return total;
}

// One column's sum over consecutive entries of one cluster, for LIMBS_AT_ONCE limbs from `first`.
struct RunningSum {
  const Labelling& labelling;
  int columns, column, first;
  int cluster = -1;
  double sums[LIMBS_AT_ONCE] = {};

  DEVICE void add(int label, double term) {
    if (label != cluster) flush();
    cluster = label;
    auto cut = [&](int limb) {
      const double rounder = labelling.rounders[limb], piece = (term + rounder) - rounder;
      term -= piece;
      return piece;
    };
    ROLLED for (int limb = 0; limb < first; limb++) cut(limb);
    UNROLL for (int l = 0; l < LIMBS_AT_ONCE; l++) {
      if (first + l < labelling.limbs) sums[l] += cut(first + l);
    }
  }

  DEVICE void flush() {
    UNROLL for (int l = 0; l < LIMBS_AT_ONCE; l++) {
      if (sums[l] == 0) continue;
      const i64 cell = ((first + l) * labelling.k + cluster) * columns + column;
      // A broken search must fail its self-check, and not bring the device down.
      if ((u32)cluster < labelling.k) atomicAdd(labelling.change + cell, sums[l]);
      sums[l] = 0;
    }
  }
};

// The whole block calls this for rows [first, first + count), with `proposed[0]` for row `first`.
// There must be a barrier between writing `proposed` and the call, and one before reusing it.
// A thread reads AHEAD labels at once, which hides their latency if it has the registers.
// With `listed`, labels belong to the rows in that list. It returns false if none changed.
template <int AHEAD>
DEVICE bool relabel(const FramedRows& rows, const Labelling& labelling, i64 first, int count,
                    const int* proposed, Sorting& sorting, const i64* listed = nullptr) {
  int* labels = labelling.labels + first;
  if (!labelling.change) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) labels[i] = proposed[i];
    return true;
  }
  const int total = sort_entries<AHEAD>(sorting, labels, proposed, count);
  if (!total) return false;
  const u16* entries = sorting.entries();
  auto row_of = [&](int i) { return listed ? listed[first + i] : first + i; };

  // A thread takes one column of a stretch of entries, so neighbours read neighbouring addresses.
  const int d = rows.d, columns = d + 1;
  const int each = lesser(total * lesser(columns, 4096) / (int)blockDim.x, 63);
  const int stretch = (each / LOADS_AT_ONCE + 1) * LOADS_AT_ONCE;
  const int items = (total + stretch - 1) / stretch * columns;
  for (int item = threadIdx.x; item < items; item += blockDim.x) {
    const int column = item % columns, begin = item / columns * stretch;
    const int end = lesser(begin + stretch, total);
    ROLLED for (int limb = 0; limb < labelling.limbs; limb += LIMBS_AT_ONCE) {
      RunningSum sum{labelling, columns, column, limb};
      ROLLED for (int at = begin; at < end; at += LOADS_AT_ONCE) {
        int entry[LOADS_AT_ONCE], label[LOADS_AT_ONCE];
        double weight[LOADS_AT_ONCE], value[LOADS_AT_ONCE];
        UNROLL for (int j = 0; j < LOADS_AT_ONCE; j++) {
          entry[j] = entries[lesser(at + j, end - 1)];
          const int i = entry[j] >> 1;
          label[j] = entry[j] & 1 ? labels[i] : proposed[i];
          weight[j] = labelling.weights ? labelling.weights[row_of(i)] : 1;
        }
        with_type(rows, [&](auto* data) {
          UNROLL for (int j = 0; j < LOADS_AT_ONCE; j++)
            value[j] = as_double(data[row_of(entry[j] >> 1) * d + lesser(column, d - 1)]);
        });
        UNROLL for (int j = 0; j < LOADS_AT_ONCE; j++) {
          const double term = column < d ? __dmul_rn(weight[j], value[j]) : weight[j];
          if (at + j < end) sum.add(label[j], entry[j] & 1 ? -term : term);
        }
      }
      sum.flush();
    }
  }
  __syncthreads();
  for (int at = threadIdx.x; at < total; at += blockDim.x) {
    const int entry = entries[at];
    if (!(entry & 1)) labels[entry >> 1] = proposed[entry >> 1];
  }
  return true;
}
