// Keeps the happens-before order, as one block sees it. races.h explains how it is used.
#pragma once

#include <utility>

#include "vector_clock.h"

namespace emulator {

// Holds a block's logical time, which advances at every synchronisation, and what each of its
// threads is ordered after. __syncthreads and __syncwarp are so common that each keeps a single
// time. Every other kind of synchronisation passes a vector clock from a release to an acquire.
class Clock {
 public:
  void start_block(uint32_t block, unsigned warps) {
    block_ = block, now_ = 1, block_synced_ = 0;
    acquired_ = fenced_[0] = fenced_[1] = {};
    fences_.clear();
    warps_.clear();
    warps_.resize(warps);
  }

  uint32_t now() const { return now_; }

  Event event(unsigned thread, uint32_t site, Action action, Scope scope = Scope::device) const {
    return {now_, site, block_, uint16_t(thread), action, scope};
  }

  // Returns whether an earlier event happens before whatever a thread of this block does next.
  bool is_ordered(const Event& event, unsigned thread) const {
    const WarpClock& warp = warps_[thread / WARP_SIZE];
    const unsigned lane = thread % WARP_SIZE;
    if (event.block == block_) {
      if (event.time < block_synced_ || event.thread == thread) return true;
      if (event.thread / WARP_SIZE == thread / WARP_SIZE &&
          (event.time < warp.synced ||
           (warp.lanes && event.time < warp.lanes->synced[lane][event.thread % WARP_SIZE])))
        return true;
    }
    return has_acquired(thread, [&](const VectorClock& clock) { return clock.holds(event); });
  }

  // This leaves out what only the order of a warp's own instructions puts first.
  bool is_behind_a_barrier(const Event& event, unsigned thread) const {
    return (event.block == block_ && event.time < block_synced_) ||
           has_acquired(thread, [&](const VectorClock& clock) { return clock.holds(event); });
  }

  bool is_behind_a_proxy_fence(const Event& event, unsigned thread) const {
    return has_acquired(
        thread, [&](const VectorClock& clock) { return clock.holds_behind_a_proxy_fence(event); });
  }

  bool knows(Completion completion, unsigned thread) const {
    return has_acquired(thread, [&](const VectorClock& clock) { return clock.holds(completion); });
  }

  // Returns whether a thread is ordered after anything that another block has done.
  bool has_heard_from(uint32_t block, unsigned thread) const {
    return has_acquired(thread, [&](const VectorClock& clock) { return clock.mentions(block); });
  }

  uint32_t block() const { return block_; }

  Completion completion(Queue kind, uint32_t index, uint32_t count) const {
    return {VectorClock::of_queue(block_, kind, index), count};
  }

  // Returns the time before which every access of a warp is ordered before all its lanes.
  uint32_t warp_synced(unsigned warp) const { return warps_[warp].synced; }

  unsigned threads() const { return warps_.size() * WARP_SIZE; }

  void sync_block() {
    block_synced_ = ++now_;
    for (WarpClock& warp : warps_) {
      if (warp.lanes) share_within(warp);
      if (!warp.acquired.is_empty()) acquired_.merge(std::exchange(warp.acquired, {}));
    }
    for (const Fence& fence : fences_)
      for (int scope = 0; scope <= int(fence.event.scope); ++scope)
        fenced_[scope].merge(fence.covered);
    fences_.clear();
  }

  // Orders the earlier accesses of the lanes in `mask` before their later ones.
  void sync_lanes(unsigned index, unsigned mask) {
    WarpClock& warp = warps_[index];
    ++now_;
    if (mask != FULL_WARP) return sync_some_lanes(warp, mask);
    warp.synced = now_;
    if (warp.lanes) share_within(warp);
  }

  // Returns everything that these lanes have done, or are ordered after.
  [[gnu::noinline]] VectorClock release(unsigned index, unsigned mask) {
    const WarpClock& warp = warps_[index];
    ++now_;
    std::vector<VectorClock::Entry> entries = {
        {VectorClock::of_block(block_), block_synced_},
        {VectorClock::of_warp(block_, index), mask == FULL_WARP ? now_ : warp.synced}};
    if (mask != FULL_WARP)
      EACH_LANE(other) {
        uint32_t time = mask >> other & 1 ? now_ : 0;
        if (warp.lanes)
          EACH_LANE_OF(lane, mask) time = std::max(time, warp.lanes->synced[lane][other]);
        if (time)
          entries.push_back({VectorClock::of_thread(block_, index * WARP_SIZE + other), time});
      }
    VectorClock released(std::move(entries));
    released.merge(acquired_);
    released.merge(warp.acquired);
    if (warp.lanes)
      EACH_LANE_OF(lane, mask) released.merge(warp.lanes->acquired[lane]);
    return released;
  }

