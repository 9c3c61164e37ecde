// Remembers the accesses to a page of memory that a later access could race with.
#pragma once

#include "chunks.h"
#include "clock.h"

namespace emulator {

constexpr uint64_t PAGE = 4096;

// There is a cell for every 1 to 16 bytes. It holds the last write, and a list of other accesses,
// the latest first: the reads since the last plain write, and any writes that the last one did not
// have to be ordered after. A plain write must follow them all, so it empties the list.
class History {
 public:
  // A list has at most `limit` entries, and each stands for any lanes of one warp.
  // A read replaces one that its warp has ordered before it, unless it `keeps_every_read`.
  History(uint8_t limit, bool keeps_every_read)
      : limit_(keeps_every_read ? UINT8_MAX : limit), keeps_every_read_(keeps_every_read) {}

  void clear() { cells_.clear(), others_.resize(1), unused_ = 0, shift_ = 4; }

  // Calls `report(earlier, address, size)` for each access that races with this one, and records
  // it. `keeps_value` says that a write stores what is already there, which makes its races
  // harmless. `joins_chain` says that it is an atomic update of an integer, which observes those
  // before it.
  template <class Report>
  [[gnu::always_inline]] void check(const Event& event, uint64_t address, unsigned size,
                                    const Clock& clock, bool keeps_value, bool joins_chain,
                                    Report report) {
    each_cell(address, size, [&](Cell& cell, uint64_t cell_address) {
      if (!cell.write.time && !cell.others && !reads(event.action)) return void(cell.write = event);
      bool has_raced = false;
      for_each_race(cell, event, clock, [&](const Event& earlier) {
        has_raced = true;
        report(earlier, cell_address, 1u << shift_, keeps_value);
      });
      remember(cell, event, clock, has_raced && keeps_value, joins_chain);
    });
  }

  // Most pages of an output are only written, and each byte once. Until that changes a page needs
  // no cells. This records a plain write by `lanes` successive lanes to successive addresses, or
  // returns false if they have to be checked.
  bool add_first_write(const Event& event, uint64_t address, unsigned size, unsigned lanes) {
    if (!cells_.empty()) return false;
    const uint32_t begin = address % PAGE, end = begin + size * lanes;
    written_.resize(PAGE);
    if (written_.any(begin, end)) return false;
    written_.mark(begin, end);
    first_writes_.push_back({event, uint16_t(begin), uint8_t(size), uint8_t(lanes)});
    return true;
  }

  // This is `check` for an access that is not recorded.
  template <class Report>
  void peek(const Event& event, uint64_t address, unsigned size, const Clock& clock,
            Report report) {
    const uint32_t begin = address % PAGE;
    if (cells_.empty() && (first_writes_.empty() || !written_.any(begin, begin + size))) return;
    each_cell(address, size, [&](Cell& cell, uint64_t cell_address) {
      for_each_race(cell, event, clock,
                    [&](const Event& earlier) { report(earlier, cell_address, 1u << shift_); });
    });
  }

  // Records an access that is known to complete no race.
  void record(const Event& event, uint64_t address, unsigned size, const Clock& clock) {
    each_cell(address, size,
              [&](Cell& cell, uint64_t) { remember(cell, event, clock, false, false); });
  }

  // Calls `visit(event, offset, size)` for every access that is remembered.
  template <class Visit>
  void each_event(Visit visit) const {
    for (const FirstWrite& run : first_writes_) visit(run.event, run.offset, run.size * run.lanes);
    for (uint64_t index = 0; index < cells_.size(); ++index) {
      if (cells_[index].write.time) visit(cells_[index].write, index << shift_, 1u << shift_);
      for (uint32_t at = cells_[index].others; at; at = others_[at].next)
        visit(others_[at].event, index << shift_, 1u << shift_);
    }
  }

 private:
  struct Cell {
    Event write;  // Its time is 0 if there is none.
    uint32_t others : 31, lists_a_write : 1;
  };

  struct FirstWrite {
    Event event;  // of its first lane
    uint16_t offset;
    uint8_t size, lanes;
  };

  struct Other {
    Event event;
    uint32_t lanes, next;
    uint8_t length;        // of the list from here on
    bool knows_the_value;  // It is a strong read, or a rewrite, of the cell's current value.
  };

  template <class Visit>
  [[gnu::always_inline]] void each_cell(uint64_t address, unsigned size, Visit visit) {
    if (cells_.empty() || (address | size) & ((1u << shift_) - 1)) refine(address | size);
    for (const uint64_t end = address + size; address < end; address += 1u << shift_)
      visit(cells_[address % PAGE >> shift_], address);
  }

  // Cells are as wide as the narrowest access so far.
  [[gnu::noinline]] void refine(uint64_t granularity) {
    const unsigned shift = std::min<unsigned>(shift_, __builtin_ctzll(granularity));
    const bool is_new = cells_.empty();
    cells_.resize(PAGE >> shift);
    if (!is_new)
      for (uint64_t index = cells_.size() - 1; index; --index) {
        cells_[index] = cells_[index >> (shift_ - shift)];
        cells_[index].others = copy_of(cells_[index].others);
      }
    shift_ = shift;
    for (FirstWrite run : std::exchange(first_writes_, {}))
      for (; run.lanes; --run.lanes, ++run.event.thread, run.offset += run.size)
        each_cell(run.offset, run.size, [&](Cell& cell, uint64_t) { cell.write = run.event; });
  }

