// Runs a grid on one host thread, with a fiber for each CUDA thread.
//
// Two blocks run at a time, taking random turns from barrier to barrier. Their warps run in a
// shuffled order, each as far ahead as it can, so a missing barrier shows in the results.
// ThreadSanitizer is told only the orderings that CUDA promises, so the two blocks can race.
#include "scheduler.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#define OPTIONAL extern "C" __attribute__((weak))
OPTIONAL void* __tsan_get_current_fiber();
OPTIONAL void* __tsan_create_fiber(unsigned);
OPTIONAL void __tsan_switch_to_fiber(void*, unsigned);
OPTIONAL void __tsan_acquire(void*);
OPTIONAL void __tsan_release(void*);

namespace emu {
Place here;

namespace {
constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = 64 << 10, MOST_COPIES = 64;
constexpr int AT_BARRIER = -1, FINISHED = -2;  // or the Collective that a fiber waits in

struct Fiber {
  void* registers[5];
  void* tsan;
  char* stack;
  bool started;
  int state;
  Fiber* next;  // to run when this one stops
  unsigned index, collectives;
  Copy copies[MOST_COPIES];
  int first_copy, last_copy, group;
};

// Addresses for ThreadSanitizer to order by. Pairs alternate: a thread that runs ahead to the next
// meeting must not be seen by one that is still leaving this one.
struct Team {
  Fiber fibers[MOST_THREADS];
  unsigned blocks_run, barriers;
  long block_end[2], barrier[2], warp[MOST_THREADS / 32][2];
};

Team teams[2], *team;
Fiber scheduler, *running;
Slot slots[2][32];
long launch_start, fences;
void (*kernel)(void**);
void** arguments;
const char* failure;
bool truncating;
unsigned random_state;

void acquire(void* token) {
  if (__tsan_acquire) __tsan_acquire(token);
}
void release(void* token) {
  if (__tsan_release) __tsan_release(token);
}

void work();

// swapcontext makes a system call each time, so ucontext only gives a fiber its first start.
[[noreturn]] __attribute__((noinline)) void resume(Fiber* fiber) {
  if (fiber->started) __builtin_longjmp(fiber->registers, 1);
  fiber->started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber->stack;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, work, 0);
  setcontext(&context);
  abort();
}

__attribute__((noinline)) void switch_to(Fiber* fiber) {
  if (__builtin_setjmp(running->registers)) return;
  running = fiber;
  here.thread.x = fiber->index;
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(fiber->tsan, /* no ordering */ 1);
  resume(fiber);
}

void stop(int state) {
  running->state = state;
  switch_to(running->next);
}

void work() {
  for (;;) {
    acquire(&launch_start);
    acquire(&team->block_end[~team->blocks_run & 1]);
    kernel(arguments);
    release(&team->block_end[team->blocks_run & 1]);
    stop(FINISHED);
  }
}

unsigned random_below(unsigned limit) {
  random_state = random_state * 1664525 + 1013904223;
  return (random_state >> 8) % limit;
}

// Sixteen sums and the 8 products that each takes at once. As measured on NVIDIA's tensor cores,
// but with no guard bit: terms are cut off at the last place of the largest, and so is the result.
void add_truncating(float (&sums)[16], const float (*a)[16], const float* b) {
  for (int row = 0; row < 16; row++) {
    unsigned top = bits_as<unsigned>(sums[row]) & 0x7f800000;
    for (int i = 0; i < 8; i++) {
      const unsigned exponent = bits_as<unsigned>(a[i][row] * b[i]) & 0x7f800000;
      top = exponent > top ? exponent : top;
    }
    top = top < 24u << 23 ? 24u << 23 : top;
    const float unit = bits_as<float>(top - (23u << 23)),
                per_unit = bits_as<float>((277u << 23) - top);
    int units = sums[row] * per_unit;
    for (int i = 0; i < 8; i++) units += int(a[i][row] * b[i] * per_unit);
    const float nearest = units;
    const float cut = bits_as<float>(bits_as<unsigned>(nearest) - (abs(int(nearest)) > abs(units)));
    sums[row] = top == 0x7f800000 ? __builtin_nanf("") : cut * unit;
  }
}

// mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32, with the fragments of the PTX manual.
void multiply_add(Slot* lanes) {
  unsigned any_b = 0;
  for (int lane = 0; lane < 32; lane++) any_b |= lanes[lane].words[4] | lanes[lane].words[5];
  if (!(any_b & 0x7fff7fff)) return;       // padding
  float a[16][16], b[8][16], sums[8][16];  // [k][row], [column][k], [column][row]
  for (int lane = 0; lane < 32; lane++) {
    const int group = lane / 4, pair = lane % 4 * 2;
    const unsigned* words = lanes[lane].words;
    for (int i = 0; i < 8; i++)
      a[pair + i % 2 + i / 4 * 8][group + i / 2 % 2 * 8] = from_half(words[i / 2] >> i % 2 * 16);
    for (int i = 0; i < 4; i++) {
      b[group][pair + i % 2 + i / 2 * 8] = from_half(words[4 + i / 2] >> i % 2 * 16);
      sums[pair + i % 2][group + i / 2 * 8] = bits_as<float>(words[6 + i]);
    }
  }
  for (int column = 0; column < 8; column++) {
    for (int k = 0; k < 16 && truncating; k += 8)
      add_truncating(sums[column], a + k, b[column] + k);
    for (int k = 0; k < 16 && !truncating; k++)
      for (int row = 0; row < 16; row++) sums[column][row] += a[k][row] * b[column][k];
  }
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++)
      lanes[lane].words[6 + i] =
          bits_as<unsigned>(sums[lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8]);
}

