// The swizzled kernel, fed by a pipeline of asynchronous copies. The loop is in pipeline.cuh.
#include "pipeline.cuh"

__global__ void __launch_bounds__(THREADS, 1)
    pipelined(int m, int n, int k, float alpha, const bf16* a, int lda, const bf16* b, int ldb,
        float beta, float* c, int ldc) {
  const Position tile = tile_origin(TILE, n);
  pipelined_sums({a, m, k, lda}, {b, k, n, ldb}, tile, 0, k).write({c, m, n, ldc}, tile, alpha, beta);
}
