// Hopper's tensor cores read both operands from shared memory, so no fragment of A or B passes
// through registers. They also run asynchronously: the same threads load the next stage meanwhile.
#include "warpgroup.cuh"

constexpr int THREADS = 32 * MULTIPLYING_WARPS;

// All of a thread's loads are issued before its first store, so that their latencies overlap.
template <class T>
__device__ void fill(Stage& stage, const Matrix<const T>& A, const Matrix<const T>& B,
                     Position tile, int start) {
  constexpr int RUNS = WIDTH / RUN, ROWS = THREADS / RUNS;  // of a panel, in one round
  const int row = threadIdx.x / RUNS, col = threadIdx.x % RUNS * RUN;
  uint4 of_a[TILE_M / ROWS], of_b[PANELS][DEPTH / ROWS];
#pragma unroll
  for (int i = 0; i < TILE_M / ROWS; ++i)
    of_a[i] = load_run(A, tile.row + i * ROWS + row, start + col);
#pragma unroll
  for (int j = 0; j < PANELS; ++j)
#pragma unroll
    for (int i = 0; i < DEPTH / ROWS; ++i)
      of_b[j][i] = load_run(B, start + i * ROWS + row, tile.col + j * WIDTH + col);

#pragma unroll
  for (int i = 0; i < TILE_M / ROWS; ++i) stage.a.at(i * ROWS + row, col) = of_a[i];
#pragma unroll
  for (int j = 0; j < PANELS; ++j)
#pragma unroll
    for (int i = 0; i < DEPTH / ROWS; ++i) stage.b[j].at(i * ROWS + row, col) = of_b[j][i];
}

template <class T>
__global__ void __launch_bounds__(THREADS, 1)
    wgmma(int m, int n, int k, const T* a, int lda, const T* b, int ldb, T* c, int ldc) {
  auto& stages = dynamic_shared<Stage[2]>();
  const Position tile = tile_origin({TILE_M, TILE_N}, n);
  WarpgroupTile<T> own(warp_index());
  for (int step = 0; step < steps_along(k); ++step) {
    fill<T>(stages[step % 2], {a, m, k, lda}, {b, k, n, ldb}, tile, step * DEPTH);
    fence_async_proxy();
    own.wait_for_all();
    __syncthreads();  // this stage is whole, and both warpgroups have finished with the other
    own.start(stages[step % 2]);
  }
  own.wait_for_all();
  own.write({c, m, n, ldc}, tile);
}