// Runs a warp to its next barrier or its end, and returns which.
int run_warp(Fiber* lanes) {
  const unsigned order = random_below(32);
  for (unsigned i = 0; i < 32; i++)
    lanes[i ^ order].next = i < 31 ? &lanes[(i + 1) ^ order] : &scheduler;
  for (;;) {
    switch_to(&lanes[order]);
    const int state = lanes[0].state;
    for (int lane = 1; lane < 32; lane++)
      if (lanes[lane].state != state)
        fail("the lanes of a warp disagree on a barrier or collective");
    if (state < 0 || failure) return state;
    Slot* brought = slots[lanes[0].collectives & 1];
    if (state == MULTIPLY_ADD) multiply_add(brought);
    if (state == BALLOT) {
      brought[0].words[1] = 0;
      for (int lane = 0; lane < 32; lane++) brought[0].words[1] |= brought[lane].words[0] << lane;
    }
  }
}

void start_block(unsigned threads) {
  for (unsigned t = 0; t < threads; t++) {
    Fiber& fiber = team->fibers[t];
    if (!fiber.stack) {
      void* memory =
          mmap(0, STACK_BYTES + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      // Staggered, or the tops of all stacks would compete for the same cache sets.
      fiber.stack = (char*)memory + t % 8 * 512;
    }
    if (!fiber.tsan && __tsan_create_fiber) fiber.tsan = __tsan_create_fiber(0);
    fiber.index = t;
    fiber.collectives = fiber.first_copy = fiber.last_copy = fiber.group = 0;
  }
}

// Runs a block to its next barrier, and returns false if it ended instead.
bool run_turn(unsigned warps) {
  const unsigned first = random_below(warps), step = random_below(2) ? 1 : warps - 1;
  unsigned finished = 0;
  for (unsigned i = 0; i < warps && !failure; i++)
    finished += run_warp(team->fibers + (first + i * step) % warps * 32) == FINISHED;
  if (finished && finished < warps) fail("only some warps of a block reach a barrier");
  team->barriers++;
  team->blocks_run += finished > 0;
  return !finished;
}

}  // namespace

void fail(const char* why) {
  if (!failure) failure = why;
}

const Slot* exchange(Collective what, const Slot& own) {
  const unsigned turn = ++running->collectives & 1;
  long* token = &team->warp[running->index / 32][turn];
  slots[turn][running->index % 32] = own;
  if (what == SYNC_WARP) release(token);
  stop(what);
  if (what == SYNC_WARP) acquire(token);
  return slots[turn];
}

void sync_block() {
  long* token = &team->barrier[team->barriers & 1];
  release(token);
  stop(AT_BARRIER);
  acquire(token);
}

void fence() {
  release(&fences);
  acquire(&fences);
}

void start_copy(void* to, const void* from) {
  if (running->last_copy - running->first_copy == MOST_COPIES)
    return fail("too many copies in flight");
  running->copies[running->last_copy++ % MOST_COPIES] = {to, from, running->group};
}

void close_copy_group() { running->group++; }

bool next_due_copy(int pending_groups, Copy& copy) {
  if (running->first_copy == running->last_copy) return false;
  copy = running->copies[running->first_copy % MOST_COPIES];
  if (copy.group >= running->group - pending_groups) return false;
  running->first_copy++;
  return true;
}

// Returns null, or why the launch failed.
extern "C" const char* launch(void (*body)(void**), void** args, unsigned runs, unsigned blocks,
                              unsigned threads, unsigned shared_bytes, unsigned seed,
                              bool truncate) {
  if (!runs || !blocks || blocks > 65535 || !threads || threads > MOST_THREADS || threads % 32)
    return "invalid launch configuration";
  kernel = body, arguments = args, failure = nullptr, truncating = truncate, random_state = seed;
  here = {{0, 0, 0}, {0, 0, 0}, {threads, 1, 1}, {runs, blocks, 1}, nullptr};
  scheduler.started = true;
  if (__tsan_get_current_fiber) scheduler.tsan = __tsan_get_current_fiber();
  running = &scheduler;
  // Of the exact size, for AddressSanitizer.
  void* shared[2];
  for (void*& memory : shared)
    if (posix_memalign(&memory, 128, shared_bytes)) return "out of memory";
  release(&launch_start);

  const unsigned total = runs * blocks, first = random_below(total);
  unsigned block[2];
  bool busy[2] = {};
  for (unsigned started = 0; (started < total || busy[0] || busy[1]) && !failure;) {
    const unsigned side = started < 2 && started < total ? started : random_below(2);
    if (!busy[side] && started == total) continue;
    team = &teams[side];
    here.shared = (unsigned char*)shared[side];
    if (!busy[side]) {
      block[side] = (first + started++) % total;
      // Shared memory starts as rubbish. Not memset, which ThreadSanitizer would see.
      for (unsigned at = 0; at + 4 <= shared_bytes; at += 4)
        *(volatile int*)(here.shared + at) = 0x7fc17fc1;
      start_block(threads);
    }
    here.block = {block[side] / blocks, block[side] % blocks, 0};
    busy[side] = run_turn(threads / 32);
  }

  for (Team& each : teams) {
    acquire(&each.block_end[0]);
    acquire(&each.block_end[1]);
    if (failure)
      for (Fiber& fiber : each.fibers) fiber.started = false;
  }
  for (void* memory : shared) free(memory);
  return failure;
}

}  // namespace emu
