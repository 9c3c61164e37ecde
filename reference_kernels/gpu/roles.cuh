// The roles in a warp-specialised block on Hopper: one warpgroup produces, and two consume.
#pragma once

#include "queue.cuh"
#include "warpgroup.cuh"

constexpr int PRODUCER = MULTIPLYING_WARPS;  // the first warp of the last warpgroup
constexpr int THREADS = 32 * MULTIPLYING_WARPS + WARPGROUP;

// Each thread starts with 168 registers. The producer's warpgroup hands most of its own to the
// consumers, whose sums alone take 128.
__device__ inline void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
__device__ inline void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }

// Adds up one tile's product, for k > 0. A stage is released one turn late, when the instructions
// that read it are known to have finished.
template <class T, int BLOCKS>
__device__ void consume(Queue<BLOCKS>& queue, unsigned& turn, WarpgroupTile<T>& own, int k) {
  for (int step = 0; step < steps_along(k); ++step, ++turn) {
    own.start(queue.wait_for(turn));
    own.wait_for_previous();
    if (step > 0) queue.release(turn - 1);
  }
  own.wait_for_all();
  queue.release(turn - 1);
}
