// What the searches for a row's nearest centre share.
//
// In the frame, centre c scores |c|^2 / 2 - x.c for row x: half the squared distance, less a term
// that is the same for all centres. A filter computes a *floor* under each score, and from the
// lowest floor a *ceiling* over that centre's score. A centre whose floor is above the ceiling
// cannot be the nearest. If more than one is left, deciding distances settle it.
#include "rows.cuh"

// A batch of centres, made ready for the float32 filters by `fill_singles`.
struct Centres {
  const double* exact;  // (runs, k, d)
  const bool* active;   // (runs,); null means all
  float* singles;       // (runs, padded, pitch): minus the centre, zeros, and last its start
  float* widths;        // (runs, padded): the centre's share of ceiling - floor
  i64 k;
  i64 padded;
  i64 pitch;
  Single error;  // of a float32 score, relative to |c|^2 + |x|^2 / 2
  Single tiny;   // covers underflow, in the filter and in the deciding distance
};

// The floor of the centres that pad k to whole tiles: finite, and above every real floor.
constexpr float NEVER = 1e38f;

DEVICE bool is_active(const bool* active) { return !active || active[blockIdx.x]; }

DEVICE Centres of_this_run(Centres centres, i64 d) {
  centres.exact += blockIdx.x * centres.k * d;
  centres.singles += blockIdx.x * centres.padded * centres.pitch;
  centres.widths += blockIdx.x * centres.padded;
  return centres;
}

// The two lowest floors of some centres, and whose the lowest is.
struct TopTwo {
  float best = infinity();
  float second = infinity();
  int index = 0;

  DEVICE void offer(float floor, int centre) {
    second = least(second, most(best, floor));
    if (floor < best) index = centre;
    best = least(best, floor);
  }
  DEVICE void merge(const TopTwo& other) {
    offer(other.best, other.index);
    second = least(second, other.second);
  }
};

// Rounding the row, the centre and d fused multiply-adds moves a float32 score by less than
// error * (|c|^2 + |x|^2 / 2). Sums start error * |c|^2 low, which makes them floors but for the
// row's share. That is the same for all centres, so the ceiling takes it, twice.
DEVICE float single_ceiling(const Centres& centres, const TopTwo& top, float squared_norm) {
  const float slack = fmaf(centres.error, squared_norm, centres.tiny);
  return top.best + (centres.widths[top.index] + slack);
}

DEVICE float dot(const Float4& a, const Float4& b, float sum) {
  UNROLL for (int j = 0; j < 4; j++) sum = fmaf(a.at[j], b.at[j], sum);
  return sum;
}

DEVICE double deciding_distance(const FramedRows& rows, i64 row, const double* point) {
  const int d = rows.d;
  double total = 0;
  with_type(rows, [&](auto* data) {
    UNROLL_4 for (int f = 0; f < d; f++) {
      const double difference = as_double(data[row * d + f]) - point[f];
      total = __dadd_rn(total, __dmul_rn(difference, difference));
    }
  });
  return total;
}

// The nearest of some centres by the deciding distance; the lowest index among equals.
struct Nearest {
  double distance = infinity();
  int index = 0x7fffffff;

  DEVICE void offer(double other, int centre) {
    if (other < distance || (other == distance && centre < index)) distance = other, index = centre;
  }

  DEVICE void measure(const FramedRows& rows, i64 row, const double* exact, int centre) {
    offer(deciding_distance(rows, row, exact + (i64)centre * (int)rows.d), centre);
  }

  // The winner of each aligned group of `lanes` lanes.
  DEVICE int winner(int lanes = 32) {
    for (int gap = lanes / 2; gap; gap /= 2) {
      const double other = __shfl_xor_sync(WHOLE_WARP, distance, gap);
      offer(other, __shfl_xor_sync(WHOLE_WARP, index, gap));
    }
    return index;
  }
};

// Feature `f` of a centre in the frame, pulled into [-limit, limit]. The rows lie inside that box,
// so pulling brings the centre closer to each: its floors hold, but it has no ceiling.
DEVICE double framed_centre(const FramedRows& rows, const double* centre, int f, double limit,
                            bool& pulled) {
  if (f >= rows.d) return 0;
  const double value = (centre[f] - origin_at(rows, f)) * rows.scale;
  pulled |= fabs(value) > limit;
  return greater(-limit, lesser(value, limit));
}

constexpr double SINGLE_LIMIT = 0x1p48;  // so that no sum of squares reaches NEVER

// The warp turns a float64 centre into what the float32 filters read.
DEVICE void fill_single(const FramedRows& rows, const Centres& centres, i64 j) {
  float* record = centres.singles + j * centres.pitch;
  const bool real = j < centres.k;
  bool pulled = false;
  double norm = 0;
  for (int f = lane_id(); f < centres.pitch - 1; f += 32) {
    const double value =
        real ? framed_centre(rows, centres.exact + j * rows.d, f, SINGLE_LIMIT, pulled) : 0;
    record[f] = -value;
    norm += value * value;
  }
  if (real) {
    norm = lane_sum(norm);
    pulled = __ballot_sync(WHOLE_WARP, pulled);
  }
  if (lane_id() == 0) {
    record[centres.pitch - 1] = real ? (0.5 - centres.error) * norm : NEVER;
    centres.widths[j] = pulled ? infinity() : 2 * centres.error * norm;
  }
}

DEVICE void fill_singles(const FramedRows& rows, const Centres& centres) {
  for (i64 j = worker() / 32; j < centres.padded; j += workers() / 32)
    fill_single(rows, centres, j);
}

// A block's share of the centres. With few spans of rows, several of the first `sharing` blocks
// take each span, and at least two tiles of centres each. Otherwise a block takes all centres.
struct Part {
  int parts, first_span, first_centre, centres;

  DEVICE Part(int spans, int sharing, int padded, int tile) {
    const int tiles = padded / tile, blocks = lesser(sharing, (int)gridDim.y);
    parts = greater(lesser(blocks / greater(spans, 1), tiles / 2), 1);
    const int own = blockIdx.y % parts;
    first_span = blockIdx.y / parts;
    first_centre = (i64)own * tiles / parts * tile;
    centres = (i64)(own + 1) * tiles / parts * tile - first_centre;
  }

  DEVICE Centres of(Centres all, i64 d) const {
    all.exact += first_centre * d;
    all.singles += first_centre * all.pitch;
    all.widths += first_centre;
    all.k = lesser((int)all.k - first_centre, centres);
    all.padded = centres;
    return all;
  }
};
