// One warp only starts loads, and two warpgroups only multiply. Each stage has a barrier that says
// it is full and one that says it is empty, so the loop never makes the whole block wait.
#include "roles.cuh"

template <class T>
__global__ void __launch_bounds__(THREADS, 1)
    warp_specialized(int m, int n, int k, const __grid_constant__ CUtensorMap a,
                     const __grid_constant__ CUtensorMap b, T* c, int ldc) {
  auto& queue = dynamic_shared<Queue<1>>();
  const Position tile = tile_origin({TILE_M, TILE_N}, n);
  const int warp = warp_index();
  if (threadIdx.x == 0) queue.ring.init(MULTIPLYING_WARPS);
  __syncthreads();  // the barriers are ready

  unsigned turn = 0;
  if (warp >= PRODUCER) {
    give_up_registers();
    if (warp == PRODUCER && is_elected()) queue.produce(turn, a, b, tile, k);
  } else {
    take_registers();
    WarpgroupTile<T> own(warp);
    consume(queue, turn, own, k);
    own.write({c, m, n, ldc}, tile);
  }
}
