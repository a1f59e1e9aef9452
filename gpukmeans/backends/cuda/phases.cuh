// Many rounds of two dependent phases in one launch, with no need for all blocks to run at once.
//
// Blocks take numbered tasks from one counter. A task starts when all those of earlier phases are
// done. They were all taken by blocks that are running, so the wait always ends.
#include "base.cuh"

// In global memory, and all zero between launches.
struct Counters {
  int taken, done, finished_blocks;
  int own;  // for the kernel's use
};

[[maybe_unused]] constexpr int PHASES_SHARED = 16;  // bytes at the start of shared memory

// The whole block calls `run(round, is_second_phase, task)` until that returns false, which it must
// then do for all later tasks too.
template <class Run>
DEVICE void run_phases(Counters& counters, int first_tasks, int second_tasks, Run run) {
  int &ticket = ((int*)shared_memory())[0], &is_ready = ((int*)shared_memory())[1];
  for (bool goes_on = true; goes_on;) {
    if (threadIdx.x == 0) ticket = atomicAdd(&counters.taken, 1);
    __syncthreads();
    const int round = ticket / (first_tasks + second_tasks);
    const int at = ticket % (first_tasks + second_tasks);
    const bool is_second = at >= first_tasks;
    const int task = is_second ? at - first_tasks : at;
    for (;;) {
      if (threadIdx.x == 0) {
        is_ready = peek(&counters.done) >= ticket - task;
        if (is_ready)
          __threadfence();
        else
          __nanosleep(100);
      }
      __syncthreads();
      if (is_ready) break;
      __syncthreads();
    }
    goes_on = run(round, is_second, task);
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(&counters.done, 1);
    }
  }
  if (threadIdx.x) return;
  __threadfence();
  const bool is_last = atomicAdd(&counters.finished_blocks, 1) == gridDim.y - 1;
  __threadfence();
  if (is_last) counters = {};
}
