// `Block.nearest_centres`. A first scan bounds the last distance wanted; a second measures the
// centres within that bound, and inserts each into its row's sorted result.
#include "shortlists.cuh"

// The `count`-th lowest of two values from each lane, for count <= 64.
DEVICE float lowest_but(const TopTwo& own, int count) {
  int up_to_best = 0, up_to_second = 0;
  ROLLED for (int lane = 0; lane < 32; lane++) {
    const float best = __shfl_sync(WHOLE_WARP, own.best, lane);
    const float second = __shfl_sync(WHOLE_WARP, own.second, lane);
    up_to_best += (best <= own.best) + (second <= own.best);
    up_to_second += (best <= own.second) + (second <= own.second);
  }
  return warp_min(up_to_best >= count ? own.best : up_to_second >= count ? own.second : infinity());
}

// The warp puts a centre after all that are no farther, among `filled` of `count` places.
DEVICE void insert(int* labels, double* distances, int filled, int count, int label,
                   double distance) {
  if (filled == count && distances[count - 1] <= distance) return;
  int place = lesser(filled, count - 1);
  for (u32 moving = WHOLE_WARP; moving == WHOLE_WARP; place -= __popc(moving)) {
    const int from = place - lane_id() - 1;
    const double other = from >= 0 ? distances[from] : 0;
    const int its_label = from >= 0 ? labels[from] : 0;
    moving = __ballot_sync(WHOLE_WARP, other > distance);
    __syncwarp();
    if (other > distance) distances[from + 1] = other, labels[from + 1] = its_label;
  }
  if (lane_id() == 0) distances[place] = distance, labels[place] = label;
  __syncwarp();
}

// A warp takes `span` listed rows at a time. Shared memory: a Staged for each warp.
KERNEL(BLOCK, 3)
nearest_centres(FramedRows rows, Centres centres, Lists lists, i64 span, i64 count, int* labels,
                double* distances) {
  Staged& staged = ((Staged*)shared_memory())[threadIdx.x / 32];
  for (i64 start = worker() / 32 * span; start < lists.n; start += workers() / 32 * span) {
    const i64 stop = lesser(start + span, lists.n);
    for (i64 first = start; first < stop;) {
      const Tile tile(lists, first, stop);
      TopTwo tops[ROWS];
      const bool is_bounded = count <= 64 && lists.m > 32;
      if (is_bounded) {
        scan(staged, rows, centres, lists, tile, [&](int, auto&, auto& highs) {
          UNROLL for (int r = 0; r < ROWS; r++) tops[r].offer(highs[r], 0);
        });
      }
      float ceilings[ROWS];
      UNROLL for (int r = 0; r < ROWS; r++)
        ceilings[r] = least(is_bounded ? lowest_but(tops[r], count) : NEVER, NEVER);
      int filled = 0;  // lane r counts for row r
      scan(staged, rows, centres, lists, tile, [&](int centre, auto& lows, auto&) {
        u32 wanted = 0;
        UNROLL for (int r = 0; r < ROWS; r++) wanted |= u32(lows[r] <= ceilings[r]) << r;
        if (!__ballot_sync(WHOLE_WARP, wanted)) return;
        ROLLED for (int r = 0; r < tile.count; r++) {
          const i64 i = first + r;
          const bool is_wanted = wanted >> r & 1;
          const double* point = centres.exact + centre * rows.d;
          const double own = is_wanted ? deciding_distance(rows, lists.row(i), point) : 0;
          for_each_lane(is_wanted, [&](int lane) {
            const int label = __shfl_sync(WHOLE_WARP, centre, lane);
            const double distance = __shfl_sync(WHOLE_WARP, own, lane);
            const int before = __shfl_sync(WHOLE_WARP, filled, r);
            insert(labels + i * count, distances + i * count, before, count, label, distance);
            filled += lane_id() == r && filled < count;
          });
        }
      });
      first += tile.count;
    }
  }
}
