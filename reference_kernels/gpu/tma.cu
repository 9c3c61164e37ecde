// The wgmma kernel, with its stages filled by TMA. One thread keeps three stages on their way, and
// no thread computes an address or checks an edge of A or B. The copies are in tma_load.cuh.
#include "tma_load.cuh"
#include "warpgroup.cuh"

struct Shared {
  Stage stages[STAGES];
  Barrier<> full[STAGES];
};

template <class T>
__global__ void __launch_bounds__(32 * MULTIPLYING_WARPS, 1)
    tma(int m, int n, int k, const __grid_constant__ CUtensorMap a,
        const __grid_constant__ CUtensorMap b, T* c, int ldc) {
  Shared& shared = dynamic_shared<Shared>();
  const Position tile = tile_origin({TILE_M, TILE_N}, n);
  const int warp = warp_index(), steps = steps_along(k);
  const auto fetch = [&](int step) {
    if (step < steps && warp == 0 && is_elected())
      start_loads(shared.stages[step % STAGES], shared.full[step % STAGES], a, b, tile, step);
  };

  if (threadIdx.x < STAGES) shared.full[threadIdx.x].init(1);
  __syncthreads();  // the barriers are ready
  for (int step = 0; step < STAGES - 1; ++step) fetch(step);

  WarpgroupTile<T> own(warp);
  for (int step = 0; step < steps; ++step) {
    shared.full[step % STAGES].wait(step / STAGES);
    own.start(shared.stages[step % STAGES]);
    own.wait_for_previous();
    __syncthreads();  // both warpgroups have finished with the stage before
    fetch(step + STAGES - 1);
  }
  own.wait_for_all();
  own.write({c, m, n, ldc}, tile);
}
