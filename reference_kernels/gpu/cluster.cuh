// Persistent clusters: each stays on its multiprocessors, and takes one piece of C after another.
//
// A cluster's blocks have tiles one above the other, so they need the same tile of B.
#pragma once

#include "queue.cuh"

constexpr int CLUSTER = 2;
constexpr int BAND = 8;  // rows of pieces

__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive.release;\n"
               "barrier.cluster.wait.acquire;" ::: "memory");
}

// Pieces are numbered down the columns of a band, so that those which are computed together share
// much of A and B in the L2 cache. A block whose tile lies below C still loads its share of B.
template <class Work>
__device__ void for_each_tile(int m, int n, Work work) {
  const int rows = (m - 1) / (CLUSTER * TILE_M) + 1, cols = (n - 1) / TILE_N + 1;
  for (int piece = blockIdx.x / CLUSTER; piece < rows * cols; piece += gridDim.x / CLUSTER) {
    const int top = piece / (BAND * cols) * BAND, within = piece % (BAND * cols);
    const int height = min(BAND, rows - top);
    const int row = (top + within % height) * CLUSTER + blockIdx.x % CLUSTER;
    work(Position{row * TILE_M, within / height * TILE_N});
  }
}

// The producer runs ahead into the next tile while the last is still being stored.
__device__ inline void produce_all(Queue<CLUSTER>& queue, const CUtensorMap& a,
                                   const CUtensorMap& b, int m, int n, int k) {
  unsigned turn = 0;
  for_each_tile(m, n, [&](Position tile) { queue.produce(turn, a, b, tile, k); });
  // A block must not exit while another may still arrive at its barriers.
  queue.ring.drain(turn);
}
