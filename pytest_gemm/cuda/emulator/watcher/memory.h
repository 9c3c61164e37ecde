// Judges each access before it happens: bounds, then races.
#pragma once

#include "races.h"

namespace emulator {

class Memory {
 public:
  struct Area {
    Region region;
    History history;
    bool is_written = false;  // in this launch
  };

  // In the order of the launch's regions.
  std::vector<Area>& areas() { return areas_; }

  void start_launch() {
    for (unsigned i = 0; i < launch->region_count; ++i)
      areas_.push_back({launch->regions[i], History(launch->regions[i])});
  }

  void end_launch() { areas_.clear(); }

  // All ones is a NaN in every float format, so a result that uses unwritten memory shows it.
  void start_block() {
    for (const Area& area : areas_)
      if (area.region.space == Space::shared)
        memset(reinterpret_cast<void*>(area.region.begin), 0xff, area.region.size);
  }

  // Returns where the access lands, if it may go ahead.
  [[gnu::always_inline]] Space check(Event event, uint64_t address, uint64_t size) {
    const bool reading = reads(event.action);
    if (!reading) suspect_write.settle();
    for (Area& area : areas_) {
      if (!contains(area.region, address, size, reading)) continue;
      const Space space = area.region.space;
      if (space == Space::input && !reading) fail(Problem::input_written, event, address, size);
      area.is_written |= !reading;
      if (space == Space::output || space == Space::shared)
        area.history.record(event, address, size);
      return space;
    }
    fail(Problem::out_of_bounds, event, address, size);
  }

  // Does what `check` does in the commonest cases. In any other it does nothing, and says so.
  [[gnu::always_inline]] bool admit_plainly(uint32_t site, Action action, uint64_t address,
                                            uint64_t size) {
    if (action != Action::read && suspect_write.is_held()) return false;
    for (Area& area : areas_) {
      const Region& region = area.region;
      if (address - region.begin >= region.size) continue;
      if (address - region.begin + size > region.size || region.pitch != 0) return false;
      if (region.space == Space::input) return action == Action::read;
      return region.space == Space::shared &&
             area.history.record_plainly(site, action, address, size);
    }
    return false;
  }

 private:
  static bool contains(const Region& region, uint64_t address, uint64_t size, bool reading) {
    const uint64_t offset = address - region.begin, slack = reading ? region.overread : 0;
    if (offset >= region.size + slack || offset + size > region.size + slack) return false;
    if (region.row + slack >= region.pitch) return true;
    return offset % region.pitch + size <= region.row + slack;
  }

  std::vector<Area> areas_;
};

inline Memory memory;

}  // namespace emulator
