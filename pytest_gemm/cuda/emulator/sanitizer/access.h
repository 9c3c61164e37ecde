// Describes a warp's memory access, and the ways in which a launch can end early.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>

namespace emulator {

// ../header.py writes the enums, structs and constants that Python also knows.
GENERATED_DEFINITIONS

constexpr unsigned WARP_SIZE = 32, FULL_WARP = 0xffffffff, MAX_WARPS = 32;

#define EACH_LANE(lane) for (unsigned lane = 0; lane < WARP_SIZE; ++lane)
#define EACH_LANE_OF(lane, mask)                                                                \
  for (unsigned unvisited = (mask), lane; unvisited && (lane = __builtin_ctz(unvisited), true); \
       unvisited &= unvisited - 1)

constexpr bool reads(Action action) { return READING_ACTIONS >> int(action) & 1; }

// The PTX manual calls these accesses strong. They may race with each other.
constexpr bool is_strong(Action action) {
  return action == Action::atomic || action == Action::atomic_read ||
         action == Action::atomic_write;
}

// Returns the same event for one lane of its warp.
inline Event in_lane(Event event, unsigned lane) {
  event.thread = event.thread / WARP_SIZE * WARP_SIZE + lane;
  return event;
}

// Keeps the earliest line for each remark, so that the order of the blocks does not matter.
inline void keep_earliest(Event& kept, const Event& event) {
  if (event.time && (!kept.time || event.site < kept.site)) kept = event;
}

// Loads that differ only by a constant in their address are checked together. Each is a repeat.
struct Repeat {
  uint32_t distance, site;
};

// Each lane in `mask` accesses `size` bytes at `base + offsets[lane]`, and again for each repeat.
// The other lanes hold a copy of an active lane's offset.
struct Access {
  alignas(64) uint32_t offsets[WARP_SIZE];
  uint64_t base;
  uint32_t lowest, highest;  // of the offsets
  uint32_t mask, size;
  Event event;
  std::span<const Repeat> repeats;  // in order of distance, or empty for a single access

  uint64_t begin() const { return base + lowest; }
  uint64_t end() const {
    return base + highest + size + (repeats.empty() ? 0 : repeats.back().distance);
  }

  // Calls `visit` with the base and the event of each repeat.
  template <class Visit>
  void each_repeat(Visit visit) const {
    if (repeats.empty()) return visit(base, event);
    Event repeated = event;
    for (const Repeat& repeat : repeats)
      repeated.site = repeat.site, visit(base + repeat.distance, repeated);
  }
};

// A Fault is thrown for a bug. This is thrown to undo the launch, and run it again with more care.
struct Restart {};

[[noreturn, gnu::cold]] inline void fail(FaultCode code, Event event, uint64_t address = 0,
                                         uint64_t size = 0, Event earlier = {}) {
  throw Fault{code, Omission::none, event, earlier, {}, address, size};
}

// The message of some faults has a place for numbers. faults.py says what they are.
[[noreturn, gnu::cold]] inline void fail_with(FaultCode code, Event event, uint64_t first = 0,
                                              uint64_t second = 0) {
  throw Fault{.code = code, .event = event, .numbers = {first, second}};
}

}  // namespace emulator
