// Holds what warps and blocks remember of their mbarriers and their asynchronous operations.
#pragma once

#include <map>

#include "../sanitizer/asynchronous.h"
#include "../sanitizer/global_memory.h"

namespace emulator {

struct MemoryBarrier {
  uint64_t address;
  Event initialisation;
  int32_t expected, pending;  // arrivals
  uint32_t phase;
  uint32_t expected_bytes, copied_bytes;  // in the current phase

  // This counts the phases of every mbarrier that has been at the address.
  Completion ended;
  VectorClock released;

  // These describe the last three phases that have ended, the latest first.
  struct Phase {
    VectorClock released;
    Event last_arrival, last_copy;
    Completion last_commit;  // of tcgen05, if one has arrived
    uint32_t expected_bytes;
  } past[3];

  Trace last_copy;
  Completion last_commit;  // in the current phase
  uint32_t polling_warps;  // a bit for each
  bool has_remote_arrivals;

  // These are kept to explain a fault.
  Event last_arrival, last_expectation;
  bool was_waited_for, has_skipped_a_phase;

  Completion current_phase() const { return {ended.queue, ended.count + 1}; }
};

// Returns what an atomic stores, given the old value and its two sources.
using Update = uint64_t (*)(uint64_t, uint64_t, uint64_t);

// A bulk store has read shared memory, but its bytes reach global memory only once it is waited
// for.
struct PendingStore {
  struct Run {
    GlobalArea* area;
    uint64_t address;
    uint32_t offset, size;  // in `bytes`
  };

  Event event;
  uint32_t group;
  Update reduce;  // or null for a plain copy
  unsigned element_size;
  std::vector<char> bytes;
  std::vector<Run> runs;
};

// Finds the runs of a block's pending stores by their address.
class StoresInFlight {
 public:
  bool is_empty() const { return runs_.empty(); }

  void add(const PendingStore& store, const PendingStore::Run& run) {
    runs_.emplace(run.address, Entry{store.event, &store.bytes[run.offset], run.size});
    longest_ = std::max(longest_, run.size);
  }

  void remove(const PendingStore& store, const PendingStore::Run& run) {
    auto entry = runs_.lower_bound(run.address);
    while (entry->second.values != &store.bytes[run.offset]) ++entry;
    runs_.erase(entry);
  }

  // Fails if an access meets one of them. If it is another such store, it passes its `values`.
  [[gnu::noinline]] void check(const Event& event, uint64_t address, uint32_t size,
                               const char* values = nullptr) const {
    for (auto run = runs_.upper_bound(address - longest_);
         run != runs_.end() && run->first < address + size; ++run) {
      const auto& [begin, entry] = *run;
      const bool is_a_repeat = values && begin == address && entry.size == size &&
                               entry.event.action == event.action &&
                               !memcmp(values, entry.values, size);
      if (begin + entry.size > address && !is_a_repeat &&
          !(is_strong(event.action) && is_strong(entry.event.action)))
        fail(FaultCode::store_in_flight, event, std::max(address, begin), 1, entry.event);
    }
  }

 private:
  struct Entry {
    Event event;
    const char* values;
    uint32_t size;
  };

  std::multimap<uint64_t, Entry> runs_;
  uint32_t longest_ = 0;
};

// Follows a tensor map in global memory, which a kernel may change between two copies.
struct MapInUse {
  Event last_copy, change;  // The change has the time 0 once a fence has acquired it.
  Completion of_the_copy, of_its_group;
};

// Says which instruction's result a register holds. See ptx/pending_registers.py.
struct PendingResult {
  Pending source;
  uint32_t count, site;  // `count` is its place in its queue, or 0 for an ordinary value.
};

struct WarpQueues {
  uint32_t bulk_groups[WARP_SIZE], tcgen05_commits[WARP_SIZE];  // that each lane has made
  uint32_t wgmma_groups, finished_wgmma_groups;
  bool has_issued_wgmma, has_fenced;                  // by wgmma.fence or tcgen05.fence
  uint32_t loads, finished_loads, stores;             // of tensor memory
  unsigned in_cluster_barrier, past_cluster_barrier;  // lanes
  uint32_t registers;                                 // for each thread, if setmaxnreg has set them
  Event wait_for_registers;                           // Its time is 0 unless the warp is waiting.

  struct Wait {
    Event event;
    const MemoryBarrier* barrier;
    bool is_over;
  } last_wait;
};

constexpr unsigned WARPGROUP = 4;  // warps

// This holds what the warps had done when they committed each of their latest groups of wgmma.
struct Warpgroup {
  VectorClock released[8];
};

// A cell holds 32 bits. Each 16 lanes are stored as the registers of an accumulator (fragments.h).
struct TensorMemory {
  static constexpr unsigned LANES = 128, COLUMNS = 512, UNIT = 32;

  explicit TensorMemory(Races& races) : history(TENSOR_MEMORY_BASE, races) {
    history.reset(COLUMNS * LANES / 16);
  }

  static unsigned index(unsigned lane, unsigned column) {
    const unsigned row =
        (lane / 16 * (COLUMNS / 8) + column / 8) * 4 + lane / 8 % 2 * 2 + column % 2;
    return row * WARP_SIZE + lane % 8 * 4 + column % 8 / 2;
  }

  uint32_t& at(unsigned lane, unsigned column) { return cells[index(lane, column)]; }

  static uint32_t history_cell(unsigned lane, unsigned column) {
    return column * (LANES / 16) + lane / 16;
  }

  alignas(64) uint32_t cells[LANES * COLUMNS];
  AsynchronousHistory history;
  uint32_t allocated = 0;  // a bit for each unit of columns
  uint32_t allocations = 0;
  Event last_allocation = {};
  bool may_allocate = true;
};

}  // namespace emulator
