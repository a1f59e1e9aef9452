// Assign and accumulate in one pass, for at most D features. D, R, G and BLOCK, the threads in a
// block, are macros: see NARROW_SHAPES in search.py.
//
// A thread keeps R rows in registers (rows threadIdx.x + BLOCK * r of the block's span) and all
// lanes read the same centre from shared memory. Centres are taken in groups of G: only a group's
// minimum goes to the top two, and the winning group is read again to see which member it was. At
// d = 3 that costs 4.7 instructions a centre instead of 8.
#include "relabel.cuh"
#include "search.cuh"

constexpr int PITCH = D / 4 * 4 + 4;
constexpr int SPAN = BLOCK * R;
constexpr int UNDECIDED = -1;
typedef Pack<float, PITCH> Record;

template <class Read>
DEVICE void read_row(Read read, i64 row, float (&x)[D]) {
  UNROLL for (int f = 0; f < D; f += 4) {
    const Float4 some = read(row, f);
    UNROLL for (int j = 0; j < 4; j++)
      if (f + j < D) x[f + j] = some.at[j];
  }
}

DEVICE float floor_of(const float (&x)[D], const Record& centre) {
  float sum = centre.at[PITCH - 1];
  UNROLL for (int f = 0; f < D; f++) sum = fmaf(x[f], centre.at[f], sum);
  return sum;
}

// Offers centres [first, first + count), which are in `tile`, to each row's top two.
DEVICE void scan(const Record* tile, int first, int count, const float (&x)[R][D],
                 TopTwo (&tops)[R]) {
  UNROLL_2 for (int group = 0; group < count; group += G) {
    float lowest[R];
    UNROLL for (int member = 0; member < G; member++) {
      const Record centre = tile[group + member];
      UNROLL for (int r = 0; r < R; r++) {
        const float floor = floor_of(x[r], centre);
        lowest[r] = member ? least(lowest[r], floor) : floor;
      }
    }
    UNROLL for (int r = 0; r < R; r++) tops[r].offer(lowest[r], first + group);
  }
  if constexpr (G > 1) {
    UNROLL for (int r = 0; r < R; r++) {
      const int group = tops[r].index;
      if (group < first) continue;
      TopTwo members;
      UNROLL_2 for (int i = 0; i < G; i++) {
        // Groups start in the same banks, so each lane begins with a different member.
        const int centre = group + (i + threadIdx.x) % G;
        const Record record = tile[centre - first];
        members.offer(floor_of(x[r], record), centre);
      }
      tops[r].index = members.index;
      tops[r].second = least(tops[r].second, members.second);
    }
  }
}

// The warp measures the centres whose floors are not above the row's ceiling.
DEVICE int decide(const FramedRows& rows, const Centres& centres, i64 row, float ceiling) {
  Float4 some;
  with_reader<false>(rows, [&](auto read) { some = read(row, 4 * (lane_id() % 4)); });
  float x[D];
  UNROLL for (int f = 0; f < D; f++) x[f] = __shfl_sync(WHOLE_WARP, some.at[f % 4], f / 4);
  Nearest nearest;
  ROLLED for (int j = lane_id(); j < centres.k; j += 32) {
    const Record record = ((const Record*)centres.singles)[j];
    if (floor_of(x, record) <= ceiling) nearest.measure(rows, row, centres.exact, j);
  }
  return nearest.winner();
}

// Shared memory: `held` centres, SPAN labels, then a Sorting for SPAN rows.
KERNEL(BLOCK, BLOCK == 256 ? 2 : 3)
narrow(FramedRows rows, Centres batch, Labelling labellings, i64 held) {
  if (!is_active(batch.active)) return;
  const Centres centres = of_this_run(batch, rows.d);
  const Labelling labelling = of_this_run(labellings, rows.d);
  Record* tile = (Record*)shared_memory();
  int* proposed = (int*)(tile + held);
  Sorting& sorting = *(Sorting*)(proposed + SPAN);
  float* ceilings = (float*)sorting.entries();  // free until the sort
  bool loaded = false;

  for (i64 start = (i64)blockIdx.y * SPAN; start < rows.n; start += (i64)gridDim.y * SPAN) {
    const int count = lesser(rows.n - start, (i64)SPAN);
    float x[R][D];
    with_reader<D % 4 == 0>(rows, [&](auto read) {
      UNROLL for (int r = 0; r < R; r++)
        read_row(read, start + lesser((int)threadIdx.x + BLOCK * r, count - 1), x[r]);
    });

    TopTwo tops[R];
    ROLLED for (int first = 0; first < centres.padded; first += held) {
      const int some = lesser(centres.padded - first, held);
      __syncthreads();
      if (!loaded) {
        const Float4* from = (const Float4*)(centres.singles + (i64)first * PITCH);
        ROLLED for (int i = threadIdx.x; i < some * PITCH / 4; i += BLOCK)
          ((Float4*)tile)[i] = from[i];
        __syncthreads();
      }
      loaded = centres.padded <= held;
      scan(tile, first, some, x, tops);
    }

    bool doubts = false;
    UNROLL for (int r = 0; r < R; r++) {
      const int i = threadIdx.x + BLOCK * r;
      float norm = 0;
      UNROLL for (int f = 0; f < D; f++) norm = fmaf(x[r][f], x[r][f], norm);
      const float ceiling = single_ceiling(centres, tops[r], norm);
      const bool unsure = tops[r].second <= ceiling && i < count;
      proposed[i] = unsure ? UNDECIDED : tops[r].index;
      if (unsure) ceilings[i] = ceiling;
      doubts |= unsure;
    }
    if (__ballot_sync(WHOLE_WARP, doubts)) {
      ROLLED for (int i = threadIdx.x; i < SPAN; i += BLOCK) {
        const bool unsure = proposed[i] == UNDECIDED;
        const float own = unsure ? ceilings[i] : 0;
        for_each_lane(unsure, [&](int lane) {
          const float ceiling = __shfl_sync(WHOLE_WARP, own, lane);
          const int label = decide(rows, centres, start + i - lane_id() + lane, ceiling);
          if (lane == lane_id()) proposed[i] = label;
        });
      }
    }
    __syncthreads();
    relabel<(D > 8 ? 1 : 4)>(rows, labelling, start, count, proposed, sorting);
  }
}
