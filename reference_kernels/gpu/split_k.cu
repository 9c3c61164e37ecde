// With few tiles and a long K, most of a GPU would be idle, so several blocks share each tile.
//
// Each leaves its sums in a workspace and takes a ticket. Whichever comes last adds them up, in
// the order of K and not of arrival, so the result is the same in every run.
#include "pipeline.cuh"

constexpr int SUMS = DOWN * ACROSS * 4;  // that one thread holds

__global__ void __launch_bounds__(THREADS, 1)
    split_k(int m, int n, int k, float alpha, const bf16* a, int lda, const bf16* b, int ldb,
            float beta, float* c, int ldc, float* partial, int* tickets) {
  const int splits = gridDim.y, length = (k + splits * DEPTH - 1) / (splits * DEPTH) * DEPTH;
  const int first = min(k, int(blockIdx.y) * length);
  const Position tile = tile_origin(TILE, n);
  WarpTile own = pipelined_sums({a, m, k, lda}, {b, k, n, ldb}, tile, first, first + min(length, k - first));
  if (splits > 1) {
    float* const sums = &own.sums[0][0][0];
    float* const of_tile = partial + (long long)blockIdx.x * splits * SUMS * THREADS + threadIdx.x;
#pragma unroll
    for (int i = 0; i < SUMS; ++i) of_tile[(blockIdx.y * SUMS + i) * THREADS] = sums[i];
    __threadfence();  // other blocks see these sums before they see the ticket
    __syncthreads();  // and every thread's are there
    const bool is_last = threadIdx.x == 0 && atomicAdd(tickets + blockIdx.x, 1) == splits - 1;
    if (!__syncthreads_or(is_last)) return;
    __threadfence();

    own = {};
    for (int split = 0; split < splits; ++split)
#pragma unroll
      for (int i = 0; i < SUMS; ++i) sums[i] += __ldcg(of_tile + (split * SUMS + i) * THREADS);
  }
  own.write({c, m, n, ldc}, tile, alpha, beta);
}
