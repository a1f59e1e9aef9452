// Counting and painting pixels. An opaque colour has its own place in a *cube* of 2^24 words.
// Translucent colours, which are few in most images, are sorted and searched by their Morton code.
// A *key* is a colour's RGBA bytes as a little-endian number, or 0 for every invisible colour.
#include "base.cuh"

constexpr u32 OPAQUE_KEYS = 0xff000000u, CUBE = 1 << 24;
constexpr int COUNT_BITS = 30;

struct Pixels {
  const u8* levels;
  i64 n;
  i64 channels;
};

struct Histogram {
  i64* codes;
  u8* colors;
  i64* counts;
  DEVICE u32& key(i64 row) const { return ((u32*)colors)[row]; }
};

// Unsigned numbers of 1, 2 or 4 bytes.
struct Numbers {
  void* at;
  i64 width;
  DEVICE u32 get(i64 i) const {
    return width == 1 ? ((u8*)at)[i] : width == 2 ? ((u16*)at)[i] : ((u32*)at)[i];
  }
  DEVICE void set(i64 i, u32 value) const {
    if (width == 1) ((u8*)at)[i] = value;
    if (width == 2) ((u16*)at)[i] = value;
    if (width == 4) ((u32*)at)[i] = value;
  }
};

DEVICE u32 key_at(Pixels pixels, i64 i) {
  const u8* at = pixels.levels + i * pixels.channels;
  const u32 alpha = pixels.channels == 4 ? at[3] : 255;
  return alpha ? at[0] | at[1] << 8 | at[2] << 16 | alpha << 24 : 0;
}

DEVICE i64 level_of(u32 key, int channel) { return key >> 8 * channel & 255; }

// The invisible colour's place is the one after the cube.
DEVICE bool has_place(u32 key) { return key == 0 || key >= OPAQUE_KEYS; }
DEVICE u32 place_of(u32 key) { return key ? key - OPAQUE_KEYS : CUBE; }

DEVICE u32 swap_bits(u32 value, u32 mask, int distance) {
  const u32 moving = (value ^ value >> distance) & mask;
  return value ^ moving ^ moving << distance;
}

DEVICE i64 code_of(u32 key) {
  const u32 half = swap_bits(swap_bits(key, 0x00aa00aa, 7), 0x0000cccc, 14);
  const i64 kind = key >= OPAQUE_KEYS ? 2 : key != 0;
  return kind << 32 | swap_bits(swap_bits(half, 0x00f000f0, 4), 0x0000ff00, 8);
}

DEVICE u32 key_of(i64 code) {
  const u32 half = swap_bits(swap_bits(code, 0x0000ff00, 8), 0x00f000f0, 4);
  return swap_bits(swap_bits(half, 0x0000cccc, 14), 0x00aa00aa, 7);
}

// The first of n ascending codes that is at least `code`.
DEVICE i64 row_of(const i64* codes, i64 n, i64 code) {
  i64 low = 0;
  while (low < n) {
    const i64 middle = (low + n) / 2;
    if (codes[middle] < code) low = middle + 1;
    else n = middle;
  }
  return low;
}

// The length of the run of equal values that starts in this lane; 0 within a run.
DEVICE u32 run_length(u32 value, i64 item, i64 n) {
  const int lane = lane_id();
  const u32 before = __shfl_sync(WHOLE_WARP, value, greater(lane - 1, 0));
  const bool starts = lane == 0 || value != before || item >= n;
  const u32 later = __ballot_sync(WHOLE_WARP, starts) >> lane >> 1;
  return !starts || item >= n ? 0 : later ? __ffs(later) : 32 - lane;
}

// Lists each colour with a place when it is first seen, and each run of a translucent one with its
// length. `listed` counts all entries, and the translucent ones.
KERNEL(THREADS) count_colors(Pixels pixels, u32* cube, u64* entries, u64* listed) {
  for (i64 i = worker(); i - lane_id() < pixels.n; i += workers()) {
    const u32 key = i < pixels.n ? key_at(pixels, i) : 0;
    const u32 run = run_length(key, i, pixels.n);
    if (run && !(has_place(key) && atomicAdd(cube + place_of(key), run))) {
      entries[atomicAdd(listed, 1ull)] = (u64)code_of(key) << COUNT_BITS | run;
      if (!has_place(key)) atomicAdd(listed + 1, 1ull);
    }
  }
}

