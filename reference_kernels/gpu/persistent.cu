// The warp-specialised kernel, with one block on each multiprocessor for the whole product.
//
// A tile's stores then overlap the next tile's loads. Blocks work in clusters of two, which
// multicast B to each other, so a third less is read from the L2 cache.
#include "cluster.cuh"
#include "roles.cuh"
#include "tma_store.cuh"

struct Shared {
  Outbox<WARP_ROWS> outboxes[MULTIPLYING_WARPS];
  Queue<CLUSTER> queue;
};

// stmatrix is the reverse of ldmatrix: each lane gives the address of one row of an 8×8 square.
template <class T>
__device__ void store_fragments(Panel<WARP_ROWS>& panel, const float* sums) {
#pragma unroll
  for (int col = 0; col < WIDTH; col += 16, sums += 8)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(&panel.at(lane() % 16, col + lane() / 16 * RUN))),
                 "r"(packed<T>(sums)), "r"(packed<T>(sums + 2)), "r"(packed<T>(sums + 4)),
                 "r"(packed<T>(sums + 6))
                 : "memory");
}

template <class T>
__global__ void __launch_bounds__(THREADS, 1)
    persistent(int m, int n, int k, const __grid_constant__ CUtensorMap a,
               const __grid_constant__ CUtensorMap b, const __grid_constant__ CUtensorMap c) {
  Shared& shared = dynamic_shared<Shared>();
  const int warp = warp_index();
  if (threadIdx.x == 0) shared.queue.ring.init(CLUSTER * MULTIPLYING_WARPS);
  sync_cluster();  // both blocks have started, and their barriers are ready

  if (warp >= PRODUCER) {
    give_up_registers();
    if (warp == PRODUCER && is_elected()) produce_all(shared.queue, a, b, m, n, k);
  } else {
    take_registers();
    auto& outbox = shared.outboxes[warp];
    unsigned turn = 0;
    for_each_tile(m, n, [&](Position tile) {
      WarpgroupTile<T> own(warp);
      consume(shared.queue, turn, own, k);
      outbox.send(c, {tile.row + warp * WARP_ROWS, tile.col}, [&](auto& panel, int left) {
        store_fragments<T>(panel, own.sums + left / 2);
      });
    });
    outbox.flush();
  }
}
