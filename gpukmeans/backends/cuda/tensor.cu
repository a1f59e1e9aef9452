// The tensor-core filter, for sm_80 and later. halves.cuh derives its bound.
//
// A warp multiplies 64 rows by 64 centres. The launcher lays a block's warps out `across` the
// centres and down the rows. A *step* is one slice of 32 features of one tile of centres; steps
// come through a ring of STAGES buffers by cp.async. Rows go through the ring too, unless all their
// slices fit in shared memory (`held`), when they are read once.
//
// In shared memory a row of a slice is four 16-byte chunks, permuted so that ldmatrix meets no
// bank conflict. Lane l holds 8 rows, l / 4 + 8 r, by 16 centres, 2 (l % 4) + centre_offset(c).
#include "halves.cuh"

constexpr int STAGES = 3, SLICE = 32, LINE = 2 * SLICE, SIDE = 64;

DEVICE int chunk_offset(int row, int chunk) { return row * LINE + 16 * (chunk ^ (row >> 1 & 3)); }

struct Floors {
  float sums[4][8][4];
  // Of this lane's r-th row and c-th centre.
  DEVICE float& at(int r, int c) { return sums[r / 2][c / 2][r % 2 * 2 + c % 2]; }
};

DEVICE int centre_offset(int c) { return c / 2 * 8 + c % 2; }

struct Pipeline {
  const HalfRows& rows;
  const HalfCentres& centres;
  int tile_rows, tile_centres, slices, tiles, warp_row, warp_centre;
  bool held;
  int* row_ids;
  u8 *row_lines, *centre_lines;
  Terms* terms;

  // Where a step is, and which buffer of the ring it uses.
  struct Step {
    int tile = 0, slice = 0, stage = 0;
  };

  DEVICE Pipeline(const HalfRows& rows, const HalfCentres& centres, int across, bool held)
      : rows(rows), centres(centres), held(held) {
    const int warp = threadIdx.x / 32;
    tile_rows = SIDE * (blockDim.x / 32 / across);
    tile_centres = SIDE * across;
    slices = rows.pitch / SLICE;
    tiles = (int)centres.padded / tile_centres;
    warp_row = SIDE * (warp / across);
    warp_centre = SIDE * (warp % across);
    row_ids = (int*)shared_memory();
    row_lines = (u8*)(row_ids + tile_rows);
    centre_lines = row_lines + (held ? slices : STAGES) * tile_rows * LINE;
    terms = (Terms*)(centre_lines + STAGES * tile_centres * LINE);
  }

  DEVICE int own_row(int r) const { return warp_row + lane_id() / 4 + 8 * r; }
  DEVICE int first_centre(int tile) const {
    return tile * tile_centres + warp_centre + lane_id() % 4 * 2;
  }
  DEVICE u8* rows_of(Step step) const {
    return row_lines + (held ? step.slice : step.stage) * tile_rows * LINE;
  }
  DEVICE u8* centres_of(Step step) const { return centre_lines + step.stage * tile_centres * LINE; }

  DEVICE void advance(Step& step) const {
    step.stage = step.stage == STAGES - 1 ? 0 : step.stage + 1;
    if (++step.slice == slices) step.slice = 0, step.tile++;
  }

  DEVICE void fetch(Step& step) const {
    if (step.tile < tiles) {
      const int line = threadIdx.x / 4, lines = blockDim.x / 4, pitch = rows.pitch;
      const int offset = chunk_offset(line, threadIdx.x % 4);
      const int feature = step.slice * SLICE + threadIdx.x % 4 * 8;
      const int first = step.tile * tile_centres;
      // Every layout has an even number of passes over the lines.
      if (!held || step.tile == 0) {
        u8* to = rows_of(step) + offset;
        ROLLED for (int i = 0; i < tile_rows; i += 2 * lines) {
          const int ids[2] = {row_ids[line + i], row_ids[line + i + lines]};
          UNROLL for (int j = 0; j < 2; j++)
            copy_async(to + (i + j * lines) * LINE, rows.values + (i64)ids[j] * pitch + feature);
        }
      }
      u8* to = centres_of(step) + offset;
      const u16* from = centres.values + (i64)(first + line) * pitch + feature;
      ROLLED for (int i = 0; i < tile_centres; i += 2 * lines) {
        UNROLL for (int j = 0; j < 2; j++)
          copy_async(to + (i + j * lines) * LINE, from + (i + j * lines) * pitch);
      }
      const int pair = 2 * threadIdx.x;
      if (step.slice == 0 && pair < tile_centres)
        copy_async(terms + step.stage * tile_centres + pair,
                   (const Terms*)centres.terms + first + pair);
    }
    close_copy_group();
    advance(step);
  }

