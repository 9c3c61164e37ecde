// Keeps the happens-before order of a launch's accesses. races.h explains how it is used.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>

#include "records.h"

namespace emulator {

constexpr unsigned MAX_THREADS = 1024, MAX_WARPS = MAX_THREADS / WARP_SIZE;

inline uint3 blockIdx;    // the block that is running
inline uint16_t running;  // the thread whose access is being checked

// Entry w is a time: everything that warp w did before it happens before the clock's owner.
using VectorClock = std::array<uint32_t, MAX_WARPS>;

// The scope of the synchronisation that is missing between two accesses, from none to the widest.
enum class Distance { ordered, same_warp, same_block, other_block };

// Holds a logical time, which advances at every synchronisation, and what each one has ordered.
class Clock {
 public:
  uint32_t now() const { return now_; }

  void start_launch() { *this = {}; }

  void start_block() {
    block_started_ = block_synced_ = ++now_;
    acquired_blocks_.clear();
  }

  // A barrier of the whole block orders everything before it, so it needs only a single time.
  void sync_block() { block_synced_ = ++now_; }

  // Orders the earlier accesses of the lanes in `mask` before their later ones.
  void sync_lanes(unsigned warp, unsigned mask) {
    ++now_;
    if (mask == FULL_WARP) {
      warp_synced_[warp] = now_;
      return;
    }
    // Each lane has a vector clock over its warp. The lanes in the mask merge theirs.
    auto& clocks = lane_clocks_[warp];
    for (unsigned other = 0; other < WARP_SIZE; ++other) {
      uint32_t latest = mask >> other & 1 ? now_ : 0;
      for (unsigned lane = 0; lane < WARP_SIZE; ++lane)
        if (mask >> lane & 1) latest = std::max(latest, clocks[lane][other]);
      for (unsigned lane = 0; lane < WARP_SIZE; ++lane)
        if (mask >> lane & 1) clocks[lane][other] = latest;
    }
  }

  // A warp releases into a named barrier or an mbarrier when it arrives there, and acquires from
  // it when its wait ends.
  void release(unsigned warp, VectorClock& barrier) {
    merge(barrier, warp_clocks_[warp]);
    barrier[warp] = ++now_;
  }
  void acquire(unsigned warp, const VectorClock& barrier) { merge(warp_clocks_[warp], barrier); }

  void fence() { fenced_ = ++now_; }

  // An atomic or volatile write makes its address a flag, if the block has executed a fence. To
  // other blocks, the flag publishes the accesses before that fence which this warp is ordered after.
  void release_flag(unsigned warp, uint64_t address) {
    if (fenced_ < block_started_) return;
    Flag& flag = flags_[address];
    release(warp, flag.within_block);
    for (const auto& [start, acquired] : acquired_blocks_) merge(flag.blocks[start], acquired);
    VectorClock& own = flag.blocks[block_started_];
    for (unsigned other = 0; other < MAX_WARPS; ++other) {
      const uint32_t seen = other == warp ? now_ : std::max(block_synced_, warp_clocks_[warp][other]);
      own[other] = std::max(own[other], std::min(seen, fenced_));
    }
  }

  // An atomic or volatile read of a flag acquires what was published there.
  void acquire_flag(unsigned warp, uint64_t address) {
    const auto flag = flags_.find(address);
    if (flag == flags_.end()) return;
    acquire(warp, flag->second.within_block);
    for (const auto& [start, published] : flag->second.blocks)
      merge(acquired_blocks_[start], published);
  }

  bool is_since_barrier(const Event& event) const { return event.time >= block_synced_; }

  bool is_of_this_block(const Event& event) const { return event.time >= block_started_; }

  // Compares an earlier event with the running thread. Each block has its own shared memory, so
  // another block's access to a shared address is no conflict. Time 0 means that there is no event.
  Distance distance(const Event& event, bool shared) const {
    if (!is_since_barrier(event)) {
      const bool is_of_another_block = !shared && event.time != 0 && event.time < block_started_;
      return is_of_another_block && !was_acquired(event) ? Distance::other_block : Distance::ordered;
    }
    const unsigned warp = running / WARP_SIZE, other = event.thread / WARP_SIZE;
    if (event.thread == running || event.time < warp_clocks_[warp][other]) return Distance::ordered;
    if (other != warp) return Distance::same_block;
    const bool synced = event.time < warp_synced_[warp] ||
                        event.time < lane_clocks_[warp][running % WARP_SIZE][event.thread % WARP_SIZE];
    return synced ? Distance::ordered : Distance::same_warp;
  }

 private:
  // Blocks run one after another, so the time at which a block started identifies it.
  using BlockClocks = std::map<uint32_t, VectorClock>;

  struct Flag {
    VectorClock within_block;
    BlockClocks blocks;
  };

  static void merge(VectorClock& into, const VectorClock& from) {
    for (unsigned warp = 0; warp < MAX_WARPS; ++warp) into[warp] = std::max(into[warp], from[warp]);
  }

  [[gnu::cold]] bool was_acquired(const Event& event) const {
    const auto after = acquired_blocks_.upper_bound(event.time);
    if (after == acquired_blocks_.begin()) return false;
    return event.time < std::prev(after)->second[event.thread / WARP_SIZE];
  }

  uint32_t now_ = 0, block_started_ = 0, block_synced_ = 0, fenced_ = 0;
  uint32_t warp_synced_[MAX_WARPS] = {};
  uint32_t lane_clocks_[MAX_WARPS][WARP_SIZE][WARP_SIZE] = {};
  VectorClock warp_clocks_[MAX_WARPS] = {};
  BlockClocks acquired_blocks_;  // what the running block has acquired from earlier blocks
  std::unordered_map<uint64_t, Flag> flags_;
};

inline Clock clock;

inline Event event_at(uint32_t site, Action action = Action::read) {
  return {clock.now(), site, running, action};
}

// This exception stops every thread and returns to the host.
struct LaunchAborted {};

[[noreturn, gnu::cold]] inline void fail(FaultCode code, Event event, uint64_t address = 0,
                                         uint64_t size = 0, Event earlier = {}) {
  launch->fault = {code, event, earlier, address, size, blockIdx};
  throw LaunchAborted{};
}

}  // namespace emulator
