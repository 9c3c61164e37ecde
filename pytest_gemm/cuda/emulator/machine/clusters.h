// Implements the barrier of a cluster, cluster launch control, and what is due when a block exits.
#pragma once

#include "bulk_copies.h"

namespace emulator {

// As at __syncthreads, a thread that has exited counts as having arrived.
inline void open_cluster_barrier(Cluster& cluster) {
  for (const Block& block : cluster.blocks)
    for (const Warp& warp : block.warps)
      if (warp.live & ~warp.queues.in_cluster_barrier) return;
  for (Block& block : cluster.blocks)
    for (Warp& warp : block.warps) {
      const unsigned lanes = std::exchange(warp.queues.in_cluster_barrier, 0);
      warp.queues.past_cluster_barrier = lanes;
      if (~lanes) cluster.arrived.merge(block.clock.release(warp.index, ~lanes));
    }
  cluster.passed = cluster.arrived;
  cluster.blocks[0].idleness.end();
}

inline void wait_at_cluster_barrier(Warp& warp, Operands) {
  Cluster& cluster = warp.block->cluster;
  unsigned& past = warp.queues.past_cluster_barrier;
  if (warp.mask & ~past) open_cluster_barrier(cluster);
  if (warp.mask & ~past) return retry(warp, FaultCode::cluster_deadlock);
  past &= ~warp.mask;
  warp.block->clock.acquire(warp.index, warp.mask, cluster.passed);
}

// Operands: the address of the response, its mbarrier, and whether every block receives it. The
// response is the position of the cancelled cluster's first block, and then 1; or else all zeros.
inline void try_to_cancel_a_cluster(Warp& warp, Operands at) {
  Block& block = *warp.block;
  Cluster& cluster = block.cluster;
  const Lanes to(warp, at, warp.mask, 16, Action::bulk_write),
      barriers(warp, at + ADDRESS, warp.mask, 8, Action::unknown);
  EACH_LANE_OF(lane, warp.mask) {
    struct {
      Dim3 position;
      uint32_t is_cancelled;
    } response = {};
    if (cluster.next_turn < cluster.end_turn)
      response = {block.grid.block_position(cluster.next_turn++, 0), true};
    for (Block& owner : cluster.blocks) {
      if (!at[2 * ADDRESS] && &owner != &block) continue;
      const uint64_t shift = (uint64_t(owner.rank) - block.rank) * RANK_STEP;
      store_and_signal(warp, event_of(warp, 1u << lane, Action::bulk_write),
                       to.address(lane) + shift, barriers.address(lane) + shift, &response,
                       sizeof response);
    }
  }
}

inline void finish_block(Block& block) {
  block.has_exited = true;
  if (!block.grid.program.is_asynchronous) return;
  const std::vector<PendingStore> stores =
      complete_stores(block, [](const PendingStore&) { return true; });
  block.remarks[int(Remark::unfenced_copy)] = block.shared.asynchronous.unfenced_copy;
  if (block.tensor_memory && block.tensor_memory->allocated)
    fail(FaultCode::tensor_memory_leak, block.tensor_memory->last_allocation);
  // The block lives until its last thread exits, so any one of them may have waited for a use.
  block.clock.sync_block();
  for (const Trace& use : block.remote_uses)
    if (use.is_asynchronous() ? !block.clock.knows(use.completion, 0)
                              : !block.clock.is_ordered(use.event, 0))
      fail(FaultCode::block_exited, use.event, 0, 0, block.last_exit);
  // CUTLASS and DeepGEMM exit while a store still reads shared memory. A load would write to it.
  Event& remark = block.remarks[int(Remark::exit_during_a_copy)];
  for (const PendingStore& store : stores)
    if (!block.clock.knows(
            block.clock.completion(Queue::bulk_reads, store.event.thread, store.group), 0))
      keep_earliest(remark, store.event);
  for (const auto& [_, barrier] : block.memory_barriers) {
    const Trace& load = barrier.last_copy;
    if (!load.event.time || block.clock.knows(load.completion, 0)) continue;
    if (block.grid.blocks() > block.grid.launch.resident_blocks)
      fail(FaultCode::exit_during_a_copy, load.event, 0, 0, block.last_exit);
    keep_earliest(remark, load.event);
  }
}

inline void define_clusters() {
  define("cluster.arrive", "", [](Warp& warp, Operands) {
    warp.queues.in_cluster_barrier |= warp.mask;
    warp.block->cluster.arrived.merge(warp.block->clock.release(warp.index, warp.mask));
  });
  // Operands: the result, and a generic address in shared memory.
  define("is_own_shared", "", [](Warp& warp, Operands at) {
    const uint64_t* const addresses = warp.row<uint64_t>(at[1]);
    const Block& block = *warp.block;
    warp.assign(at[0], [&](unsigned lane) -> uint32_t {
      return !block.grid.program.is_asynchronous || rank_of(addresses[lane]) == block.rank;
    });
  });
  define("cluster.wait", "", wait_at_cluster_barrier);
  define("cluster.cancel", "", try_to_cancel_a_cluster);
}

}  // namespace emulator