  DEVICE void start(Step step, const float (&sizes)[8], Floors& floors) const {
    const Terms* own = terms + step.stage * tile_centres + first_centre(0);
    UNROLL for (int c = 0; c < 16; c += 2) {
      const Float4 pair = *(const Float4*)(own + centre_offset(c));
      UNROLL for (int r = 0; r < 8; r++) {
        floors.at(r, c) = fmaf(-sizes[r], pair.at[1], pair.at[0]);
        floors.at(r, c + 1) = fmaf(-sizes[r], pair.at[3], pair.at[2]);
      }
    }
  }

  DEVICE void multiply(Step step, Floors& floors) const {
    const int lane = lane_id();
    UNROLL for (int chunk = 0; chunk < 4; chunk += 2) {
      const u8* a_from = rows_of(step) + chunk_offset(warp_row + lane % 16, chunk + lane / 16);
      const u8* b_from = centres_of(step) +
                         chunk_offset(warp_centre + lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2);
      u32 a[4][4];
      UNROLL for (int m = 0; m < 4; m++) load_matrices(a[m], a_from + m * 16 * LINE);
      UNROLL for (int n = 0; n < 8; n += 2) {
        u32 b[4];
        load_matrices(b, b_from + n * 8 * LINE);
        UNROLL for (int m = 0; m < 4; m++) {
          multiply_add(floors.sums[m][n], a[m], b[0], b[1]);
          multiply_add(floors.sums[m][n + 1], a[m], b[2], b[3]);
        }
      }
    }
  }

  // Calls `use(tile, floors)` for each tile of centres, on rows `row_id(0)`, `row_id(1)`, ...
  template <class RowId, class Use>
  DEVICE void run(RowId row_id, Use use) const {
    __syncthreads();
    for (int i = threadIdx.x; i < tile_rows; i += blockDim.x) row_ids[i] = row_id(i);
    __syncthreads();
    Step ahead, step;
    ROLLED for (int stage = 0; stage < STAGES - 1; stage++) fetch(ahead);
    float sizes[8];
    UNROLL for (int r = 0; r < 8; r++) sizes[r] = rows.sizes[row_ids[own_row(r)]];
    auto arrive = [&] {
      await_copies<STAGES - 2>();
      __syncthreads();
    };
    ROLLED for (int tile = 0; tile < tiles; tile++) {
      Floors floors;
      arrive();
      start(step, sizes, floors);
      for (;;) {
        fetch(ahead);
        multiply(step, floors);
        advance(step);
        if (step.slice == 0) break;
        arrive();
      }
      use(tile, floors);
    }
  }
};

constexpr int UNKNOWN = -1;

// The top two of a table of floors, four to a line, from the minima of its lines and its columns.
// The lowest lies where the best line meets the best column. The next lies in another line or in
// another column, so it is the minimum of that. This takes 3 instructions a floor, and not 5.
struct Minima {
  TopTwo lines;
  float columns[4] = {infinity(), infinity(), infinity(), infinity()};

  DEVICE void offer(const float (&line)[4], int first) {
    lines.offer(least(least(line[0], line[1]), least(line[2], line[3])), first);
    UNROLL for (int j = 0; j < 4; j++) columns[j] = least(columns[j], line[j]);
  }

  // If lines tie and columns do too, they need not meet in a minimum.
  DEVICE TopTwo top_two() const {
    TopTwo across;
    UNROLL for (int j = 0; j < 4; j++) across.offer(columns[j], j);
    const bool known = most(lines.second, across.second) > lines.best;
    return {lines.best, least(lines.second, across.second),
            known ? lines.index + across.index : UNKNOWN};
  }
};

