// A float32 filter for rows that each have their own list of centres.
//
// A warp takes up to 8 consecutive rows of one group, which it keeps in shared memory, and each
// lane takes every 32nd centre of their list: its *class*.
#include "search.cuh"

constexpr int BLOCK = 128;  // threads; three such blocks have the registers that they need
constexpr int ROWS = 8, PACKS = 32, SLICE = 4 * PACKS;
// On an upper bound, for the float32 operations that compare it with a lower one.
constexpr float ROUNDING = 1 + 0x1p-18f;

struct Lists {
  const i64* rows;     // (n,); null means all
  const int* groups;   // (n,); null means 0
  const int* centres;  // (groups, m); null means all
  i64 n;
  i64 m;

  DEVICE i64 row(i64 i) const { return rows ? rows[i] : i; }
  DEVICE int group(i64 i) const { return groups ? groups[i] : 0; }
};

// A warp's shared memory. One spare element a row keeps the lanes in different banks.
struct Staged {
  Float4 x[ROWS][PACKS + 1];
  struct alignas(16) Row {
    float norm, weight, leaving;
    int label;
  } rows[ROWS];
};

// The listed rows from `first` that a warp takes together.
struct Tile {
  i64 first;
  int count;
  const int* list;

  DEVICE Tile(const Lists& lists, i64 first, i64 stop) : first(first) {
    const int group = lists.group(first);
    const i64 own = first + lane_id();
    const bool joins = lane_id() < ROWS && own < stop && lists.group(own) == group;
    count = __ffs(~__ballot_sync(WHOLE_WARP, joins)) - 1;
    list = lists.centres ? lists.centres + group * lists.m : nullptr;
  }
  DEVICE int centre(int place) const { return list ? list[place] : place; }
};

DEVICE void stage(Staged& staged, const FramedRows& rows, const Lists& lists, const Tile& tile,
                  int feature, int packs) {
  __syncwarp();
  with_reader(rows, [&](auto read) {
    ROLLED for (int at = lane_id(); at < ROWS * packs; at += 32) {
      const int r = at % ROWS, pack = at / ROWS;
      const i64 row = lists.row(tile.first + lesser(r, tile.count - 1));
      staged.x[r][pack] = read(row, feature + 4 * pack);
    }
  });
  __syncwarp();
}

// Calls `use(centre, lows, highs)` in the whole warp, for each centre of a lane's class. They bound
// half the deciding distance of each row, in the frame. Past the end of the list they are infinite.
template <class Use>
DEVICE void scan(Staged& staged, const FramedRows& rows, const Centres& centres, const Lists& lists,
                 const Tile& tile, Use use) {
  const int d = rows.d, m = lists.m;
  ROLLED for (int first = 0; first < m; first += 32) {
    const int centre = tile.centre(lesser(first + lane_id(), m - 1));
    const float* record = centres.singles + centre * centres.pitch;
    float sums[ROWS], norm = 0;
    UNROLL for (int r = 0; r < ROWS; r++) sums[r] = record[centres.pitch - 1];
    ROLLED for (int feature = 0; feature < d; feature += SLICE) {
      const int packs = lesser(PACKS, (d - feature + 3) / 4);
      if (first == 0 || d > SLICE) stage(staged, rows, lists, tile, feature, packs);
      // The next pack is on its way during the products. A record ends in one that is spare.
      Float4 next = *(const Float4*)(record + feature);
      ROLLED for (int pack = 0; pack < packs; pack++) {
        const Float4 some = next;
        next = ((const Float4*)(record + feature))[pack + 1];
        UNROLL for (int r = 0; r < ROWS; r++) {
          const Float4 x = staged.x[r][pack];
          sums[r] = dot(x, some, sums[r]);
        }
      }
      ROLLED for (int pack = 0; pack < packs && first == 0; pack++) {
        const Float4 x = staged.x[lane_id() % ROWS][pack];
        norm = dot(x, x, norm);
      }
    }
    if (first == 0) {
      if (lane_id() < ROWS) staged.rows[lane_id()].norm = norm;
      __syncwarp();
    }
    // The row's share of a score's error, and the error of its norm, come to error * |x|^2.
    const float width = centres.widths[centre], beyond = first + lane_id() < m ? 0 : infinity();
    float lows[ROWS], highs[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) {
      const float square = staged.rows[r].norm, middle = fmaf(0.5f, square, sums[r]) + beyond;
      const float slack = fmaf(1.5f * centres.error, square, centres.tiny);
      lows[r] = middle - slack;
      highs[r] = (middle + (width + slack)) * ROUNDING;
    }
    use(centre, lows, highs);
  }
}
