// Finds data races, by the happens-before method of ThreadSanitizer and FastTrack.
//
// WHAT A RACE IS. Two accesses race if different threads make them, they share a byte, at least
// one is a write, they are not both atomic, and no synchronisation orders them. Volatile accesses
// count as atomic. The emulator runs the threads in a fixed order, so a race need not spoil the
// result. It is found from the synchronisation that is missing. There is one exemption: a write
// that stores the value which is already there is harmless (see PendingWriteRace).
//
// TIME. Blocks run one after another, and so do the warps of a block, between synchronisations.
// A single counter (clock.h) advances at every synchronisation, and each access is recorded as an
// Event with that time and its thread. An earlier event is ordered before the running thread if:
//
//   - the same thread made it;
//   - its time is before the block's last __syncthreads, and it is of the same block;
//   - its time is before a __syncwarp, shuffle, vote or matrix instruction that joined the two
//     lanes, directly or through other lanes. Lanes are never assumed to run in lockstep;
//   - its warp arrived at a named barrier or an mbarrier, and the running warp waited there. The
//     arrival releases the warp's vector clock into the barrier, and the wait acquires it; or
//   - a fence and then an atomic write to a flag followed it, and the running block has read
//     that flag atomically. This is the only way to order the accesses of two blocks.
//
// Each launch starts with empty shadow memory, because the end of a launch orders everything.
//
// SHADOW MEMORY. Outputs and shared variables have a Cell for every 1 to 16 bytes. Inputs need
// none, since any write to them is a bug. A read is checked against the cell's last write, and a
// write against all three of its events. These invariants make three events enough:
//
//   - `write` and `read` are the latest of their kinds.
//   - An event that is displaced while it is still unordered moves to `farthest`, unless the event
//     there needs a wider synchronisation. So a write finds a race with any of many readers,
//     provided that ordering the farthest reader also orders the nearer ones.
//   - A cp.async is a write whose time is infinite, so no barrier orders it. When it has been
//     waited for, it becomes an ordinary write of the thread that started it.
//
// WHAT IS MISSED. Some approximations can hide a race. Named barriers and flags are
// tracked per warp, a flag's clock is acquired by the whole reading block, and any thread's fence
// counts for its block. Reads of an output are recorded only after the launch's first write to
// it, which is one reason why launches alternate between running forwards and backwards.
// `__device__` variables have no shadow memory.
#pragma once

#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "clock.h"

namespace emulator {

// A racing write is harmless if it stores the value that is already there, as in kernels that clamp
// their indices. Checks run before the store, so this holds the race until the value is known.
class PendingWriteRace {
 public:
  [[gnu::cold]] void hold(const Fault& fault) {
    fault_ = fault;
    const char* bytes = reinterpret_cast<const char*>(fault.address);
    before_.assign(bytes, bytes + fault.size);
  }

  bool is_held() const { return fault_.code != FaultCode::none; }

  void resolve() {
    if (is_held()) report_if_changed();
  }

 private:
  [[gnu::cold]] void report_if_changed() {
    const Fault fault = fault_;
    fault_ = {};
    if (memcmp(before_.data(), reinterpret_cast<const void*>(fault.address), fault.size) != 0)
      fail(fault.code, fault.event, fault.address, fault.size, fault.earlier);
  }

  Fault fault_ = {};
  std::vector<char> before_;
};

inline PendingWriteRace pending_write_race;

// Holds the recent accesses to each part of a region.
class ShadowMemory {
 public:
  explicit ShadowMemory(const Region& region)
      : begin_(region.begin),
        size_(region.size + region.overread),
        shared_(region.space == Space::shared) {}

  [[gnu::always_inline]] void record(Event event, uint64_t address, uint64_t size) {
    for_cells(event, address, size, [&](Cell& cell) {
      if (reads(event.action)) {
        check(cell.write, event, address, size);
        if (shared_) note_if_unwritten(cell, event, address, size);
        replace(cell, cell.read, event);
      } else {
        for (const Event* earlier : {&cell.farthest, &cell.read, &cell.write})
          check(*earlier, event, address, size);
        replace(cell, cell.write, event);
      }
    });
  }

