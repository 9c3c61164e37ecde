// A warp's rows of C leave through shared memory, from where TMA stores them asynchronously. It
// drops whatever lies beyond an edge, but only in whole runs, so N must be a multiple of 8.
#pragma once

#include <cuda.h>

#include "panels.cuh"

// Each warp has its own. It fills one panel while TMA reads the other. Only the thread that has
// started a store can wait for it, so lane 0 does both.
template <int ROWS>
struct Outbox {
  Panel<ROWS> panels[2];

  // `fill(panel, left)` writes the warp's sums from column `left` of the tile onwards.
  template <class Fill>
  __device__ void send(const CUtensorMap& c, Position corner, Fill fill) {
#pragma unroll
    for (int i = 0; i < PANELS; ++i) {
      if (lane() == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
      __syncwarp();  // TMA has finished reading this panel
      fill(panels[i % 2], i * WIDTH);
      fence_async_proxy();
      __syncwarp();  // the panel is whole
      if (lane() == 0)
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                     "cp.async.bulk.commit_group;" ::"l"(&c),
                     "r"(corner.col + i * WIDTH), "r"(corner.row),
                     "r"(shared_address(panels + i % 2))
                     : "memory");
    }
  }

  // A block must not exit while TMA is still reading its shared memory.
  __device__ void flush() {
    if (lane() == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  }
};
