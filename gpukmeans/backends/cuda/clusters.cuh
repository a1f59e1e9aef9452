// From the sums of a step to the next centres.
#include "base.cuh"

// What a step found. With `lengths` a centre is a direction, and with `medians` a median.
struct Clusters {
  const double* sums;     // (runs, limbs, k, d + 1); with medians, only the last column
  double* lengths;        // (runs, k), of the sums
  const double* medians;  // (runs, k, d)
  i64 limbs;
  i64 k;
  i64 d;
  i64 is_float32;
  double noise;

  DEVICE double total(i64 cluster, i64 column) const {
    const i64 columns = medians ? 1 : d + 1;
    const double* cell = sums + (blockIdx.x * limbs * k + cluster) * columns;
    if (!medians) cell += column;
    double sum = 0;
    ROLLED for (int limb = 0; limb < limbs; limb++) sum += cell[limb * k * columns];
    return sum;
  }

  // The old centre stays if the cluster is empty, or if only the division's rounding would move it.
  DEVICE double mean(i64 cluster, i64 feature, double divisor, double old) const {
    if (divisor == 0) return old;
    const double found = total(cluster, feature) / divisor;
    return fabs(found - old) <= noise * fabs(old) ? old : found;
  }
};
