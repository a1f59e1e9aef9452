// Before and after the tensor cores: rounding to float16, deciding doubts, and updating the sums.
#include "halves.cuh"
#include "relabel.cuh"

constexpr double HALF_LIMIT = 0x1p15;
constexpr int MOVE_THREADS = 512;

// Subnormals become zero: tensor cores would align their products as if they were larger.
DEVICE u16 to_normal_half(float value) { return to_half(fabsf(value) < 0x1p-14f ? 0.f : value); }

// `lanes` lanes take a row.
KERNEL(THREADS) halve_rows(FramedRows rows, HalfRows halves, i64 lanes) {
  const int group = lanes;
  const i64 step = workers() / group;
  for (i64 first = worker() / 32 * (32 / group); first < rows.n; first += step) {
    const i64 row = first + lane_id() / group;
    float norm = 0, residual = 0;
    with_reader(rows, [&](auto read) {
      if (row >= rows.n) return;
      UNROLL_2 for (int f = lane_id() % group * 4; f < halves.pitch; f += 4 * group) {
        const Float4 x = read(row, f);
        Pack<u16, 4> rounded;
        UNROLL for (int j = 0; j < 4; j++) {
          rounded.at[j] = to_normal_half(x.at[j]);
          const float kept = from_half(rounded.at[j]), lost = x.at[j] - kept;
          norm = fmaf(kept, kept, norm);
          residual = fmaf(lost, lost, residual);
        }
        *(Pack<u16, 4>*)(halves.values + row * halves.pitch + f) = rounded;
      }
    });
    norm = lane_sum(norm, group);
    residual = lane_sum(residual, group);
    // The margins cover the frame's rounding to float32, and rounding and underflow in these sums.
    const float size = most(sqrtf(norm), sqrtf(residual) * (1 / RESIDUAL)) * 1.004f + 0x1p-30f;
    if (row < rows.n && lane_id() % group == 0) halves.sizes[row] = size;
  }
}

// Makes the centres ready for both filters, and empties the lists of doubts. A warp takes a centre.
KERNEL(THREADS)
prepare_halves(FramedRows rows, Centres batch, HalfCentres half_batch, i64 pitch, Doubts doubts) {
  if (!is_active(batch.active)) return;
  if (worker() == 0) doubts.counts[blockIdx.x] = doubts.leftover_counts[blockIdx.x] = 0;
  const Centres centres = of_this_run(batch, rows.d);
  fill_singles(rows, centres);
  const HalfCentres halves = of_this_run(half_batch, pitch);
  for (i64 j = worker() / 32; j < halves.padded; j += workers() / 32) {
    const bool real = j < centres.k;
    bool pulled = false;
    double norm = 0, residual = 0;
    for (int f = lane_id(); f < pitch; f += 32) {
      const double value =
          real ? framed_centre(rows, centres.exact + j * rows.d, f, HALF_LIMIT, pulled) : 0;
      const u16 rounded = to_normal_half(-value);
      const double lost = value + from_half(rounded);
      halves.values[j * pitch + f] = rounded;
      norm += value * value;
      residual += lost * lost;
    }
    if (real) {
      norm = lane_sum(norm);
      residual = lane_sum(residual);
      pulled = __ballot_sync(WHOLE_WARP, pulled);
    }
    if (lane_id() == 0) {
      const double error = halves.error, length = sqrt(norm), lost = sqrt(residual);
      const double blur = RESIDUAL * length + lost + error * (length + lost);
      // The blur is itself summed on the tensor cores, hence its margin.
      ((Terms*)halves.terms)[j] = {real ? float((1 - 1.25 * error) * norm / 2) : NEVER,
                                   float(blur * (1 + 4 * error))};
      halves.widths[j] = pulled ? infinity() : 1.25 * error * norm;
    }
  }
}

// Measures each doubtful row's shortlist. Most hold two or three centres, so four lanes take a row.
KERNEL(THREADS)
decide_doubts(FramedRows rows, Centres batch, Doubts all_doubts, int* proposed, i64 stride) {
  constexpr int LANES = 4;
  if (!is_active(batch.active)) return;
  const Centres centres = of_this_run(batch, rows.d);
  const Doubts doubts = of_this_run(all_doubts, rows.n);
  const int size = doubts.size(), lane = lane_id() % LANES;
  for (i64 first = worker() / 32 * (32 / LANES); first < size; first += workers() / LANES) {
    const i64 doubt = first + lane_id() / LANES;
    const int row = doubt < size ? doubts.rows[doubt] : 0;
    const int length = doubt < size ? doubts.lengths[doubt] : 0;
    Nearest nearest;
    ROLLED for (int slot = lane; slot < length && length <= SLOTS; slot += LANES) {
      // Tensor cores that went wrong could list a centre that only pads k.
      const int centre = lesser((i64)doubts.shortlists[doubt * SLOTS + slot], centres.k - 1);
      nearest.measure(rows, row, centres.exact, centre);
    }
    const int label = nearest.winner(LANES);
    if (doubt >= size || lane) continue;
    if (length > SLOTS)
      doubts.leave_over(row);
    else
      proposed[blockIdx.x * stride + row] = label;
  }
}

// Shared memory: a Sorting for `span` rows.
KERNEL(MOVE_THREADS, 2)
move_rows(FramedRows rows, Labelling labellings, const bool* active, const int* proposed,
          i64 span) {
  if (!is_active(active)) return;
  const Labelling labelling = of_this_run(labellings, rows.d);
  for (i64 start = blockIdx.y * span; start < rows.n; start += gridDim.y * span) {
    relabel<4>(rows, labelling, start, lesser(rows.n - start, span),
               proposed + blockIdx.x * rows.n + start, *(Sorting*)shared_memory());
  }
}
