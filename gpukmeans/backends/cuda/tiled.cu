// Assign and accumulate in one pass, in float32, for any number of features and on any card.
//
// A block multiplies 128 rows by 64 centres, 32 features at a time, through shared memory. Warp w
// has rows 16 w to 16 w + 15, its halves taking every other one. Lane l of a half has the centres
// whose index is l modulo 16, its *class*: 8 rows by 4 centres in registers. A top two for each
// class tells which few centres a doubtful row has to measure.
//
// While one slice of features is multiplied, the next is on its way: the centres into a second
// buffer, and the rows into registers, since they are converted before they are stored.
#include "reduce.cuh"
#include "relabel.cuh"
#include "search.cuh"

constexpr int TILE_ROWS = 128, TILE_CENTRES = 64, SLICE = 32, CLASSES = 16;
constexpr int OWN_ROWS = 8, OWN_CENTRES = TILE_CENTRES / CLASSES;
constexpr int PACKS = SLICE / 4;

// One spare element a row keeps the lanes in different banks.
struct Tiles {
  Float4 rows[TILE_ROWS][PACKS + 1];
  Float4 centres[2][TILE_CENTRES][PACKS + 1];
};
typedef TopTwo TopTwos[TILE_ROWS][CLASSES + 1];
static_assert(sizeof(TopTwos) <= sizeof(Tiles), "tops take the place of the tiles");

// Which rows to search: all, or those that the tensor-core filter left over.
struct RowSubset {
  const int* rows;    // (runs, n); null means all
  const int* counts;  // (runs,)
};

// Rows [first, first + count) of a subset. Asking past the end gives the last.
struct Window {
  const int* chosen;
  i64 first;
  int count;
  DEVICE i64 operator[](int i) const {
    const i64 at = first + lesser(i, count - 1);
    return chosen ? chosen[at] : at;
  }
  DEVICE Window after(int rows) const { return {chosen, first + rows, count - rows}; }
};

// A thread stages one pack of four features from every STEP-th row.
constexpr int STEP = THREADS / PACKS, OWN_PACKS = TILE_ROWS / STEP;

// Packs as they are stored. Nothing touches them on arrival, which would wait for the loads.
struct Incoming {
  u32 words[OWN_PACKS][4];
};

// Other rows are read only when they are staged.
template <class Read>
constexpr bool FETCHED_EARLY = Read::packed && sizeof(typename Read::Stored) <= 4;

DEVICE void fetch_rows(Incoming& incoming, const FramedRows& rows, const Window& window,
                       int slice) {
  // Past the last feature, any pack will do: it is staged as zeros.
  const int feature = lesser(slice + 4 * int(threadIdx.x % PACKS), (int)rows.d - 4);
  with_reader(rows, [&](auto read) {
    if constexpr (FETCHED_EARLY<decltype(read)>) {
      constexpr int WORDS = sizeof(*read.data);
      UNROLL for (int i = 0; i < OWN_PACKS; i++) {
        const auto* from = read.data + window[threadIdx.x / PACKS + STEP * i] * read.d + feature;
        const Pack<u32, WORDS> pack = *(const Pack<u32, WORDS>*)from;
        UNROLL for (int j = 0; j < WORDS; j++) incoming.words[i][j] = pack.at[j];
      }
    }
  });
}

DEVICE void stage_rows(Tiles& tiles, Incoming& incoming, const FramedRows& rows,
                       const Window& window, int slice) {
  const int row = threadIdx.x / PACKS, pack = threadIdx.x % PACKS, feature = slice + 4 * pack;
  with_reader(rows, [&](auto read) {
    if constexpr (FETCHED_EARLY<decltype(read)>) {
      UNROLL for (int i = 0; i < OWN_PACKS; i++) {
        Pack<typename decltype(read)::Stored, 4> raw;
        memcpy(&raw, incoming.words[i], sizeof raw);
        tiles.rows[row + STEP * i][pack] =
            feature < read.d ? read.to_frame(raw, feature) : Float4{};
      }
    } else {
      // As many loads in flight as the registers beside the sums allow.
      ROLLED for (int first = row; first < TILE_ROWS; first += 2 * STEP) {
        const Float4 some[2] = {read(window[first], feature), read(window[first + STEP], feature)};
        UNROLL for (int i = 0; i < 2; i++) tiles.rows[first + STEP * i][pack] = some[i];
      }
      incoming = {};  // so that its registers are free until here
    }
  });
}

