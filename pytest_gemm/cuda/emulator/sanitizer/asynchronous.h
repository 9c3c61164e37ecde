// Finds the races of asynchronous operations: TMA copies, wgmma and tcgen05.
//
// The emulator carries out such an operation when it is issued, but on a GPU it may take effect at
// any time until it completes. So it has a Completion (vector_clock.h), which a thread learns of by
// the matching wait, and which then travels through barriers like any other event. An access that
// conflicts with the operation is safe only if its thread has learnt of that completion. This does
// not depend on the order in which the threads happened to run.
//
// In the other direction, an operation that conflicts with an ordinary access must be issued after
// it. If it reads what an ordinary store wrote, a proxy fence must also lie between the two.
#pragma once

#include <bit>

#include "races.h"

namespace emulator {

// Describes an access to one cell: 16 bytes of shared memory, or 16 lanes of a tensor-memory
// column.
struct Trace {
  Event event;
  Completion completion = {};  // An ordinary access has none.
  uint32_t lanes = 1u << event.thread % WARP_SIZE;
  uint16_t bytes = 0xffff;  // a bit for each
  uint8_t swizzle = 0;      // the width of its pattern in bytes, or 0 if that is not known

  bool is_asynchronous() const { return completion.queue; }
  unsigned warp() const { return event.thread / WARP_SIZE; }
  bool is_of_the_same_warp(const Trace& other) const {
    return event.block == other.event.block && warp() == other.warp();
  }
};

// Each cell has a list of the accesses that a later one could race with. The cells of a tile have
// the same past, so they share their list, and an operation checks each distinct list only once.
class AsynchronousHistory {
 public:
  static constexpr unsigned CELL = 16;

  // `start` is the address by which a fault names the first cell.
  AsynchronousHistory(uint64_t start, Races& races) : start_(start), races_(races) {}

  void reset(uint32_t cells) { cells_.assign(cells, {}), traces_.clear(), limit_ = LEAST_LIMIT; }

  Event unfenced_copy = {};  // This is for a remark, and outlasts `reset`.

  bool is_written(uint32_t cell) const {
    return std::ranges::any_of(std::span(traces_).subspan(cells_[cell].first, cells_[cell].length),
                               [](const Trace& trace) { return !reads(trace.event.action); });
  }

  void forget(uint32_t cell) { cells_[cell] = {}; }

 private:
  struct List {
    uint32_t first, length;
    bool operator==(const List&) const = default;
  };

 public:
  // Checks and records one access, in each cell that is passed to `add`.
  class Sweep {
   public:
    Sweep(AsynchronousHistory& history, const Trace& trace, const Clock& clock)
        : history_(history), trace_(trace), clock_(clock) {
      history.make_room();
    }

    [[gnu::always_inline]] void add(uint32_t cell) {
      List& list = history_.cells_[cell];
      auto& [before, after] = seen_[list.first * 0x9e3779b1 >> 28];
      if (before != list || !after.length || history_.races_.allows_unused_reads)
        before = list, after = history_.after(trace_, cell, clock_);
      list = after;
    }

   private:
    AsynchronousHistory& history_;
    const Trace trace_;
    const Clock& clock_;
    std::pair<List, List> seen_[16] = {};
  };

  // Checks and records an access of any size and alignment.
  [[gnu::noinline]] void add(Trace trace, uint32_t offset, uint32_t size, const Clock& clock) {
    make_room();
    for (uint32_t part; size; offset += part, size -= part) {
      part = std::min(size, CELL - offset % CELL);
      trace.bytes = ((1u << part) - 1) << offset % CELL;
      cells_[offset / CELL] = after(trace, offset / CELL, clock);
    }
  }

  [[gnu::noinline]] void add(const Access& access, const Clock& clock) {
    access.each_repeat([&](uint64_t base, const Event& event) {
      EACH_LANE_OF(lane, access.mask)
        add({in_lane(event, lane)}, base + access.offsets[lane], access.size, clock);
    });
  }

 private:
  static constexpr size_t LEAST_LIMIT = 1 << 15;

  // Checks an access against a cell's list, and returns the list that follows it.
  [[gnu::noinline]] List after(Trace trace, uint32_t cell, const Clock& clock) {
    const List list = cells_[cell];
    const uint32_t first = traces_.size();
    for (uint32_t index = list.first; index < list.first + list.length; ++index) {
      Trace earlier = traces_[index];
      if (earlier.bytes & trace.bytes && (earlier.is_asynchronous() || trace.is_asynchronous()))
        check(earlier, trace, cell, clock);
      if (overwrites(trace, earlier)) earlier.bytes &= ~trace.bytes;
      if (!earlier.bytes) continue;
      if (is_the_same_read(earlier, trace)) trace.lanes |= earlier.lanes;
      else if (!supersedes(trace, earlier, clock)) traces_.push_back(earlier);
    }
    traces_.push_back(trace);
    return {first, uint32_t(traces_.size() - first)};
  }

  static bool is_the_same_read(const Trace& a, const Trace& b) {
    return reads(a.event.action) && !a.is_asynchronous() && a.is_of_the_same_warp(b) &&
           a.event.time == b.event.time && a.event.site == b.event.site && a.bytes == b.bytes &&
           a.event.action == b.event.action;
  }

