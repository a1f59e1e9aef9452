// Turns float64 centres into what the float32 filters read. A warp takes a centre.
#include "search.cuh"

constexpr double SINGLE_LIMIT = 0x1p48;  // so that no sum of squares reaches NEVER

KERNEL(THREADS) prepare_singles(FramedRows rows, Centres batch) {
  if (!is_active(batch.active)) return;
  const Centres centres = of_this_run(batch, rows.d);
  for (i64 j = worker() / 32; j < centres.padded; j += workers() / 32) {
    float* record = centres.singles + j * centres.pitch;
    const bool real = j < centres.k;
    bool pulled = false;
    double norm = 0;
    for (int f = lane_id(); f < centres.pitch - 1; f += 32) {
      const double value =
          real ? framed_centre(rows, centres.exact + j * rows.d, f, SINGLE_LIMIT, pulled) : 0;
      record[f] = -value;
      norm += value * value;
    }
    if (real) {
      norm = lane_sum(norm);
      pulled = __ballot_sync(WHOLE_WARP, pulled);
    }
    if (lane_id() == 0) {
      record[centres.pitch - 1] = real ? (0.5 - centres.error) * norm : NEVER;
      centres.widths[j] = pulled ? infinity() : 2 * centres.error * norm;
    }
  }
}
