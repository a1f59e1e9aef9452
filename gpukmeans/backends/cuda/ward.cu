// `Backend.ward`, with a block for each problem. array_api/ward.py has the formulas.
#include "search.cuh"

// A cluster is d features and a weight, which is negative once it has been merged away.
struct Problem {
  double* clusters;  // (have, d + 1)
  double* prices;    // (have, have), above the diagonal
  int have, d;

  DEVICE double* at(int cluster) const { return clusters + (i64)cluster * (d + 1); }

  // Each group of `lanes` lanes prices its own pair; one past the end only keeps the warp whole.
  DEVICE void price(int a, int b, int lanes) const {
    const double *one = at(lesser(a, have - 1)), *other = at(lesser(b, have - 1));
    const double square = shared_distance(one, other, d, lanes);
    const double light = lesser(one[d], other[d]), heavy = greater(one[d], other[d]);
    if (a == b || greater(a, b) >= have || threadIdx.x % lanes) return;
    const double cost = __dmul_rn(square, light * (heavy / greater(light + heavy, 1e-308)));
    prices[lesser(a, b) * have + greater(a, b)] = light < 0 ? infinity() : coarsen(cost);
  }

  // Every thread gets the cheapest pair. Shared memory: a Nearest for each warp.
  DEVICE Nearest cheapest() const {
    Nearest* warps = (Nearest*)shared_memory();
    Nearest best;
    __syncthreads();
    ROLLED for (int a = threadIdx.x / 32; a < have; a += THREADS / 32) {
      if (at(a)[d] < 0) continue;
      UNROLL_4 for (int b = a + 1 + lane_id(); b < have; b += 32)
        best.offer(prices[a * have + b], a * have + b);
    }
    best.winner();
    if (lane_id() == 0) warps[threadIdx.x / 32] = best;
    __syncthreads();
    best = warps[lane_id() % (THREADS / 32)];
    best.winner(THREADS / 32);
    return best;
  }
};

// `clusters` is (problems, have, d + 1), and then gets the price of each problem's next merge.
KERNEL(THREADS) ward(double* clusters, double* prices, i64 have, i64 d, i64 k, i64 lanes) {
  const i64 size = have * (d + 1);
  const Problem problem{clusters + blockIdx.x * size, prices + blockIdx.x * have * have, (int)have,
                        (int)d};
  const int group = threadIdx.x / (int)lanes, groups = THREADS / (int)lanes;
  ROLLED for (int a = 0; a < have; a++)
    ROLLED for (int b = a + 1; b < have; b += groups) problem.price(a, b + group, lanes);
  for (int left = have;; left--) {
    const Nearest pair = problem.cheapest();
    if (left <= k || !(pair.distance < infinity())) {
      if (threadIdx.x == 0) clusters[gridDim.x * size + blockIdx.x] = pair.distance;
      return;
    }
    const int kept = pair.index / problem.have, gone = pair.index % problem.have;
    double *into = problem.at(kept), *from = problem.at(gone);
    const double weight = into[d] + from[d], share = from[d] / greater(weight, 1e-308);
    for (int f = threadIdx.x; f < d; f += THREADS) into[f] += __dmul_rn(share, from[f] - into[f]);
    for (int a = threadIdx.x; a < gone; a += THREADS) problem.prices[a * have + gone] = infinity();
    __syncthreads();
    if (threadIdx.x == 0) into[d] = weight, from[d] = -1;
    __syncthreads();
    ROLLED for (int b = 0; b < have; b += groups) problem.price(kept, b + group, lanes);
  }
}
