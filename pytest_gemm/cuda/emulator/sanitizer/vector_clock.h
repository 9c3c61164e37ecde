// A vector clock is a set of events. For each block, warp or thread that it lists, it holds all the
// events before some time. Copies share their entries, so a clock is cheap to pass on.
#pragma once

#include <memory>
#include <vector>

#include "access.h"

namespace emulator {

// Asynchronous operations complete in order, within one of these kinds of queue.
enum class Queue : uint32_t {
  phases = 1,    // of an mbarrier
  wgmma_groups,  // of a warpgroup
  bulk_reads,    // These two belong to a thread.
  tcgen05_commits,
  tensor_memory_loads,  // These two belong to a warp.
  tensor_memory_stores,
};

// States that the first `count` items of a queue are complete.
struct Completion {
  uint64_t queue;
  uint32_t count;
};

class VectorClock {
 public:
  struct Entry {
    uint64_t owner;
    uint32_t time;
  };

  // A block sorts before its warps, and they sort before its threads.
  static uint64_t of_block(uint64_t block) { return block << 32; }
  static uint64_t of_warp(uint64_t block, unsigned warp) { return block << 32 | (1 + warp); }
  static uint64_t of_thread(uint64_t block, unsigned thread) { return block << 32 | (64 + thread); }

  static uint64_t of_queue(uint64_t block, Queue kind, uint32_t index) {
    return QUEUE | block << 32 | uint32_t(kind) << 24 | index;
  }

  VectorClock() = default;
  explicit VectorClock(Completion completion)
      : VectorClock(std::vector<Entry>{{completion.queue, completion.count}}) {}
  // The entries must be sorted by owner.
  explicit VectorClock(std::vector<Entry> entries)
      : entries_(std::make_shared<const std::vector<Entry>>(std::move(entries))) {}

  bool is_empty() const { return !entries_; }

  bool holds(const Event& event) const { return holds(event, 0); }
  bool holds_behind_a_proxy_fence(const Event& event) const { return holds(event, FENCED); }
  bool holds(Completion completion) const {
    return entries_ && completion.count <= time_of(completion.queue);
  }

  bool mentions(uint32_t block) const {
    if (!entries_) return false;
    const auto found = std::ranges::lower_bound(*entries_, of_block(block), {}, &Entry::owner);
    return found != entries_->end() && found->owner >> 32 == block;
  }

  // Returns a clock that says of this one's events that a proxy fence has followed them.
  VectorClock behind_a_proxy_fence() const {
    std::vector<Entry> entries;
    for (const Entry& entry : *entries_)
      if (entry.owner < FENCED) entries.push_back({entry.owner | FENCED, entry.time});
    return VectorClock(std::move(entries));
  }

  bool shares_entries_with(const VectorClock& other) const { return entries_ == other.entries_; }

  void merge(const VectorClock& other) {
    if (!entries_) entries_ = other.entries_;
    else if (other.entries_ && other.entries_ != entries_)
      *this = union_of(*entries_, *other.entries_);
  }

 private:
  // These bits of an owner set two more kinds of entry apart from those of plain events.
  static constexpr uint64_t FENCED = 1ull << 62, QUEUE = 1ull << 63;

  bool holds(const Event& event, uint64_t kind) const {
    return entries_ &&
           (event.time < time_of(kind | of_block(event.block)) ||
            event.time < time_of(kind | of_warp(event.block, event.thread / WARP_SIZE)) ||
            event.time < time_of(kind | of_thread(event.block, event.thread)));
  }

  uint32_t time_of(uint64_t owner) const {
    const auto found = std::ranges::lower_bound(*entries_, owner, {}, &Entry::owner);
    return found != entries_->end() && found->owner == owner ? found->time : 0;
  }

  [[gnu::noinline]] static VectorClock union_of(const std::vector<Entry>& left,
                                                const std::vector<Entry>& right) {
    std::vector<Entry> merged;
    merged.reserve(left.size() + right.size());
    Entry block = {};  // An entry is dropped if that of its whole block covers it.
    for (auto a = left.begin(), b = right.begin(); a != left.end() || b != right.end();) {
      const Entry next = b == right.end() || (a != left.end() && a->owner < b->owner) ? *a++ : *b++;
      if (next.owner >> 32 == block.owner >> 32 && next.time <= block.time) continue;
      if (!uint32_t(next.owner)) block = next;
      if (merged.empty() || merged.back().owner != next.owner) merged.push_back(next);
      else merged.back().time = std::max(merged.back().time, next.time);
    }
    return VectorClock(std::move(merged));
  }

  std::shared_ptr<const std::vector<Entry>> entries_;
};

}  // namespace emulator
