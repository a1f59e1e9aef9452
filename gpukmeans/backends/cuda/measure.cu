// Passes over the rows in float64: their range of values, distances and moments.
#include "rows.cuh"

template <class T>
DEVICE T same(T value) {
  return value;
}

// Calls `visit(first row, column)` for this thread's shares. A share is one column of every
// `stripes`-th row, so that a warp reads consecutive addresses whatever d is.
template <class Visit>
DEVICE void for_each_share(const FramedRows& rows, i64 stripes, Visit visit) {
  for (i64 share = worker(); share < stripes * rows.d; share += workers())
    visit(share / rows.d, int(share % rows.d));
}

// The bits of a magnitude order as it does, with NaN on top.
DEVICE u64 magnitude(double value) { return (u64)__double_as_longlong(value) << 1 >> 1; }

// The middle one of `value(0)`, `value(1)` and `value(2)`.
template <class Value>
DEVICE double median_of_three(Value value) {
  const double a = value(0), b = value(1), c = value(2);
  return greater(lesser(a, b), lesser(greater(a, b), c));
}

// The origin: for each column, a median of medians of 31 * 9 evenly spaced rows. A warp takes a
// column. It also clears what `value_range` raises.
KERNEL(THREADS) find_origin(FramedRows rows, void* origin, u64* found) {
  if (worker() < 3) found[worker()] = 0;
  for (i64 f = worker() / 32; f < (rows.d + 31) / 32 * 32; f += workers() / 32) {
    double own = 0;
    with_type(rows, [&](auto* data) {
      if (f >= rows.d || lane_id() == 31) return;
      own = median_of_three([&](int i) {
        return median_of_three([&](int j) {
          return as_double(data[(9 * lane_id() + 3 * i + j) * (rows.n - 1) / 278 * rows.d + f]);
        });
      });
    });
    own = own == own ? own : 0;
    int rank = 0;
    ROLLED for (int lane = 0; lane < 31; lane++) {
      const double other = __shfl_sync(WHOLE_WARP, own, lane);
      rank += other < own || (other == own && lane < lane_id());
    }
    if (rank != 15 || lane_id() == 31) continue;
    store_real(origin, f, own, rows.kind != FLOAT64);
  }
}

// Raises `found` to the bits of the largest magnitude, minus those of the smallest that is not
// zero, and the bits of the largest offset from the origin.
KERNEL(THREADS) value_range(FramedRows rows, i64 stripes, u64* found) {
  u64 own[3] = {};
  for_each_share(rows, stripes, [&](i64 first, int column) {
    const double origin = origin_at(rows, column);
    with_type(rows, [&](auto* data) {
      UNROLL_4 for (i64 row = first; row < rows.n; row += stripes) {
        const double value = as_double(data[row * rows.d + column]);
        own[0] = greater(own[0], magnitude(value));
        own[1] = greater(own[1], 0 - magnitude(value));
        own[2] = greater(own[2], magnitude(value - origin));
      }
    });
  });
  UNROLL for (int i = 0; i < 3; i++) {
    const u64 largest = warp_max(own[i]);
    if (lane_id() == 0) atomicMax(found + i, largest);
  }
}

// Copies some rows as they are stored.
KERNEL(THREADS) gather(FramedRows rows, const i64* indices, i64 count, void* out) {
  with_type(rows, [&](auto* data) {
    for (i64 at = worker(); at < count * rows.d; at += workers())
      ((decltype(same(*data))*)out)[at] = data[indices[at / rows.d] * rows.d + at % rows.d];
  });
}

// The rows times a factor for each row or, with `axis`, for each column, as float or double.
KERNEL(THREADS) scale(FramedRows rows, const double* factors, i64 axis, void* out, i64 is_float32) {
  for (i64 at = worker(); at < rows.n * rows.d; at += workers()) {
    double value = factors[axis ? at % rows.d : at / rows.d];
    with_type(rows, [&](auto* data) { value *= as_double(data[at]); });
    store_real(out, at, value, is_float32);
  }
}

// A warp takes a row.
KERNEL(THREADS) squared_lengths(FramedRows rows, double* out) {
  for (i64 row = worker() / 32; row < rows.n; row += workers() / 32) {
    const double square = folded_squares(rows.d, [&](int f) {
      double value;
      with_type(rows, [&](auto* data) { value = as_double(data[row * rows.d + f]); });
      return value;
    });
    if (lane_id() == 0) out[row] = square;
  }
}

// Each row's squared or Manhattan distance to its centre, or with null `labels` to the first.
KERNEL(THREADS)
distances(FramedRows rows, const double* centres, const int* labels, double* out, i64 lanes,
          i64 manhattan) {
  const int group = lanes;
  const i64 step = workers() / group;
  for (i64 first = worker() / 32 * (32 / group); first < rows.n; first += step) {
    const i64 row = first + lane_id() / group, read = lesser(row, rows.n - 1);
    const double* centre = centres + (labels ? labels[read] : 0) * rows.d;
    with_type(rows, [&](auto* data) {
      const double distance =
          shared_distance(data + read * rows.d, centre, rows.d, group, manhattan);
      if (row < rows.n && lane_id() % group == 0) out[row] = distance;
    });
  }
}

// `Block.moments` of each stripe, as (stripes, d + 2), given the rows' distances to the anchor.
KERNEL(THREADS, 4)
moments(FramedRows rows, const double* weights, const double* anchor, const double* distances,
        double reach, i64 stripes, double* out) {
  for_each_share(rows, stripes, [&](i64 first, int column) {
    const double middle = anchor[column];
    double offset = 0, square = 0, total = 0;
    with_type(rows, [&](auto* data) {
      UNROLL_4 for (i64 row = first; row < rows.n; row += stripes) {
        const double distance = distances[row], value = as_double(data[row * rows.d + column]);
        const double weight = distance > reach ? 0 : weights ? weights[row] : 1;
        offset += weight * (value - middle);
        square += weight * distance;
        total += weight;
      }
    });
    double* sums = out + first * (rows.d + 2);
    sums[column] = offset;
    if (column == 0) sums[rows.d] = square, sums[rows.d + 1] = total;
  });
}

// out[i] = the sum over p of values[p, i], in a fixed order. `lanes` lanes take an i.
KERNEL(THREADS) add_parts(const double* values, i64 parts, i64 size, double* out, i64 lanes) {
  const int group = lanes;
  for (i64 first = worker() / 32 * (32 / group); first < size; first += workers() / group) {
    const i64 i = first + lane_id() / group;
    double sum = 0;
    UNROLL_4 for (i64 p = lane_id() % group; p < parts && i < size; p += group)
      sum += values[p * size + i];
    sum = lane_sum(sum, group);
    if (i < size && lane_id() % group == 0) out[i] = sum;
  }
}
