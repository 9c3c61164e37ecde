// Implements a block's sixteen named barriers.
#pragma once

#include "collectives.h"
#include "ordering.h"

namespace emulator {

// Returns the number of the barrier that the operands name, after counting this arrival there.
inline unsigned arrive_at(const Warp& warp, const Registers& lanes, Operands at) {
  Block& block = *warp.block;
  const unsigned lane = __builtin_ctz(lanes.mask), id = lanes.row(at[0])[lane] % BARRIERS;
  if (!(block.barriers_in_use >> id & 1)) block.barriers[id].first = event_of(warp, warp.mask);
  block.barriers_in_use |= 1u << id;
  block.barriers[id].expected = lanes.row(at[1])[lane];
  return id;
}

// The operands are the barrier, its thread count, a vote, and whether it is `.aligned`. If it is,
// a warp's lanes must all wait at the same source line. Different warps may wait at different
// lines, because hardware allows that and warp-specialised kernels rely on it.
inline void wait_at_barrier(Warp& warp, Operands at) {
  const unsigned id = arrive_at(warp, warp, at);
  Barrier& barrier = warp.block->barriers[id];
  if (at[3] && warp.blocked_at[id] && warp.arrival.site != warp.site)
    fail(FaultCode::divergent_barrier, event_of(warp, warp.mask), 0, 0, warp.arrival);
  warp.arrival = event_of(warp, warp.mask);
  barrier.votes += __builtin_popcount(warp.lanes_where(at[2]) & warp.mask);
  barrier.voters += __builtin_popcount(warp.mask);
  warp.blocked |= warp.mask;
  warp.blocked_at[id] |= warp.mask;
  warp.send(warp.mask, warp.next);
}

inline void pass_barrier(Warp& warp, const Registers& lanes, Operands at) {
  Barrier& barrier = warp.block->barriers[arrive_at(warp, lanes, at)];
  barrier.passed += WARP_SIZE;
  barrier.released.merge(warp.block->clock.release(warp.index, FULL_WARP));
}

// As on hardware, a barrier counts whole warps, and none waits for a thread that has returned.
inline bool open_barrier(Block& block, unsigned id) {
  if (!(block.barriers_in_use >> id & 1)) return false;
  Barrier& barrier = block.barriers[id];
  const auto waits = [&](const Warp& warp) {
    return warp.live && warp.blocked_at[id] == warp.live;
  };
  const unsigned waiting = std::ranges::count_if(block.warps, waits);
  const bool is_full = barrier.expected && waiting * WARP_SIZE + barrier.passed >= barrier.expected;
  const bool lacks_only_exited = waiting == std::ranges::count_if(block.warps, &Warp::live) &&
                                 barrier.expected <= block.warps.size() * WARP_SIZE;
  if (!is_full && !lacks_only_exited) return false;

  const bool is_everyone = !barrier.expected || waiting == block.warps.size();
  if (is_everyone) block.clock.sync_block(), block.shared.after_barrier();
  for (const Warp& warp : block.warps)
    if (!is_everyone && waits(warp))
      barrier.released.merge(block.clock.release(warp.index, FULL_WARP));
  for (Warp& warp : block.warps) {
    if (!waits(warp)) continue;
    if (!is_everyone) block.clock.acquire(warp.index, FULL_WARP, barrier.released);
    warp.blocked = warp.blocked_at[id] = 0;
    warp.votes = barrier.votes, warp.voters = barrier.voters;
  }
  barrier = {.expected = barrier.expected, .first = barrier.first};
  if (std::ranges::none_of(block.warps, [&](const Warp& warp) { return warp.blocked_at[id]; }))
    block.barriers_in_use &= ~(1u << id);
  block.traffic.barriers += waiting != 0;
  return true;
}

inline void define_barriers() {
  define("barrier", "", wait_at_barrier);
  define("barrier.arrive", "", meet<0, 3, pass_barrier>);
  define("barrier.votes", "", [](Warp& warp, Operands at) {
    warp.assign(at[0], [&](unsigned) { return warp.votes; });
    warp.assign(at[1], [&](unsigned) { return warp.voters; });
  });
}

}  // namespace emulator
