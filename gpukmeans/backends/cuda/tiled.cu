// Assign and accumulate in one pass, in float32, for any number of features and on any card.
//
// A block multiplies 128 rows by 64 centres, 32 features at a time, through shared memory. Warp w
// has rows 16 w to 16 w + 15, its halves taking every other one. Lane l of a half has the centres
// whose index is l modulo 16, its *class*: 8 rows by 4 centres in registers. A top two for each
// class tells which few centres a doubtful row has to measure.
#include "relabel.cuh"
#include "search.cuh"

constexpr int TILE_ROWS = 128, TILE_CENTRES = 64, SLICE = 32, CLASSES = 16;
constexpr int OWN_ROWS = 8, OWN_CENTRES = TILE_CENTRES / CLASSES;
constexpr int PACKS = SLICE / 4;

// One spare element a row keeps the lanes in different banks.
struct Tiles {
  Float4 rows[TILE_ROWS][PACKS + 1];
  Float4 centres[TILE_CENTRES][PACKS + 1];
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
};

DEVICE float dot(const Float4& a, const Float4& b, float sum) {
  UNROLL for (int j = 0; j < 4; j++) sum = fmaf(a.at[j], b.at[j], sum);
  return sum;
}

DEVICE void stage_rows(Tiles& tiles, const FramedRows& rows, const Window& window, int feature) {
  constexpr int STEP = THREADS / PACKS;
  const int row = threadIdx.x / PACKS, pack = threadIdx.x % PACKS;
  with_reader(rows, [&](auto read) {
    // As many loads in flight as the registers beside the sums allow.
    constexpr int AT_ONCE = sizeof(*read.data) <= 4 && decltype(read)::packed ? 4 : 2;
    ROLLED for (int first = row; first < TILE_ROWS; first += AT_ONCE * STEP) {
      Float4 some[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++)
        some[i] = read(window[first + STEP * i], feature + 4 * pack);
      UNROLL for (int i = 0; i < AT_ONCE; i++) tiles.rows[first + STEP * i][pack] = some[i];
    }
  });
}

DEVICE void stage_centres(Tiles& tiles, const float* from, int pitch) {
  UNROLL for (int j = 0; j < TILE_CENTRES; j += THREADS / PACKS) {
    const int centre = j + threadIdx.x / PACKS, pack = threadIdx.x % PACKS;
    tiles.centres[centre][pack] = ((const Float4*)(from + centre * pitch))[pack];
  }
}

// Fills `tops` for a tile of rows, and returns |x|^2 of row 16 * warp + lane % 16.
DEVICE float filter(const FramedRows& rows, const Centres& centres, const Window& window,
                    u8* shared) {
  Tiles& tiles = *(Tiles*)shared;
  const int own_class = threadIdx.x % CLASSES, warp_row = threadIdx.x / 32 * 16;
  const int own_row = warp_row + lane_id() / CLASSES, d = rows.d, pitch = centres.pitch;
  TopTwo own[OWN_ROWS];
  float norm = 0;
  ROLLED for (int first = 0; first < centres.padded; first += TILE_CENTRES) {
    const float* records = centres.singles + (i64)first * pitch;
    float sums[OWN_ROWS][OWN_CENTRES];
    UNROLL for (int c = 0; c < OWN_CENTRES; c++) {
      const float start = records[(own_class + CLASSES * c + 1) * pitch - 1];
      UNROLL for (int r = 0; r < OWN_ROWS; r++) sums[r][c] = start;
    }
    ROLLED for (int feature = 0; feature < d; feature += SLICE) {
      __syncthreads();
      if (first == 0 || d > SLICE) stage_rows(tiles, rows, window, feature);
      stage_centres(tiles, records + feature, pitch);
      __syncthreads();
      const int packs = lesser(PACKS, (d - feature + 3) / 4);
      ROLLED for (int pack = 0; pack < packs; pack++) {
        Float4 centre[OWN_CENTRES];
        UNROLL for (int c = 0; c < OWN_CENTRES; c++)
          centre[c] = tiles.centres[own_class + CLASSES * c][pack];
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

// Shared memory: `span` labels, then Tiles, whose place TopTwos and a Sorting take in turn.
KERNEL(THREADS, 2)
tiled(FramedRows rows, Centres batch, Labelling labellings, RowSubset subset, i64 span) {
  if (!is_active(batch.active)) return;
  const Centres centres = of_this_run(batch, rows.d);
  const Labelling labelling = of_this_run(labellings, rows.d);
  const int* chosen = subset.rows ? subset.rows + blockIdx.x * rows.n : nullptr;
  const i64 n = chosen ? subset.counts[blockIdx.x] : rows.n;
  int* proposed = (int*)shared_memory();
  u8* shared = (u8*)(proposed + span);
  const TopTwos& tops = *(const TopTwos*)shared;

  for (i64 start = blockIdx.y * span; start < n; start += gridDim.y * span) {
    const int count = lesser(n - start, span);
    ROLLED for (int done = 0; done < count; done += TILE_ROWS) {
      const Window window{chosen, start + done, lesser(count - done, TILE_ROWS)};
      const float norm = filter(rows, centres, window, shared);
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
      if (mine && chosen) labelling.labels[window[i]] = all.index;
      if (mine && !chosen) proposed[done + i] = all.index;
    }
    __syncthreads();
    if (!chosen) relabel<1>(rows, labelling, start, count, proposed, *(Sorting*)shared);
  }
}
