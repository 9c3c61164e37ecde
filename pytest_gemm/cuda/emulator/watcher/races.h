// Finds two accesses to one place, at least one a write, with no barrier between them.
#pragma once

#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "clock.h"

namespace emulator {

// A racing write that stores what is already there harms nobody, and kernels that clamp their
// indices make them. Hooks run before the store, so the verdict waits until it has happened.
class SuspectWrite {
 public:
  [[gnu::cold]] void hold(const Fault& fault) {
    fault_ = fault;
    const char* bytes = reinterpret_cast<const char*>(fault.address);
    before_.assign(bytes, bytes + fault.size);
  }

  bool is_held() const { return fault_.problem != Problem::none; }

  void settle() {
    if (is_held()) judge();
  }

 private:
  [[gnu::cold]] void judge() {
    const Fault fault = fault_;
    fault_ = {};
    if (memcmp(before_.data(), reinterpret_cast<const void*>(fault.address), fault.size) != 0)
      fail(fault.problem, fault.event, fault.address, fault.size, fault.earlier);
  }

  Fault fault_ = {};
  std::vector<char> before_;
};

inline SuspectWrite suspect_write;

// The recent accesses to each part of one region.
class History {
 public:
  explicit History(const Region& region)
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

  // The same, for whole cells of shared memory that nobody has written since the last barrier,
  // nor read if this is a write. For others it records nothing, and says so.
  [[gnu::always_inline]] bool record_plainly(uint32_t site, Action action, uint64_t address,
                                             uint64_t size) {
    if (!cells_ || ((address | size) & ((1u << shift_) - 1))) return false;
    Cell* const first = &cells_[(address - begin_) >> shift_];
    Cell* const end = first + (size >> shift_);
    const bool reading = action == Action::read;
    for (const Cell* cell = first; cell != end; ++cell)
      if (clock.is_recent(cell->write) || (!reading && clock.is_recent(cell->read))) return false;
    for (Cell* cell = first; cell != end; ++cell)
      if (reading) {
        note_if_unwritten(*cell, event_at(site, action), address, size);
        replace(*cell, cell->read, event_at(site, action));
      } else {
        cell->write = event_at(site, action);
      }
    return true;
  }

  // A read that is known to follow no recent write.
  void remember(Event event, uint64_t address, uint64_t size) {
    for_cells(event, address, size, [&](Cell& cell) { replace(cell, cell.read, event); });
  }

  // An asynchronous copy has been waited for, and is from now on a write like any other.
  void land(Event event, uint64_t address, uint64_t size) {
    for_cells(event, address, size, [&](Cell& cell) {
      if (cell.write.action == Action::copy) cell.write = event;
    });
  }

 private:
  // Of all the accesses that `write` and `read` have displaced, the hardest to order is enough.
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
    Problem problem = Problem::missing_wait;
    if (earlier.action != Action::copy) {
      const Distance distance = clock.distance(earlier, shared_);
      if (distance == Distance::ordered) return;
      if (is_atomic(event.action) && is_atomic(earlier.action)) return;
      problem = distance == Distance::other_block ? Problem::race_between_blocks : Problem::race;
    }
    if (reads(event.action)) fail(problem, event, address, size, earlier);
    suspect_write.hold({problem, event, earlier, address, size, blockIdx});
  }

  [[gnu::always_inline]] static void note_if_unwritten(const Cell& cell, Event event,
                                                       uint64_t address, uint64_t size) {
    if (!clock.is_of_this_block(cell.write) && launch->unwritten_read.problem == Problem::none)
      launch->unwritten_read = {Problem::unwritten, event, {}, address, size, blockIdx};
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
    if (!finer) fail(Problem::out_of_memory, event);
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
