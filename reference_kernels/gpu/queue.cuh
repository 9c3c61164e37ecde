// A queue of stages between a producer, which starts TMA's loads, and the warps that multiply.
#pragma once

#include "tma_load.cuh"

template <int BLOCKS>
struct Queue {
  Stage stages[STAGES];
  Ring<STAGES, BLOCKS> ring;

  // One thread loads a tile's operands. `turn` runs on from one tile to the next.
  __device__ void produce(unsigned& turn, const CUtensorMap& a, const CUtensorMap& b,
                          Position tile, int k) {
    for (int step = 0; step < steps_along(k); ++step, ++turn) {
      ring.wait_until_empty(turn);
      start_loads(stages[turn % STAGES], ring.full(turn), a, b, tile, step);
    }
  }

  __device__ const Stage& wait_for(unsigned turn) {
    ring.wait_until_full(turn);
    return stages[turn % STAGES];
  }

  // A warp tells every producer that writes to this stage that it has finished reading.
  __device__ void release(unsigned turn) {
    if constexpr (BLOCKS > 1) {
      if (lane() < BLOCKS) ring.empty(turn).arrive_in(lane());
    } else {
      if (lane() == 0) ring.empty(turn).arrive();
    }
  }
};