  // This is the fast path of `record`, for whole cells of shared memory that have had no
  // conflicting access since the last barrier. Otherwise it does nothing, and returns false.
  [[gnu::always_inline]] bool try_record(uint32_t site, Action action, uint64_t address,
                                         uint64_t size) {
    if (!cells_ || ((address | size) & ((1u << shift_) - 1))) return false;
    Cell* const first = &cells_[(address - begin_) >> shift_];
    Cell* const end = first + (size >> shift_);
    const bool reading = action == Action::read;
    for (const Cell* cell = first; cell != end; ++cell)
      if (clock.is_since_barrier(cell->write) || (!reading && clock.is_since_barrier(cell->read)))
        return false;
    for (Cell* cell = first; cell != end; ++cell)
      if (reading) {
        note_if_unwritten(*cell, event_at(site, action), address, size);
        replace(*cell, cell->read, event_at(site, action));
      } else {
        cell->write = event_at(site, action);
      }
    return true;
  }

  // Records a read that is known to follow no write since the last barrier.
  void record_unchecked(Event event, uint64_t address, uint64_t size) {
    for_cells(event, address, size, [&](Cell& cell) { replace(cell, cell.read, event); });
  }

  // Turns an asynchronous copy that has been waited for into an ordinary write.
  void complete_copy(Event event, uint64_t address, uint64_t size) {
    for_cells(event, address, size, [&](Cell& cell) {
      if (cell.write.action == Action::copy) cell.write = event;
    });
  }

 private:
  struct Cell {
    Event write, read, farthest;
  };
  struct Free {
    void operator()(Cell* cells) const { free(cells); }
  };
  using Cells = std::unique_ptr<Cell[], Free>;

  template <class Visit>
  [[gnu::always_inline]] void for_cells(Event event, uint64_t address, uint64_t size, Visit visit) {
    const uint64_t offset = address - begin_;
    if (!cells_ || ((offset | size) & ((1u << shift_) - 1))) refine(event, offset | size);
    Cell* cell = &cells_[offset >> shift_];
    for (const Cell* end = cell + (size >> shift_); cell != end; ++cell) visit(*cell);
  }

  [[gnu::always_inline]] void check(const Event& earlier, Event event, uint64_t address,
                                    uint64_t size) const {
    FaultCode code = FaultCode::missing_wait;
    if (earlier.action != Action::copy) {
      const Distance distance = clock.distance(earlier, shared_);
      if (distance == Distance::ordered) return;
      if (is_atomic(event.action) && is_atomic(earlier.action)) return;
      code = distance == Distance::other_block ? FaultCode::race_between_blocks : FaultCode::race;
    }
    if (reads(event.action)) fail(code, event, address, size, earlier);
    pending_write_race.hold({code, event, earlier, address, size, blockIdx});
  }

  [[gnu::always_inline]] static void note_if_unwritten(const Cell& cell, Event event,
                                                       uint64_t address, uint64_t size) {
    if (!clock.is_of_this_block(cell.write) && launch->unwritten_read.code == FaultCode::none)
      launch->unwritten_read = {FaultCode::unwritten, event, {}, address, size, blockIdx};
  }

  [[gnu::always_inline]] void replace(Cell& cell, Event& slot, Event event) const {
    const Distance distance = clock.distance(slot, shared_);
    if (distance != Distance::ordered && slot.action != Action::copy &&
        distance >= clock.distance(cell.farthest, shared_))
      cell.farthest = slot;
    slot = event;
  }

  // Cells are as wide as the narrowest access so far, up to 16 bytes.
  [[gnu::cold]] void refine(Event event, uint64_t granularity) {
    const unsigned shift = std::min<unsigned>(shift_, __builtin_ctzll(granularity));
    const uint64_t count = (size_ >> shift) + 1;
    Cells finer(static_cast<Cell*>(calloc(count, sizeof(Cell))));
    if (!finer) fail(FaultCode::out_of_memory, event);
    if (cells_)
      for (uint64_t i = 0; i < count; ++i) finer[i] = cells_[i >> (shift_ - shift)];
    cells_ = std::move(finer);
    shift_ = shift;
  }

  uint64_t begin_, size_;
  bool shared_;
  unsigned shift_ = 4;
  Cells cells_;
};

}  // namespace emulator