DEVICE void fetch_centres(Tiles& tiles, int buffer, const float* from, int pitch) {
  const int pack = threadIdx.x % PACKS;
  ROLLED for (int centre = threadIdx.x / PACKS; centre < TILE_CENTRES; centre += STEP)
    copy_async(&tiles.centres[buffer][centre][pack], from + u32(centre * pitch + 4 * pack));
  close_copy_group();
}

// Fills `tops` for the first tile of a window, and returns |x|^2 of row 16 * warp + lane % 16.
// `incoming` holds the first slice of this tile before, and of the next tile after.
DEVICE float filter(const FramedRows& rows, const Centres& centres, const Window& window,
                    Incoming& incoming, u8* shared) {
  Tiles& tiles = *(Tiles*)shared;
  const int own_class = threadIdx.x % CLASSES, warp_row = threadIdx.x / 32 * 16;
  const int own_row = warp_row + lane_id() / CLASSES, d = rows.d, pitch = centres.pitch;
  TopTwo own[OWN_ROWS];
  float norm = 0;
  int buffer = 0;
  __syncthreads();
  fetch_centres(tiles, buffer, centres.singles, pitch);
  ROLLED for (int first = 0; first < centres.padded; first += TILE_CENTRES) {
    const float* records = centres.singles + (i64)first * pitch;
    float sums[OWN_ROWS][OWN_CENTRES];
    UNROLL for (int c = 0; c < OWN_CENTRES; c++) {
      const float start = records[(own_class + CLASSES * c + 1) * pitch - 1];
      UNROLL for (int r = 0; r < OWN_ROWS; r++) sums[r][c] = start;
    }
    ROLLED for (int feature = 0; feature < d; feature += SLICE) {
      if (first == 0 || d > SLICE) {
        if (first || feature) __syncthreads();
        stage_rows(tiles, incoming, rows, window, feature);
      }
      await_copies<0>();
      __syncthreads();
      const int next = feature + SLICE < d ? feature + SLICE : 0;
      const bool is_last = !next && first + TILE_CENTRES == centres.padded;
      if (!is_last)
        fetch_centres(tiles, buffer ^ 1, records + (next ? next : TILE_CENTRES * pitch), pitch);
      if (is_last ? window.count > TILE_ROWS : d > SLICE)
        fetch_rows(incoming, rows, window.after(is_last ? TILE_ROWS : 0), next);
      const int packs = lesser(PACKS, (d - feature + 3) / 4);
      ROLLED for (int pack = 0; pack < packs; pack++) {
        Float4 centre[OWN_CENTRES];
        UNROLL for (int c = 0; c < OWN_CENTRES; c++)
          centre[c] = tiles.centres[buffer][own_class + CLASSES * c][pack];
        UNROLL for (int r = 0; r < OWN_ROWS; r++) {
          const Float4 x = tiles.rows[own_row + 2 * r][pack];
          UNROLL for (int c = 0; c < OWN_CENTRES; c++)
            sums[r][c] = dot(x, centre[c], sums[r][c]);
        }
      }
      ROLLED for (int pack = 0; pack < packs && first == 0; pack++) {
        const Float4 x = tiles.rows[warp_row + own_class][pack];
        norm = dot(x, x, norm);
      }
      buffer ^= 1;
    }
    UNROLL for (int r = 0; r < OWN_ROWS; r++) {
      UNROLL for (int c = 0; c < OWN_CENTRES; c++)
        own[r].offer(sums[r][c], first + own_class + CLASSES * c);
    }
  }
  __syncthreads();
  UNROLL for (int r = 0; r < OWN_ROWS; r++)
    (*(TopTwos*)shared)[own_row + 2 * r][own_class] = own[r];
  __syncthreads();
  return norm;
}

// The warp measures each class's best if it is not above the ceiling, and a whole class if its
// second is not either.
DEVICE int decide(const FramedRows& rows, const Centres& centres, i64 row, const TopTwo* classes,
                  float ceiling) {
  const int k = centres.k;
  const TopTwo own = classes[lane_id() % CLASSES];
  u32 whole = __ballot_sync(WHOLE_WARP, lane_id() < CLASSES && own.second <= ceiling);
  int j = lane_id() < CLASSES && own.best <= ceiling ? own.index : k, step = k;
  Nearest nearest;
  for (;; whole &= whole - 1) {
    ROLLED for (; j < k; j += step) nearest.measure(rows, row, centres.exact, j);
    if (!whole) return nearest.winner();
    j = __ffs(whole) - 1 + CLASSES * lane_id();
    step = CLASSES * 32;
  }
}