KERNEL(THREADS) list_colors(const u64* entries, i64 n, const u32* cube, Histogram found) {
  for (i64 i = worker(); i < n; i += workers()) {
    const u32 key = found.key(i) = key_of(found.codes[i] = entries[i] >> COUNT_BITS);
    found.counts[i] = has_place(key) ? cube[place_of(key)] : entries[i] % (1 << COUNT_BITS);
  }
}

// As in color/morton.py. `through` is the count up to and including each row.
KERNEL(THREADS) split_gains(const i64* codes, const i64* through, i64 n, i64 always, i64* gains) {
  for (i64 i = worker(); i < n - 1; i += workers()) {
    int bit = 0;
    while ((codes[i] ^ codes[i + 1]) >> bit > 1) bit++;
    const i64 first = codes[i] >> (bit + 1) << (bit + 1);
    const i64 start = row_of(codes, i, first), stop = row_of(codes, n, first + (2ll << bit));
    const i64 count = through[stop - 1] - (start ? through[start - 1] : 0);
    gains[i] = bit < 32 ? count * ((1 + bit % 4) << bit / 4 * 2) : always + bit;
  }
}

// A warp takes a cell.
KERNEL(THREADS) pool_colors(Histogram colors, const i64* edges, i64 n, u16* means, float* totals) {
  for (i64 cell = worker() / 32; cell < n; cell += workers() / 32) {
    i64 total = 0, sums[4] = {};
    for (i64 row = edges[cell] + lane_id(); row < edges[cell + 1]; row += 32) {
      const u32 key = colors.key(row);
      const i64 cover = colors.counts[row] * level_of(key, 3);
      total += colors.counts[row];
      UNROLL for (int c = 0; c < 4; c++) sums[c] += cover * (c < 3 ? level_of(key, c) : 1);
    }
    total = lane_sum(total);
    UNROLL for (int c = 0; c < 4; c++) sums[c] = lane_sum(sums[c]);
    if (lane_id() == 0) {
      UNROLL for (int c = 0; c < 4; c++)
        means[4 * cell + c] = 256 * sums[c] / (c < 3 ? greater(sums[3], 1ll) : total);
      totals[cell] = total;
    }
  }
}

KERNEL(THREADS) fill_cube(Histogram colors, i64 n, Numbers values, Numbers cube) {
  for (i64 i = worker(); i < n; i += workers())
    if (has_place(colors.key(i))) cube.set(place_of(colors.key(i)), values.get(i));
}

KERNEL(THREADS)
paint_pixels(Pixels pixels, Histogram colors, i64 n, Numbers values, Numbers cube, Numbers out) {
  for (i64 i = worker(); i < pixels.n; i += workers()) {
    const u32 key = key_at(pixels, i);
    out.set(i, has_place(key) ? cube.get(place_of(key))
                              : values.get(row_of(colors.codes, n, code_of(key))));
  }
}

// Adds to each entry's count, and to the error after them. The counts are whole, so exact.
KERNEL(THREADS)
palette_usage(Pixels pixels, const i64* counts, Numbers indices, const u8* palette, i64 k,
              double* usage) {
  double error = 0;
  for (i64 i = worker(); i - lane_id() < pixels.n; i += workers()) {
    const u32 entry = i < pixels.n ? indices.get(i) : 0;
    const u32 run = run_length(entry, i, pixels.n);
    if (i >= pixels.n) continue;
    const u32 key = key_at(pixels, i), shown = ((const u32*)palette)[entry];
    const i64 fade = 255 * (level_of(key, 3) - level_of(shown, 3));
    i64 squared = 0;
    UNROLL for (int c = 0; c < 3; c++) {
      const i64 on_black =
          level_of(key, c) * level_of(key, 3) - level_of(shown, c) * level_of(shown, 3);
      squared += on_black * on_black + (on_black - fade) * (on_black - fade);
    }
    error += (double)squared * (counts ? counts[i] : 1);
    if (counts || run) atomicAdd(usage + entry, (double)(counts ? counts[i] : run));
  }
  error = lane_sum(error);
  if (lane_id() == 0) atomicAdd(usage + k, error);
}