  uint32_t copy_of(uint32_t list) {
    if (!list) return 0;
    Other copy = others_[list];
    copy.next = copy_of(copy.next);
    others_.push_back(copy);
    return others_.size() - 1;
  }

  // Two strong accesses do not race, if the scope of each includes the other's thread.
  static bool are_both_strong(const Event& a, const Event& b) {
    return is_strong(a.action) && is_strong(b.action) &&
           (a.block == b.block || (a.scope == Scope::device && b.scope == Scope::device));
  }

  template <class Report>
  void for_each_race(const Cell& cell, const Event& event, const Clock& clock,
                     Report report) const {
    const auto check = [&](const Event& earlier) {
      if (are_both_strong(earlier, event) || clock.is_ordered(earlier, event.thread)) return;
      const bool may_be_seen = is_strong(earlier.action) && !reads(earlier.action);
      if (may_be_seen &&
          follows_one_that_knows_the_value(cell, Action::atomic_read, event.thread, clock))
        return;
      if (reads(event.action) &&
          follows_one_that_knows_the_value(cell, Action::rewrite, event.thread, clock))
        return;
      report(earlier);
    };
    // No synchronisation refreshes the cache that such a load uses, if another block has written.
    if (event.action == Action::non_coherent_read && cell.write.time &&
        cell.write.block != event.block)
      report(cell.write);
    if (cell.write.time) check(cell.write);
    if (reads(event.action) && !cell.lists_a_write) return;
    for (uint32_t at = cell.others; at; at = others_[at].next) {
      const Other& other = others_[at];
      if (!reads(event.action) ||
          !(reads(other.event.action) || other.event.action == Action::rewrite))
        EACH_LANE_OF(lane, other.lanes) check(in_lane(other.event, lane));
    }
  }

  // A strong write happens before a strong read that returns its value, even with no fence. That
  // lets the last block reset a flag with a plain store. And if several threads have stored the
  // same value, a read need follow only one of them. A full list may have lost the access that is
  // sought.
  [[gnu::cold]] bool follows_one_that_knows_the_value(const Cell& cell, Action action,
                                                      unsigned thread, const Clock& clock) const {
    for (uint32_t at = cell.others; at; at = others_[at].next)
      if (const Other& other = others_[at]; other.knows_the_value && other.event.action == action)
        EACH_LANE_OF(lane, other.lanes)
          if (others_[cell.others].length == limit_ ||
              clock.is_ordered(in_lane(other.event, lane), thread))
            return true;
    return false;
  }

  [[gnu::noinline]] void remember(Cell& cell, const Event& event, const Clock& clock,
                                  bool is_a_rewrite, bool joins_chain) {
    if (reads(event.action)) return list(cell, event, clock);
    Event displaced = std::exchange(cell.write, event);
    if (!is_a_rewrite && !is_strong(event.action)) return forget_others(cell);
    for (uint32_t at = cell.others; at && !is_a_rewrite; at = others_[at].next)
      others_[at].knows_the_value = false;
    if (!displaced.time) return;
    if (are_both_strong(displaced, event) && displaced.scope == event.scope &&
        (joins_chain || clock.is_ordered(displaced, event.thread)))
      return;
    if (is_a_rewrite) displaced.action = Action::rewrite;
    list(cell, displaced, clock);
    cell.lists_a_write = true;
  }

  void forget_others(Cell& cell) {
    while (const uint32_t at = cell.others)
      cell.others = std::exchange(others_[at].next, std::exchange(unused_, at));
    cell.lists_a_write = false;
  }

  void list(Cell& cell, const Event& event, const Clock& clock) {
    const uint32_t lane = 1u << event.thread % WARP_SIZE, first = cell.others;
    Other entry = {event, lane, first, uint8_t(others_[first].length + 1),
                   event.action == Action::atomic_read || event.action == Action::rewrite};
    if (Other& latest = others_[first]; first) {
      const Event& earlier = latest.event;
      bool replaces = latest.length == limit_;
      if (earlier.block == event.block && earlier.thread / WARP_SIZE == event.thread / WARP_SIZE &&
          earlier.action == event.action && earlier.scope == event.scope) {
        if (earlier.time == event.time && earlier.site == event.site) {
          latest.lanes |= lane, latest.knows_the_value |= entry.knows_the_value;
          return;
        }
        bool is_ordered = reads(event.action) && !keeps_every_read_;
        EACH_LANE_OF(other, latest.lanes)
          is_ordered = is_ordered && clock.is_ordered(in_lane(earlier, other), event.thread);
        replaces |= is_ordered;
      }
      if (replaces) {
        // A full list keeps its oldest entries, and the latest of two different blocks.
        if (earlier.block != event.block) overwrite(others_[latest.next], latest);
        return overwrite(latest, entry);
      }
    }
    if (unused_) {
      cell.others = std::exchange(unused_, others_[unused_].next);
      others_[cell.others] = entry;
    } else {
      cell.others = others_.size();
      others_.push_back(entry);
    }
  }

  static void overwrite(Other& entry, const Other& with) {
    entry.event = with.event, entry.lanes = with.lanes,
    entry.knows_the_value = with.knows_the_value;
  }

  Bitmap<1> written_;
  std::vector<FirstWrite> first_writes_;
  std::vector<Cell> cells_;
  std::vector<Other> others_ = std::vector<Other>(1);  // Index 0 ends a list.
  uint32_t unused_ = 0;                                // the list of entries to reuse
  uint8_t shift_ = 4, limit_;
  bool keeps_every_read_;
};

}  // namespace emulator
