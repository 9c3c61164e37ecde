// The persistent kernel on Blackwell, whose tensor cores keep the sums in a memory of their own.
//
// One thread starts every product, and no thread holds sums while they grow. Tensor memory has room
// for two tiles, so four warps store one tile while the tensor cores work on the next.
#include "cluster.cuh"
#include "tensor_memory.cuh"
#include "tma_store.cuh"

constexpr int STORING_WARPS = TILE_M / 32, PRODUCER = STORING_WARPS, MULTIPLIER = PRODUCER + 1;
constexpr int ACCUMULATORS = COLUMNS / TILE_N;

struct Shared {
  Outbox<32> outboxes[STORING_WARPS];
  Queue<CLUSTER> queue;
  Ring<ACCUMULATORS> accumulators;
  unsigned tensor_memory;

  __device__ unsigned sums(unsigned turn) { return tensor_memory + turn % ACCUMULATORS * TILE_N; }
};

template <class T>
__device__ void multiply_all(Shared& shared, int m, int n, int k) {
  unsigned turn = 0, tiles = 0;
  for_each_tile(m, n, [&](Position) {
    const unsigned sums = shared.sums(tiles);
    shared.accumulators.wait_until_empty(tiles);
    for (int step = 0; step < steps_along(k); ++step, ++turn) {
      const Stage& stage = shared.queue.wait_for(turn);
      fence_after_sync();
      start_product<T>(sums, stage, step == 0);
      arrive_when_finished(shared.queue.ring.empty(turn));
    }
    arrive_when_finished(shared.accumulators.full(tiles++));
  });
}

template <class T>
__device__ void store_all(Shared& shared, const CUtensorMap& c, int m, int n, int warp) {
  auto& outbox = shared.outboxes[warp];
  unsigned tiles = 0;
  for_each_tile(m, n, [&](Position tile) {
    const unsigned rows = shared.sums(tiles) + (32 * warp << 16);
    shared.accumulators.wait_until_full(tiles);
    fence_after_sync();
    outbox.send(c, {tile.row + 32 * warp, tile.col}, [&](auto& panel, int left) {
      float sums[WIDTH];
      load_sums(sums, rows + left);
#pragma unroll
      for (int col = 0; col < WIDTH; col += RUN)
        panel.at(lane(), col) = {packed<T>(sums + col), packed<T>(sums + col + 2),
                                 packed<T>(sums + col + 4), packed<T>(sums + col + 6)};
    });
    fence_before_sync();
    shared.accumulators.empty(tiles++).arrive();
  });
  outbox.flush();
}

template <class T>
__global__ void __launch_bounds__(32 * (MULTIPLIER + 1), 1)
    tcgen05(int m, int n, int k, const __grid_constant__ CUtensorMap a,
            const __grid_constant__ CUtensorMap b, const __grid_constant__ CUtensorMap c) {
  Shared& shared = dynamic_shared<Shared>();
  const int warp = warp_index();
  if (threadIdx.x == 0) {
    shared.queue.ring.init(CLUSTER);
    shared.accumulators.init(32 * STORING_WARPS);
  }
  if (warp == MULTIPLIER) allocate_tensor_memory(shared.tensor_memory);
  fence_before_sync();
  sync_cluster();  // both blocks have started, and their barriers and tensor memory are ready
  fence_after_sync();

  if (warp < STORING_WARPS)
    store_all<T>(shared, c, m, n, warp);
  else if (warp == PRODUCER && is_elected())
    produce_all(shared.queue, a, b, m, n, k);
  else if (warp == MULTIPLIER && is_elected())
    multiply_all<T>(shared, m, n, k);

  __syncthreads();  // the last sums have been read
  fence_after_sync();
  if (warp == MULTIPLIER) free_tensor_memory(shared.tensor_memory);
}
