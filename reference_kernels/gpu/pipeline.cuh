// cp.async moves tiles from global memory to shared without passing through registers, so that
// two stages can be on their way while a third is multiplied.
#pragma once

#include "fragments.cuh"
#include "swizzle.cuh"

constexpr int STAGES = 3;

// A run that hangs over an edge, or is not aligned, is stored at once. The same barrier covers it.
template <class Tile>
__device__ void start_copy(Tile& to, const Matrix<const bf16>& from, int top, int left) {
#pragma unroll
  for (int i = 0; i < Tile::ROUNDS; ++i) {
    const Position own = Tile::share(i);
    if (from.has_vector(top + own.row, left + own.col))
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to.address(own)),
                   "l"(from.at(top + own.row, left + own.col))
                   : "memory");
    else
      to.at(own) = load_run(from, top + own.row, left + own.col);
  }
}

// The part of a tile's sums that lies between two depths.
__device__ inline WarpTile pipelined_sums(const Matrix<const bf16>& A, const Matrix<const bf16>& B,
                                          Position tile, int first, int end) {
  __shared__ Stage<Swizzled> stages[STAGES];
  const int steps = (end - first + DEPTH - 1) / DEPTH;
  const auto fetch = [&](int step) {
    if (step < steps) {
      start_copy(stages[step % STAGES].a, A, tile.row, first + step * DEPTH);
      start_copy(stages[step % STAGES].b, B, first + step * DEPTH, tile.col);
    }
    asm volatile("cp.async.commit_group;");  // even an empty one, so that the count below holds
  };

  WarpTile own;
  const bool has_work = tile.row + own.corner().row < A.rows && tile.col + own.corner().col < B.cols;
#pragma unroll
  for (int step = 0; step < STAGES - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();  // this stage is whole, and everyone has finished with the one before
    fetch(step + STAGES - 1);
    if (has_work) own.accumulate(stages[step % STAGES]);
  }
  return own;
}
