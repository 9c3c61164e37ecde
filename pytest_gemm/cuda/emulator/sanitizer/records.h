// Defines the records that Python and the virtual machine exchange. records.py mirrors them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace emulator {

constexpr unsigned WARP_SIZE = 32, FULL_WARP = 0xffffffff;

struct uint3 {
  unsigned x, y, z;
};

enum class Space : uint32_t { input, output, shared, variable };

// A kernel may access these `size` bytes, which are in rows of `row` bytes that are `pitch` apart.
struct Region {
  uint64_t begin, size, row, pitch;
  uint64_t overread;  // how far past a row it may also read
  Space space;
};

enum class Action : uint8_t { read, write, atomic, unknown, atomic_read, copy };

enum class FaultCode : uint32_t {
  none,
  out_of_bounds,
  misaligned,
  input_written,
  race,
  race_between_blocks,
  divergent_barrier,
  warp_deadlock,
  lane_outside_mask,
  divergent_fragment,
  fragment_stride,
  trapped,
  out_of_memory,
  unwritten,
  missing_wait,
  outside_locals,
  misaligned_local,
  barrier_deadlock,
  // The rest are limits of the emulator, and not bugs of the kernel.
  not_emulated,
  waits_for_block,
  split_collective,
};

// An access or a synchronisation by a thread. `site` indexes the kernel's table of source lines.
struct Event {
  uint32_t time, site;
  uint16_t thread;
  Action action;
};

struct Fault {
  FaultCode code;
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
  Fault unwritten_read;  // the first such read, which is a bug only if its value is used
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
