// Counts what each warp's memory instructions would cost: sectors fetched, and bank conflicts.
#pragma once

#include <algorithm>
#include <vector>

#include "access.h"

namespace emulator {

// A request is a single memory instruction of a single warp.
struct Request {
  bool shared, store;
  uint64_t size;
  uint64_t addresses[WARP_SIZE];  // zero where a lane takes no part

  void count(Traffic& total) const {
    if (shared) {
      ++(store ? total.shared_stores : total.shared_loads);
      total.bank_conflicts += bank_conflicts();
    } else {
      ++(store ? total.global_stores : total.global_loads);
      (store ? total.global_store_sectors : total.global_load_sectors) +=
          touched(SECTOR_BYTES, 0, WARP_SIZE).size();
    }
  }

 private:
  static constexpr unsigned SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4;

  std::vector<uint64_t> touched(unsigned unit, unsigned first_lane, unsigned lanes) const {
    std::vector<uint64_t> units;
    for (unsigned lane = first_lane; lane < first_lane + lanes; ++lane)
      if (const uint64_t address = addresses[lane])
        for (uint64_t i = address / unit; i <= (address + size - 1) / unit; ++i) units.push_back(i);
    std::sort(units.begin(), units.end());
    units.erase(std::unique(units.begin(), units.end()), units.end());
    return units;
  }

  // 8-byte accesses are served a half warp at a time, and 16-byte ones a quarter. Each group
  // takes as many passes as its busiest bank has distinct words; all but one are conflicts.
  unsigned bank_conflicts() const {
    const unsigned lanes = size >= 16 ? 8 : size >= 8 ? 16 : 32;
    unsigned conflicts = 0;
    for (unsigned first = 0; first < WARP_SIZE; first += lanes) {
      unsigned words[BANKS] = {}, passes = 1;
      for (uint64_t word : touched(BANK_BYTES, first, lanes))
        passes = std::max(passes, ++words[word % BANKS]);
      conflicts += passes - 1;
    }
    return conflicts;
  }
};

}  // namespace emulator