  // Reductions from different queues do not order each other.
  static bool overwrites(const Trace& later, const Trace& earlier) {
    const bool are_reductions =
        later.event.action == Action::bulk_reduction && earlier.event.action == later.event.action;
    return !reads(later.event.action) &&
           (!are_reductions || later.completion.queue == earlier.completion.queue);
  }

  // Returns whether anything that races with an earlier read would race with a later one too.
  bool supersedes(const Trace& later, const Trace& earlier, const Clock& clock) const {
    if (earlier.bytes & ~later.bytes || !reads(later.event.action)) return false;
    if (races_.allows_unused_reads) return false;  // Each read that races has to be poisoned.
    if (!reads(earlier.event.action) || later.completion.queue != earlier.completion.queue)
      return false;
    return later.is_asynchronous() ||
           (later.is_of_the_same_warp(earlier) &&
            (earlier.lanes == later.lanes || earlier.event.time < clock.warp_synced(later.warp())));
  }

  // The tensor core runs these in the order in which they are issued.
  static bool is_pipelined(Action action) {
    return action == Action::tcgen05_read || action == Action::tcgen05_write;
  }

  static bool moves_registers(Action action) {
    return action == Action::tensor_memory_read || action == Action::tensor_memory_write;
  }

  void check(const Trace& earlier, const Trace& later, uint32_t cell, const Clock& clock) {
    const Action first = earlier.event.action, second = later.event.action;
    const unsigned thread = later.event.thread;
    if (reads(first) && reads(second)) return;
    if (first == Action::bulk_reduction && second == first) return;
    const auto report = [&](FaultCode code, const Event& event, Omission omission = {}) {
      const uint16_t bytes = earlier.bytes & later.bytes;
      const uint32_t offset = cell * CELL + std::countr_zero(bytes);
      Fault fault = {code, omission, later.event, event, {}, start_ + offset};
      fault.size = std::popcount(bytes);
      fault.numbers[0] = earlier.swizzle, fault.numbers[1] = later.swizzle;
      fault.numbers[2] = earlier.completion.queue, fault.numbers[3] = earlier.completion.count;
      // A read of what nothing had written has come too early. The write is not to blame.
      if (reads(first) && !is_written(cell) && omission != Omission::wait &&
          (code == FaultCode::unfinished || code == FaultCode::issued_early)) {
        std::swap(fault.event, fault.earlier), fault.omission = Omission::none;
        fault.code = later.is_asynchronous() ? FaultCode::unfinished : FaultCode::issued_early;
        fault.numbers[2] = later.completion.queue, fault.numbers[3] = later.completion.count;
      }
      races_.report(fault, offset, clock, false);
    };

    if (earlier.is_asynchronous()) {
      const bool is_issued_after = clock.is_ordered(earlier.event, thread);
      const bool is_in_order = is_pipelined(first) && is_pipelined(second)
                                   ? is_issued_after
                                   : moves_registers(first) && !is_pipelined(second) &&
                                         !reads(second) && earlier.is_of_the_same_warp(later);
      if (!is_in_order && !clock.knows(earlier.completion, thread))
        report(FaultCode::unfinished, earlier.event,
               is_issued_after ? Omission::wait : Omission::order);
      if (earlier.swizzle && later.swizzle && reads(second) && earlier.swizzle != later.swizzle)
        report(FaultCode::swizzle_mismatch, earlier.event);
      return;
    }
    EACH_LANE_OF(lane, earlier.lanes) {
      const Event event = in_lane(earlier.event, lane);
      if (!clock.is_ordered(event, thread)) {
        report(FaultCode::issued_early, event);
        continue;
      }
      if (!crosses_proxies(event, later, clock) || clock.is_behind_a_proxy_fence(event, thread))
        continue;
      // CUTLASS has no fence after a cp.async that an mbarrier completes, and Triton 3.5 has none
      // between cp.async and wgmma. Before tcgen05, that omission has corrupted results.
      if (first == Action::signalled_copy ||
          (first == Action::copy && second == Action::wgmma_read))
        keep_earliest(unfenced_copy, event);
      else report(FaultCode::missing_proxy_fence, event);
    }
  }

  // A copy can overtake a load by its own warp. CUTLASS relies on a barrier to finish such a load.
  static bool crosses_proxies(const Event& earlier, const Trace& later, const Clock& clock) {
    return reads(later.event.action) ||
           (earlier.action == Action::read && later.event.action != Action::peer_write &&
            !clock.is_behind_a_barrier(earlier, later.event.thread));
  }

  // Drops the lists that no cell has any more.
  void make_room() {
    if (traces_.size() > limit_) [[unlikely]]
      compact();
  }

  [[gnu::noinline]] void compact() {
    std::vector<Trace> kept;
    std::vector<uint32_t> moved(traces_.size(), UINT32_MAX);
    for (List& list : cells_) {
      if (!list.length) continue;
      if (moved[list.first] == UINT32_MAX) {
        moved[list.first] = kept.size();
        kept.insert(kept.end(), &traces_[list.first], &traces_[list.first] + list.length);
      }
      list.first = moved[list.first];
    }
    traces_.assign(kept.begin(), kept.end()), limit_ = std::max(LEAST_LIMIT, 4 * kept.size());
  }

  uint64_t start_;
  Races& races_;
  std::vector<List> cells_;
  std::vector<Trace> traces_;
  size_t limit_ = LEAST_LIMIT;
};

}  // namespace emulator
