// Implements a block's sixteen named barriers, and the mbarriers in its shared memory.
#pragma once

#include "transfers.h"

namespace emulator {

inline std::vector<Warp> warps;

struct Barrier {
  uint32_t expected;  // threads, or 0 for all that have not exited
  uint32_t passed;    // threads that arrived and did not wait
  uint32_t votes, voters;
  bool is_in_use;
  Event first;
  VectorClock released;
};

inline Barrier barriers[BARRIERS];

inline Barrier& arrive_at(int32_t* at, unsigned& id) {
  const unsigned lane = __builtin_ctz(now.mask);
  run_as(lane);
  id = row(at[0])[lane] % BARRIERS;
  Barrier& barrier = barriers[id];
  if (!barrier.is_in_use) barrier.first = event_at(now.site);
  barrier.is_in_use = true;
  barrier.expected = row(at[1])[lane];
  return barrier;
}

// The operands are the barrier, its thread count, a vote, and whether it is `.aligned`. If it is,
// a warp's lanes must all wait at the same source line. Different warps may wait at different
// lines, because hardware allows that and warp-specialised kernels rely on it.
inline void wait_at_barrier(int32_t* at) {
  unsigned id;
  Barrier& barrier = arrive_at(at, id);
  Event& own = now.warp->arrival;
  if (at[3] && now.warp->blocked_at[id] && own.site != now.site)
    fail(FaultCode::divergent_barrier, event_at(now.site), 0, 0, own);
  own = event_at(now.site);
  barrier.votes += __builtin_popcount(lanes_where(at[2]) & now.mask);
  barrier.voters += __builtin_popcount(now.mask);
  now.warp->blocked |= now.mask;
  now.warp->blocked_at[id] |= now.mask;
  send(now.mask, now.next);
}

inline void pass_barrier(int32_t* at) {
  if (!have_converged(FULL_WARP)) return;
  unsigned id;
  Barrier& barrier = arrive_at(at, id);
  barrier.passed += WARP_SIZE;
  clock.release(now.warp->index, barrier.released);
}

// As on hardware, a barrier counts whole warps, and none waits for a thread that has returned.
inline bool open_barrier(unsigned id) {
  Barrier& barrier = barriers[id];
  if (!barrier.is_in_use) return false;
  const auto waits = [&](const Warp& warp) { return warp.live && warp.blocked_at[id] == warp.live; };
  const auto lives = [](const Warp& warp) { return warp.live != 0; };
  const unsigned waiting = std::count_if(warps.begin(), warps.end(), waits);
  const bool is_everyone = waiting == std::count_if(warps.begin(), warps.end(), lives);
  const bool is_full = barrier.expected && waiting * WARP_SIZE + barrier.passed >= barrier.expected;
  if (!is_everyone && !is_full) return false;

  if (is_everyone) clock.sync_block(), shared_memory.after_barrier();
  for (const Warp& warp : warps)
    if (!is_everyone && waits(warp)) clock.release(warp.index, barrier.released);
  for (Warp& warp : warps) {
    if (!waits(warp)) continue;
    if (!is_everyone) clock.acquire(warp.index, barrier.released);
    warp.blocked = warp.blocked_at[id] = 0;
    warp.votes = barrier.votes, warp.voters = barrier.voters;
  }
  barrier = {};
  launch->traffic.barriers += waiting != 0;
  return true;
}

struct MemoryBarrier {
  int32_t expected, pending;
  uint32_t phase;
  VectorClock released, completed;
};

inline std::unordered_map<uint64_t, MemoryBarrier> memory_barriers;

// Visits each lane's mbarrier, which must lie in shared memory and have been initialised.
template <class Visit>
void each_memory_barrier(int32_t* address, Visit visit) {
  const Lanes lanes(address);
  EACH_LANE_OF(lane, lanes.mask) {
    check_access(lane, Action::atomic_read, lanes.addresses[lane], 8, 8);
    const auto found = memory_barriers.find(lanes.addresses[lane]);
    if (found == memory_barriers.end()) fail(FaultCode::barrier_deadlock, event_at(now.site));
    visit(lane, found->first, found->second);
  }
}

inline void count_down(uint64_t address, MemoryBarrier& barrier, int32_t arrivals) {
  clock.release(now.warp->index, barrier.released);
  if ((barrier.pending -= arrivals) > 0) return;
  ++barrier.phase, barrier.pending = barrier.expected, barrier.completed = barrier.released;
  for (unsigned thread = 0; thread < warps.size() * WARP_SIZE; ++thread)
    complete_copies(thread, [&](const Copy& copy) {
      return copy.barrier == address ? copy.attached_at : 0;
    });
}

inline void define_barriers() {
  define("barrier", "", wait_at_barrier);
  define("barrier.arrive", "", pass_barrier);
  define("barrier.votes", "", [](int32_t* at) {
    assign(at[0], [](unsigned) { return now.warp->votes; });
    assign(at[1], [](unsigned) { return now.warp->voters; });
  });

  define("mbarrier.init", "", [](int32_t* at) {
    const Lanes lanes(at);
    const uint64_t opaque[WARP_SIZE] = {};
    write<8>(lanes, reinterpret_cast<const char*>(opaque));
    EACH_LANE_OF(lane, lanes.mask) {
      const int32_t count = row(at[ADDRESS])[lane];
      memory_barriers[lanes.addresses[lane]] = {count, count};
    }
  });
  // Operands: the phase, the address, the number of arrivals, and whether they drop out.
  define("mbarrier.arrive", "", [](int32_t* at) {
    uint64_t phases[WARP_SIZE] = {};
    each_memory_barrier(at + 1, [&](unsigned lane, uint64_t address, MemoryBarrier& barrier) {
      const int32_t arrivals = row(at[1 + ADDRESS])[lane];
      phases[lane] = barrier.phase;
      barrier.expected -= at[2 + ADDRESS] * arrivals;
      count_down(address, barrier, arrivals);
    });
    assign(at[0], [&](unsigned lane) { return phases[lane]; });
  });
  // Operands: whether the phase with this parity is over, the address, and that parity.
  define("mbarrier.test", "", [](int32_t* at) {
    unsigned over = 0;
    each_memory_barrier(at + 1, [&](unsigned lane, uint64_t, MemoryBarrier& barrier) {
      if (((barrier.phase ^ row(at[1 + ADDRESS])[lane]) & 1) == 0) return;
      over |= 1u << lane;
      clock.acquire(now.warp->index, barrier.completed);
    });
    assign(at[0], [&](unsigned lane) { return over >> lane & 1; });
    if (over != now.mask) yield_lanes();
  });
  // Operands: the address, and the arrivals that the end of the thread's copies counts for.
  define("mbarrier.copies", "", [](int32_t* at) {
    each_memory_barrier(at, [&](unsigned, uint64_t address, MemoryBarrier& barrier) {
      for (Copy& copy : in_flight[running].copies)
        if (!copy.barrier) copy.barrier = address, copy.attached_at = clock.now();
      count_down(address, barrier, at[ADDRESS]);
    });
  });
}

}  // namespace emulator