// Each block that shares a tile of rows measures its own best centres. The last one to finish
// compares them all.
DEVICE void merge_parts(const FramedRows& rows, const Centres& centres, const Window& window,
                        const Part& part, int sharing, const Reduction& found, int* proposed,
                        int* labels) {
  const int i = threadIdx.x, first = blockIdx.x * sharing + part.first_span * part.parts;
  volatile double* pairs = found.partials + 2 * ((i64)first * TILE_ROWS + i);
  Nearest nearest;
  if (i < window.count) {
    nearest.measure(rows, window[i], centres.exact, lesser((i64)proposed[i], centres.k - 1));
    const int own = 2 * TILE_ROWS * (blockIdx.y % part.parts);
    pairs[own] = nearest.distance;
    pairs[own + 1] = nearest.index += part.first_centre;
  }
  if (!arrives_last(found.tickets + first, part.parts, proposed[TILE_ROWS])) return;
  if (i >= window.count) return;
  ROLLED for (int at = 0; at < 2 * TILE_ROWS * part.parts; at += 2 * TILE_ROWS)
    nearest.offer(pairs[at], pairs[at + 1]);
  labels[window[i]] = nearest.index;
}

// Leaves the window's labels in `proposed`. In shared memory, Tiles follow `span` labels.
DEVICE void search(const FramedRows& rows, const Centres& centres, const Window& whole,
                   int* proposed, int span) {
  u8* shared = (u8*)(proposed + span);
  const TopTwos& tops = *(const TopTwos*)shared;
  Incoming incoming = {};
  fetch_rows(incoming, rows, whole, 0);
  ROLLED for (int done = 0; done < whole.count; done += TILE_ROWS) {
    const Window window = whole.after(done);
    const float norm = filter(rows, centres, window, incoming, shared);
    const int warp_row = threadIdx.x / 32 * 16, i = warp_row + lane_id() % 16;
    const bool mine = lane_id() < 16 && i < window.count;
    TopTwo all;
    UNROLL_4 for (int c = 0; c < CLASSES; c++) all.merge(tops[i][c]);
    const float own = single_ceiling(centres, all, norm);
    for_each_lane(mine && all.second <= own, [&](int lane) {
      const float ceiling = __shfl_sync(WHOLE_WARP, own, lane);
      const int label =
          decide(rows, centres, window[warp_row + lane], tops[warp_row + lane], ceiling);
      if (lane == lane_id()) all.index = label;
    });
    if (mine) proposed[done + i] = all.index;
  }
  __syncthreads();
}

// Shared memory: `span` labels, then Tiles, whose place TopTwos and a Sorting take in turn.
KERNEL(THREADS, 2) tiled(FramedRows rows, Centres batch, Labelling labellings, i64 span) {
  if (!is_active(batch.active)) return;
  const Centres centres = of_this_run(batch, rows.d);
  const Labelling labelling = of_this_run(labellings, rows.d);
  int* proposed = (int*)shared_memory();
  for (i64 start = blockIdx.y * span; start < rows.n; start += gridDim.y * span) {
    const int count = lesser(rows.n - start, span);
    search(rows, centres, {nullptr, start, count}, proposed, span);
    relabel<1>(rows, labelling, start, count, proposed, *(Sorting*)(proposed + span));
  }
}

// Labels only, with a span of one tile. For each of the `sharing` blocks of a run, `found` has a
// ticket and two values a row.
KERNEL(THREADS, 2)
tiled_labels(FramedRows rows, Centres batch, int* labels, i64 stride, RowSubset subset, i64 sharing,
             Reduction found) {
  if (!is_active(batch.active)) return;
  const int* chosen = subset.rows ? subset.rows + blockIdx.x * rows.n : nullptr;
  const i64 n = chosen ? subset.counts[blockIdx.x] : rows.n;
  const Part part((n + TILE_ROWS - 1) / TILE_ROWS, sharing, batch.padded, TILE_CENTRES);
  const Centres centres = part.of(of_this_run(batch, rows.d), rows.d);
  int* proposed = (int*)shared_memory();
  labels += blockIdx.x * stride;
  for (i64 start = part.first_span * TILE_ROWS; start < n; start += gridDim.y * TILE_ROWS) {
    const Window window{chosen, start, (int)lesser(n - start, (i64)TILE_ROWS)};
    search(rows, centres, window, proposed, TILE_ROWS);
    if (part.parts > 1)
      return merge_parts(rows, centres, window, part, sharing, found, proposed, labels);
    if (threadIdx.x < window.count) labels[window[threadIdx.x]] = proposed[threadIdx.x];
  }
}
