// The tensor memory accelerator (TMA) copies a whole panel for one instruction of one thread.
//
// A tensor map, which the host encodes, holds the matrix's address, shape and strides. TMA does the
// swizzling, fills whatever lies beyond an edge with zeros, and counts the bytes on a barrier.
#pragma once

#include <cuda.h>

#include "mbarrier.cuh"

constexpr int STAGES = 4;

// Picks one lane of a whole warp. Unlike a test of the lane's index, this tells the compiler that
// one thread runs what follows, which then needs no loop around each copy.
__device__ inline bool is_elected() {
  unsigned elected;
  asm volatile("{ .reg .pred chosen; elect.sync _|chosen, 0xffffffff; selp.b32 %0, 1, 0, chosen; }"
               : "=r"(elected));
  return elected;
}

// With RECEIVERS > 1, the panel and its byte count reach the same addresses in that many blocks.
template <int RECEIVERS, int ROWS, int BLOCKS>
__device__ void start_load(Panel<ROWS>& to, const CUtensorMap& from, int row, int col,
                           Barrier<BLOCKS>& full) {
  if constexpr (RECEIVERS == 1)
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(&to)),
                 "l"(&from), "r"(col), "r"(row), "r"(shared_address(&full))
                 : "memory");
  else
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(&to)),
                 "l"(&from), "r"(col), "r"(row), "r"(shared_address(&full)),
                 "h"((unsigned short)((1 << RECEIVERS) - 1))
                 : "memory");
}

// The blocks of a cluster have the same tile of B, and each loads its share for all of them. Zeros
// from beyond an edge count as bytes, so a barrier always expects a whole stage.
template <int BLOCKS>
__device__ void start_loads(Stage& stage, Barrier<BLOCKS>& full, const CUtensorMap& a,
                            const CUtensorMap& b, Position tile, int step) {
  full.arrive_expecting(sizeof(Stage));
  start_load<1>(stage.a, a, tile.row, step * DEPTH, full);
#pragma unroll
  for (int i = 0; i < PANELS; i += BLOCKS) {
    const int panel = i + blockIdx.x % BLOCKS;
    start_load<BLOCKS>(stage.b[panel], b, step * DEPTH, tile.col + panel * WIDTH, full);
  }
}
