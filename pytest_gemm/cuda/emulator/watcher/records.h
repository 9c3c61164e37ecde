// What Python and the runtime tell each other. records.py mirrors every type here.
#pragma once

#include "../include/emulator.h"

namespace emulator {

enum class Space : uint32_t { input, output, shared, variable };

// Memory that a kernel may touch: `size` bytes, in rows of `row` bytes that are `pitch` apart.
struct Region {
  uint64_t begin, size, row, pitch;
  uint64_t overread;  // how far past a row it may also read
  Space space;
};

enum class Action : uint8_t { read, write, atomic, unknown, atomic_read, copy };

enum class Problem : uint32_t {
  none,
  out_of_bounds,
  misaligned,
  input_written,
  race,
  race_between_blocks,
  divergent_barrier,
  stuck_warp,
  lane_outside_mask,
  divergent_fragment,
  fragment_stride,
  trapped,
  out_of_memory,
  unwritten,
  missing_wait,
  outside_locals,
  misaligned_local,
  stuck_barrier,
  // These are limits of the emulator, and no fault of the kernel's.
  lacking,
  waits_for_block,
  split_collective,
};

// One thread doing one thing. `site` is the front end's name for a place in the source.
struct Event {
  uint32_t time, site;
  uint16_t thread;
  Action action;
};

struct Fault {
  Problem problem;
  Event event, earlier;
  uint64_t address, size;
  uint3 block;
};

struct Traffic {
  uint64_t global_loads, global_load_sectors, global_stores, global_store_sectors;
  uint64_t shared_loads, shared_stores, bank_conflicts, barriers, matrix_multiplies;
  uint64_t asynchronous_copies, blocks;
};

struct Launch {
  uint3 grid, block;
  const void* const* arguments;
  const Region* regions;
  uint32_t region_count;
  bool backward, counting;
  Traffic traffic;
  Fault fault;
  Fault unwritten_read;  // the first of shared memory, which is a fault only if its value is used
};

inline Launch* launch;

constexpr bool reads(Action action) {
  return action == Action::read || action == Action::atomic_read;
}

constexpr bool is_atomic(Action action) {
  return action == Action::atomic || action == Action::atomic_read;
}

inline uint3 unflatten(uint64_t i, uint3 size) {
  return {unsigned(i % size.x), unsigned(i / size.x % size.y), unsigned(i / size.x / size.y)};
}

}  // namespace emulator