// The first pass: proposes a label for every row, and lists the rows that it is unsure of.
KERNEL(THREADS, 1)
propose(HalfRows rows, Centres batch, HalfCentres half_batch, Doubts all_doubts, int* proposed,
        i64 stride, i64 across, i64 held) {
  if (!is_active(batch.active)) return;
  const HalfCentres centres = of_this_run(half_batch, rows.pitch);
  const Pipeline pipeline(rows, centres, across, held);
  const int n = rows.n, tile_rows = pipeline.tile_rows;
  for (int first = blockIdx.y * tile_rows; first < n; first += gridDim.y * tile_rows) {
    Minima own[8];
    auto row_id = [&](int i) { return lesser(first + i, n - 1); };
    pipeline.run(row_id, [&](int tile, Floors& floors) {
      UNROLL for (int r = 0; r < 8; r++) {
        UNROLL for (int c = 0; c < 16; c += 4)
          own[r].offer({floors.at(r, c), floors.at(r, c + 1), floors.at(r, c + 2),
                        floors.at(r, c + 3)}, 16 * tile + c);
      }
    });

    TopTwo* tops = (TopTwo*)pipeline.row_lines;
    const int pitch = tile_rows + 8, own_class = pipeline.warp_centre / SIDE * 4 + lane_id() % 4;
    __syncthreads();
    UNROLL for (int r = 0; r < 8; r++) {
      TopTwo top = own[r].top_two();
      if (top.index != UNKNOWN)
        top.index = pipeline.first_centre(top.index / 16) + centre_offset(top.index % 16);
      tops[own_class * pitch + pipeline.own_row(r)] = top;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < tile_rows && first + i < n; i += blockDim.x) {
      TopTwo all;
      ROLLED for (int c = 0; c < 4 * across; c++) all.merge(tops[c * pitch + i]);
      const int row = first + i;
      const Doubts doubts = of_this_run(all_doubts, n);
      if (all.index == UNKNOWN) {
        doubts.leave_over(row);
        continue;
      }
      const float size = rows.sizes[row], blur = ((const Terms*)centres.terms)[all.index].blur;
      const float slack = size * (2 * blur + centres.noise * size) + batch.tiny;
      const float ceiling = all.best + (centres.widths[all.index] + slack);
      proposed[blockIdx.x * stride + row] = all.index;
      if (all.second > ceiling) continue;
      const int doubt = ceiling < NEVER / 2 ? atomicAdd(doubts.counts, 1) : doubts.capacity;
      if (doubt >= doubts.capacity) {
        doubts.leave_over(row);
        continue;
      }
      doubts.rows[doubt] = row;
      doubts.ceilings[doubt] = ceiling;
      doubts.lengths[doubt] = 0;
    }
  }
}

// The second pass, over the doubtful rows: lists the centres that the ceiling leaves.
KERNEL(THREADS, 1)
shortlist(HalfRows rows, Centres batch, HalfCentres half_batch, Doubts all_doubts, i64 across,
          i64 held, i64 sharing) {
  if (!is_active(batch.active)) return;
  HalfCentres centres = of_this_run(half_batch, rows.pitch);
  const Doubts doubts = of_this_run(all_doubts, rows.n);
  const int n = doubts.size(), tile_rows = SIDE * (blockDim.x / 32 / (int)across);
  const Part part((n + tile_rows - 1) / tile_rows, sharing, centres.padded, SIDE * across);
  centres.values += part.first_centre * rows.pitch;
  centres.terms += 2 * part.first_centre;
  centres.padded = part.centres;
  const Pipeline pipeline(rows, centres, across, held);
  for (int first = part.first_span * tile_rows; first < n; first += gridDim.y * tile_rows) {
    float ceilings[8];
    UNROLL for (int r = 0; r < 8; r++) {
      const int doubt = first + pipeline.own_row(r);
      ceilings[r] = doubt < n ? doubts.ceilings[doubt] : -infinity();
    }
    auto row_id = [&](int i) { return doubts.rows[lesser(first + i, n - 1)]; };
    pipeline.run(row_id, [&](int tile, Floors& floors) {
      UNROLL for (int r = 0; r < 8; r++) {
        u32 found = 0;
        UNROLL for (int c = 0; c < 16; c++) found |= (u32)(floors.at(r, c) <= ceilings[r]) << c;
        const int doubt = first + pipeline.own_row(r);
        ROLLED for (; found; found &= found - 1) {
          const int slot = atomicAdd(doubts.lengths + doubt, 1);
          const int centre = pipeline.first_centre(tile) + centre_offset(__ffs(found) - 1);
          if (slot < SLOTS)
            doubts.shortlists[(i64)doubt * SLOTS + slot] = part.first_centre + centre;
        }
      }
    });
  }
}