  [[gnu::noinline]] void acquire(unsigned index, unsigned mask, const VectorClock& released) {
    WarpClock& warp = warps_[index];
    if (mask == FULL_WARP) return warp.acquired.merge(released);
    if (released.is_empty()) return;
    VectorClock before, after = released;  // Most lanes have the same clock.
    EACH_LANE_OF(lane, mask) {
      VectorClock& acquired = lanes_of(warp).acquired[lane];
      if (!acquired.shares_entries_with(before)) before = after = acquired, after.merge(released);
      acquired = after;
    }
  }

  // The fence is an entry in the lanes' clocks, so that it reaches whichever thread they signal.
  [[gnu::noinline]] void proxy_fence(unsigned index, unsigned mask) {
    acquire(index, mask, release(index, mask).behind_a_proxy_fence());
  }

  [[gnu::noinline]] void fence(Event event, unsigned mask) {
    // A loop of fences would make this list long, so it keeps two of a kind.
    const auto is_alike = [&](const Fence& fence) {
      return fence.event.thread == event.thread && fence.event.scope == event.scope &&
             fence.mask == mask;
    };
    if (std::ranges::count_if(fences_, is_alike) == 2)
      fences_.erase(std::ranges::find_if(fences_, is_alike));
    fences_.push_back({event, mask, release(event.thread / WARP_SIZE, mask)});
    last_fence = event;
  }

  // Returns what is covered by the fences, of this scope or a wider one, that a thread is ordered
  // after. They need not be its own: kernels often put __syncthreads between the fence and the
  // flag.
  [[gnu::noinline]] VectorClock fenced(unsigned thread, Scope scope) const {
    VectorClock covered = fenced_[int(scope)];
    for (const Fence& fence : fences_)
      if (fence.event.scope >= scope)
        EACH_LANE_OF(lane, fence.mask)
          if (is_ordered(in_lane(fence.event, lane), thread)) {
            covered.merge(fence.covered);
            break;
          }
    return covered;
  }

  Event last_fence = {};

 private:
  struct LaneClocks {
    uint32_t synced[WARP_SIZE][WARP_SIZE] = {};  // when each lane last met each other lane
    VectorClock acquired[WARP_SIZE];
  };

  struct WarpClock {
    uint32_t synced = 0;
    VectorClock acquired;
    std::unique_ptr<LaneClocks> lanes;  // only while its lanes differ
  };

  struct Fence {
    Event event;
    unsigned mask;
    VectorClock covered;
  };

  template <class Test>
  bool has_acquired(unsigned thread, Test test) const {
    const WarpClock& warp = warps_[thread / WARP_SIZE];
    return test(warp.acquired) || test(acquired_) ||
           (warp.lanes && test(warp.lanes->acquired[thread % WARP_SIZE]));
  }

  static LaneClocks& lanes_of(WarpClock& warp) {
    if (!warp.lanes) warp.lanes = std::make_unique<LaneClocks>();
    return *warp.lanes;
  }

  [[gnu::noinline]] static void share_within(WarpClock& warp) {
    const VectorClock* previous = &warp.acquired;
    for (const VectorClock& acquired : warp.lanes->acquired)
      if (!acquired.shares_entries_with(*std::exchange(previous, &acquired)))
        warp.acquired.merge(acquired);
    warp.lanes.reset();
  }

  [[gnu::noinline]] void sync_some_lanes(WarpClock& warp, unsigned mask) {
    LaneClocks& lanes = lanes_of(warp);
    uint32_t latest[WARP_SIZE];
    VectorClock acquired;
    EACH_LANE(other) latest[other] = mask >> other & 1 ? now_ : 0;
    EACH_LANE_OF(lane, mask) {
      EACH_LANE(other) latest[other] = std::max(latest[other], lanes.synced[lane][other]);
      acquired.merge(lanes.acquired[lane]);
    }
    EACH_LANE_OF(lane, mask) {
      memcpy(lanes.synced[lane], latest, sizeof latest);
      lanes.acquired[lane] = acquired;
    }
  }

  uint32_t block_, now_, block_synced_;
  VectorClock acquired_;  // by the whole block
  std::vector<WarpClock> warps_;
  std::vector<Fence> fences_;  // since the last barrier
  VectorClock fenced_[2];      // before the last barrier, by scope
};

}  // namespace emulator
