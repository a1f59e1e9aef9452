// Reading rows in the dtype that they came in.
//
// The dtype is a run-time switch around the loads, not a template parameter of whole kernels: one
// compilation, and one self-check, then serve every dtype.
#include "base.cuh"

enum Kind { UINT8, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };

// C-ordered rows. Filters work in a *frame*, (row - origin) * scale, where they fit any float type.
struct FramedRows {
  const void* data;    // 16-byte aligned if d is a multiple of 4
  const void* origin;  // double for FLOAT64 rows, else float; zero-padded to a multiple of 32
  i64 n;
  i64 d;
  i64 kind;
  double scale;  // a power of two
};

struct Half {
  u16 bits;
};
struct BFloat {
  u16 bits;
};

DEVICE float number(u8 value) { return value; }
DEVICE float number(Half value) { return from_half(value.bits); }
DEVICE float number(BFloat value) { return __uint_as_float((u32)value.bits << 16); }
DEVICE float number(float value) { return value; }
DEVICE double number(double value) { return value; }

DEVICE double widen(double value) { return value; }
template <class T>
DEVICE double as_double(T value) {
  return widen(number(value));
}

DEVICE void store_real(void* out, i64 at, double value, bool is_float32) {
  if (is_float32)
    ((float*)out)[at] = to_single(value);
  else
    ((double*)out)[at] = value;
}

// Calls `use(data)` with the pointer in its real type.
template <class Use>
DEVICE void with_type(const FramedRows& rows, Use use) {
  switch ((int)rows.kind) {
    case UINT8:
      use((const u8*)rows.data);
      break;
    case FLOAT16:
      use((const Half*)rows.data);
      break;
    case BFLOAT16:
      use((const BFloat*)rows.data);
      break;
    case FLOAT32:
      use((const float*)rows.data);
      break;
    default:
      use((const double*)rows.data);
  }
}

DEVICE double origin_at(const FramedRows& rows, int feature) {
  return rows.kind == FLOAT64 ? ((const double*)rows.origin)[feature]
                              : widen(((const float*)rows.origin)[feature]);
}

// Reads four features at a time into the frame, with one rounding. Features past d read as 0.
template <class T, bool PACKED>
struct FrameReader {
  typedef T Stored;
  typedef decltype(number(T())) Real;
  static constexpr bool packed = PACKED;
  const T* data;
  const Real* origin;
  int d;
  Real twice_scale;

  DEVICE FrameReader(const FramedRows& rows, const T* data)
      : data(data), origin((const Real*)rows.origin), d(rows.d), twice_scale(2 * rows.scale) {}

  DEVICE Float4 operator()(i64 row, int feature) const {
    const T* from = data + row * d + feature;
    Pack<T, 4> raw = {};
    if constexpr (PACKED) {
      if (feature < d) raw = *(const Pack<T, 4>*)from;
    } else {
      UNROLL for (int j = 0; j < 4; j++)
        if (feature + j < d) raw.at[j] = from[j];
    }
    return to_frame(raw, feature);
  }

  DEVICE Float4 to_frame(const Pack<T, 4>& raw, int feature) const {
    const Pack<Real, 4> middle = *(const Pack<Real, 4>*)(origin + feature);
    Float4 framed;
    // The difference of halves cannot overflow.
    UNROLL for (int j = 0; j < 4; j++)
      framed.at[j] = (Real(0.5) * number(raw.at[j]) - Real(0.5) * middle.at[j]) * twice_scale;
    return framed;
  }
};

template <bool PACKED, class T>
DEVICE FrameReader<T, PACKED> frame_reader(const FramedRows& rows, const T* data) {
  return {rows, data};
}

// Calls `use(read)` with the reader for these rows. The branches stay outside of `use`, so that
// its loads are in flight together.
template <bool MAY_PACK = true, class Use>
DEVICE void with_reader(const FramedRows& rows, Use use) {
  with_type(rows, [&](auto* data) {
    if constexpr (MAY_PACK) {
      if (rows.d % 4 == 0) return use(frame_reader<true>(rows, data));
    }
    use(frame_reader<false>(rows, data));
  });
}

// |x - point|^2, or the Manhattan distance, in float64, shared out over an aligned group of lanes.
template <class T, class P>
DEVICE double shared_distance(const T* x, const P* point, int d, int lanes,
                              bool manhattan = false) {
  double sum = 0;
  UNROLL_4 for (int f = threadIdx.x & (lanes - 1); f < d; f += lanes) {
    const double difference = as_double(x[f]) - as_double(point[f]);
    sum += manhattan ? fabs(difference) : difference * difference;
  }
  return lane_sum(sum, lanes);
}
