// The clock that orders the threads' accesses, and how a fault ends the launch.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>

#include "records.h"

uint3 blockIdx;

namespace emulator {

constexpr unsigned MAX_THREADS = 1024, MAX_WARPS = MAX_THREADS / WARP_SIZE;

inline uint16_t running;  // the thread whose access is being judged

// For each warp, the time before which all that it did is known to be over.
using Knowledge = std::array<uint32_t, MAX_WARPS>;

// How far apart two accesses are when no barrier orders them.
enum class Distance { ordered, same_warp, same_block, other_block };

// Ticks at every barrier, so that an access's time tells which barriers came after it.
class Clock {
 public:
  uint32_t now() const { return now_; }

  void start_launch() { *this = {}; }

  void start_block() {
    block_started_ = block_met_ = ++now_;
    heard_.clear();
  }

  void meet_block() { block_met_ = ++now_; }

  void meet_lanes(unsigned warp, unsigned mask) {
    ++now_;
    if (mask == FULL_WARP) {
      warp_met_[warp] = now_;
      return;
    }
    // A vector clock: each lane also learns of whatever the others had waited for.
    auto& met = lane_met_[warp];
    for (unsigned other = 0; other < WARP_SIZE; ++other) {
      uint32_t latest = mask >> other & 1 ? now_ : 0;
      for (unsigned lane = 0; lane < WARP_SIZE; ++lane)
        if (mask >> lane & 1) latest = std::max(latest, met[lane][other]);
      for (unsigned lane = 0; lane < WARP_SIZE; ++lane)
        if (mask >> lane & 1) met[lane][other] = latest;
    }
  }

  // The two halves of a barrier at which only some warps meet, or some do not wait.
  void arrive(unsigned warp, Knowledge& told) {
    merge(told, known_[warp]);
    told[warp] = ++now_;
  }
  void depart(unsigned warp, const Knowledge& told) { merge(known_[warp], told); }

  // A flag in memory hands on, to whoever reads it, what its writer had seen before a fence.
  void fence() { fenced_ = ++now_; }

  void raise_flag(unsigned warp, uint64_t address) {
    if (fenced_ < block_started_) return;
    Flag& flag = flags_[address];
    arrive(warp, flag.told);
    for (const auto& [start, ends] : heard_) merge(flag.spans[start], ends);
    Knowledge& own = flag.spans[block_started_];
    for (unsigned other = 0; other < MAX_WARPS; ++other) {
      const uint32_t seen = other == warp ? now_ : std::max(block_met_, known_[warp][other]);
      own[other] = std::max(own[other], std::min(seen, fenced_));
    }
  }

  void see_flag(unsigned warp, uint64_t address) {
    const auto flag = flags_.find(address);
    if (flag == flags_.end()) return;
    depart(warp, flag->second.told);
    for (const auto& [start, ends] : flag->second.spans) merge(heard_[start], ends);
  }

  // Whether it came after the block's last barrier.
  bool is_recent(const Event& event) const { return event.time >= block_met_; }

  bool is_of_this_block(const Event& event) const { return event.time >= block_started_; }

  // From an earlier event to the current thread. Shared memory starts afresh with each block.
  Distance distance(const Event& event, bool shared) const {
    if (!is_recent(event)) {
      const bool foreign = !shared && event.time != 0 && event.time < block_started_;
      return foreign && !has_heard_of(event) ? Distance::other_block : Distance::ordered;
    }
    const unsigned warp = running / WARP_SIZE, theirs = event.thread / WARP_SIZE;
    if (event.thread == running || event.time < known_[warp][theirs]) return Distance::ordered;
    if (theirs != warp) return Distance::same_block;
    const bool met = event.time < warp_met_[warp] ||
                     event.time < lane_met_[warp][running % WARP_SIZE][event.thread % WARP_SIZE];
    return met ? Distance::ordered : Distance::same_warp;
  }

 private:
  using Spans = std::map<uint32_t, Knowledge>;  // of other blocks, by the time of their start

  struct Flag {
    Knowledge told;
    Spans spans;
  };

  static void merge(Knowledge& into, const Knowledge& from) {
    for (unsigned warp = 0; warp < MAX_WARPS; ++warp) into[warp] = std::max(into[warp], from[warp]);
  }

  [[gnu::cold]] bool has_heard_of(const Event& event) const {
    const auto after = heard_.upper_bound(event.time);
    return after != heard_.begin() && event.time < std::prev(after)->second[event.thread / WARP_SIZE];
  }

  uint32_t now_ = 0, block_started_ = 0, block_met_ = 0, fenced_ = 0;
  uint32_t warp_met_[MAX_WARPS] = {};
  uint32_t lane_met_[MAX_WARPS][WARP_SIZE][WARP_SIZE] = {};
  Knowledge known_[MAX_WARPS] = {};
  Spans heard_;
  std::unordered_map<uint64_t, Flag> flags_;
};

inline Clock clock;

inline Event event_at(uint32_t site, Action action = Action::read) {
  return {clock.now(), site, running, action};
}

// Leaves every thread where it stands, and returns to the host. Each front end has its own.
[[noreturn]] void abandon();

[[noreturn, gnu::cold]] inline void fail(Problem problem, Event event, uint64_t address = 0,
                                         uint64_t size = 0, Event earlier = {}) {
  launch->fault = {problem, event, earlier, address, size, blockIdx};
  abandon();
}

}  // namespace emulator
