// Between a kernel's translation unit, which sanitizers instrument, and scheduler.cpp, which they
// do not.
#pragma once

namespace emu {

struct Dim {
  unsigned x, y, z;
};
struct Place {
  Dim thread, block, block_size, grid;
  unsigned char* shared;
};
extern Place here;

// What each lane brought to a warp collective.
struct Slot {
  unsigned words[10];
};
enum Collective { SHUFFLE, BALLOT, SYNC_WARP, LOAD_MATRICES, MULTIPLY_ADD };

// Waits for the whole warp. As on a GPU, this does not order memory, except for SYNC_WARP.
const Slot* exchange(Collective what, const Slot& own);
void sync_block();
void fence();
void fail(const char* why);

// This thread's cp.async copies that have not landed yet.
struct Copy {
  void* to;
  const void* from;
  int group;
};
void start_copy(void* to, const void* from);
void close_copy_group();
bool next_due_copy(int pending_groups, Copy& copy);

template <class To, class From>
inline To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

inline float from_half(unsigned short bits) {
  const unsigned sign = (bits & 0x8000u) << 16, rest = bits & 0x7fffu;
  if (rest >= 0x7c00) return bits_as<float>(sign | 0x7f800000u | rest << 13);
  if (rest >= 0x400) return bits_as<float>(sign | ((rest << 13) + (112u << 23)));
  return bits_as<float>(sign | bits_as<unsigned>(rest * 0x1p-24f));
}

}  // namespace emu
