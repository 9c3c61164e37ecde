// Checks each access before it happens, first for bounds and then for races.
#pragma once

#include "races.h"

namespace emulator {

class Memory {
 public:
  struct Area {
    Region region;
    ShadowMemory shadow;
    bool is_written = false;  // in this launch
  };

  // The areas are in the order of the launch's regions.
  std::vector<Area>& areas() { return areas_; }

  void start_launch() {
    for (unsigned i = 0; i < launch->region_count; ++i)
      areas_.push_back({launch->regions[i], ShadowMemory(launch->regions[i])});
  }

  void end_launch() { areas_.clear(); }

  // Set bits are a NaN in every floating-point dtype, so a use of unwritten memory shows.
  void start_block() {
    for (const Area& area : areas_)
      if (area.region.space == Space::shared)
        memset(reinterpret_cast<void*>(area.region.begin), 0xff, area.region.size);
  }

  // Ends the launch if the access is illegal.
  [[gnu::always_inline]] void check(Event event, uint64_t address, uint64_t size) {
    const bool reading = reads(event.action);
    if (!reading) pending_write_race.resolve();
    for (Area& area : areas_) {
      if (!contains(area.region, address, size, reading)) continue;
      const Space space = area.region.space;
      if (space == Space::input && !reading) fail(FaultCode::input_written, event, address, size);
      area.is_written |= !reading;
      if (space == Space::output || space == Space::shared)
        area.shadow.record(event, address, size);
      return;
    }
    fail(FaultCode::out_of_bounds, event, address, size);
  }

  // This is the fast path of `check`. If it does not apply, it does nothing and returns false.
  [[gnu::always_inline]] bool try_check(uint32_t site, Action action, uint64_t address,
                                        uint64_t size) {
    if (action != Action::read && pending_write_race.is_held()) return false;
    for (Area& area : areas_) {
      const Region& region = area.region;
      if (address - region.begin >= region.size) continue;
      if (address - region.begin + size > region.size || region.pitch != 0) return false;
      if (region.space == Space::input) return action == Action::read;
      return region.space == Space::shared &&
             area.shadow.try_record(site, action, address, size);
    }
    return false;
  }

 private:
  static bool contains(const Region& region, uint64_t address, uint64_t size, bool reading) {
    const uint64_t offset = address - region.begin, overread = reading ? region.overread : 0;
    if (offset >= region.size + overread || offset + size > region.size + overread) return false;
    if (region.row + overread >= region.pitch) return true;
    return offset % region.pitch + size <= region.row + overread;
  }

  std::vector<Area> areas_;
};

inline Memory memory;

}  // namespace emulator
