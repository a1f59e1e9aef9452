// Float64 distances between all pairs of two sets of points: as a table, as Manhattan labels, and
// summed by cluster. A block takes 64 by 64 points, and a thread 4 by 4 of them, 16 apart.
#include "search.cuh"

constexpr int SIDE = 64, SLICE = 16, OWN = 4;
typedef double Tile[SIDE][SLICE + 1];
typedef double Sums[OWN][OWN];

DEVICE int down() { return threadIdx.x / 16; }
DEVICE int across() { return threadIdx.x % 16; }

// Points [first, first + 64) of a set, repeating the last where they run out.
struct Points {
  const FramedRows* rows;
  const i64* order;       // of the rows; null means as stored
  const double* centres;  // in place of rows
  i64 first, stop;

  DEVICE void stage(Tile& tile, i64 d, i64 f) const {
    auto copy = [&](auto* data) {
      UNROLL for (int i = 0; i < SIDE; i += 16) {
        const i64 at = lesser(first + down() + i, stop - 1);
        tile[down() + i][across()] = as_double(data[(order ? order[at] : at) * d + f]);
      }
    };
    rows ? with_type(*rows, copy) : copy(centres);
  }
};

// Euclidean distances, or Manhattan ones added in feature order. Shared memory: two Tiles.
DEVICE void measure(const Points& a, const Points& b, i64 d, bool manhattan, Sums& sums) {
  Tile* tiles = (Tile*)shared_memory();
  auto for_each_pair = [&](auto visit) {
    UNROLL for (int i = 0; i < OWN; i++)
      UNROLL for (int j = 0; j < OWN; j++) visit(sums[i][j], down() + 16 * i, across() + 16 * j);
  };
  for_each_pair([](double& sum, int, int) { sum = 0; });
  ROLLED for (i64 feature = 0; feature < d; feature += SLICE) {
    __syncthreads();
    a.stage(tiles[0], d, lesser(feature + across(), d - 1));
    b.stage(tiles[1], d, lesser(feature + across(), d - 1));
    __syncthreads();
    ROLLED for (int f = 0; f < lesser((i64)SLICE, d - feature); f++) {
      auto gap = [&](int i, int j) { return tiles[0][i][f] - tiles[1][j][f]; };
      if (manhattan)
        for_each_pair([&](double& sum, int i, int j) { sum += fabs(gap(i, j)); });
      else
        for_each_pair([&](double& sum, int i, int j) { sum += gap(i, j) * gap(i, j); });
    }
  }
  if (!manhattan) for_each_pair([](double& sum, int, int) { sum = sqrt(sum); });
}

// (n, k) distances, as float or double.
KERNEL(THREADS)
pairwise(FramedRows rows, const double* centres, i64 k, void* out, i64 is_float32, i64 manhattan) {
  const i64 columns = (k + SIDE - 1) / SIDE;
  for (i64 tile = blockIdx.y; tile < (rows.n + SIDE - 1) / SIDE * columns; tile += gridDim.y) {
    const i64 row = tile / columns * SIDE, centre = tile % columns * SIDE;
    Sums sums;
    measure({&rows, nullptr, nullptr, row, rows.n}, {nullptr, nullptr, centres, centre, k}, rows.d,
            manhattan, sums);
    UNROLL for (int i = 0; i < OWN; i++)
      UNROLL for (int j = 0; j < OWN; j++) {
        const i64 r = row + down() + 16 * i, c = centre + across() + 16 * j;
        if (r < rows.n && c < k) store_real(out, r * k + c, sums[i][j], is_float32);
      }
  }
}

// Reading first keeps many rows from queuing at one flag.
DEVICE void mark(int* flag) {
  if (!peek(flag)) atomicMax(flag, 1);
}

// (runs, n) labels for (runs, k, d) centres. Unless `stale` is null, the labels hold the old ones,
// and (runs, k) `stale` is set for each cluster that a row joins or leaves.
KERNEL(THREADS)
manhattan_labels(FramedRows rows, const double* centres, const bool* active, i64 k, int* labels,
                 int* stale) {
  if (!is_active(active)) return;
  centres += blockIdx.x * k * rows.d;
  labels += blockIdx.x * rows.n;
  for (i64 row = (i64)blockIdx.y * SIDE; row < rows.n; row += (i64)gridDim.y * SIDE) {
    Nearest nearest[OWN];
    ROLLED for (int centre = 0; centre < k; centre += SIDE) {
      Sums sums;
      measure({&rows, nullptr, nullptr, row, rows.n}, {nullptr, nullptr, centres, centre, k},
              rows.d, true, sums);
      UNROLL for (int i = 0; i < OWN; i++)
        UNROLL for (int j = 0; j < OWN; j++)
          nearest[i].offer(sums[i][j], lesser(centre + across() + 16 * j, (int)k - 1));
    }
    UNROLL for (int i = 0; i < OWN; i++) {
      const i64 r = row + down() + 16 * i;
      const int label = lesser(nearest[i].winner(16), (int)k - 1);
      if (across() || r >= rows.n || (stale && labels[r] == label)) continue;
      if (stale) mark(stale + blockIdx.x * k + label);
      if (stale && labels[r] >= 0) mark(stale + blockIdx.x * k + labels[r]);
      labels[r] = label;
    }
  }
}

struct Members {
  const i64* order;       // (n,)
  const int* clusters;    // (n, labellings)
  const double* weights;  // (n,)
  i64 labellings;
  i64 n_clusters;
};

// `Block.distance_sums` for `count` sorted rows from `first`, over some of the others, added to
// (parts, n_clusters, count) sums. blockIdx.x is the part of those others. Each sum belongs to one
// thread, which adds in order. Shared memory: a table of SIDE by SIDE + 1, which the Tiles share.
KERNEL(THREADS, 2)
distance_sums(FramedRows rows, Members members, i64 first_other, i64 n_others, i64 first, i64 count,
              i64 manhattan, double* out) {
  double(*table)[SIDE + 1] = (double(*)[SIDE + 1]) shared_memory();
  const i64 begin = first_other + n_others * blockIdx.x / gridDim.x;
  const i64 end = first_other + n_others * (blockIdx.x + 1) / gridDim.x;
  out += blockIdx.x * members.n_clusters * count;
  for (i64 row = (i64)blockIdx.y * SIDE; row < count; row += (i64)gridDim.y * SIDE) {
    ROLLED for (i64 other = begin; other < end; other += SIDE) {
      Sums sums;
      measure({&rows, members.order, nullptr, other, end},
              {&rows, members.order, nullptr, first + row, first + count}, rows.d, manhattan, sums);
      __syncthreads();
      UNROLL for (int i = 0; i < OWN; i++) {
        const double weight = members.weights[lesser(other + down() + 16 * i, end - 1)];
        UNROLL for (int j = 0; j < OWN; j++)
          table[down() + 16 * i][across() + 16 * j] = weight * sums[i][j];
      }
      __syncthreads();
      const int own = threadIdx.x % SIDE, others = lesser(end - other, (i64)SIDE);
      if (row + own >= count) continue;
      ROLLED for (int l = threadIdx.x / SIDE; l < members.labellings; l += THREADS / SIDE) {
        const int* clusters = members.clusters + other * members.labellings + l;
        double sum = 0;
        UNROLL_4 for (int i = 0; i < others; i++) {
          const int cluster = clusters[i * members.labellings];
          sum += table[i][own];
          if (i + 1 < others && clusters[(i + 1) * members.labellings] == cluster) continue;
          out[cluster * count + row + own] += sum;
          sum = 0;
        }
      }
    }
  }
}
