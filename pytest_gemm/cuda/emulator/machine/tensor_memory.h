// Implements the allocation of tensor memory, and the loads and stores between it and registers.
#pragma once

#include "wgmma.h"

namespace emulator {

inline TensorMemory& tensor_memory_of(Block& block) {
  if (!block.tensor_memory) block.tensor_memory = std::make_unique<TensorMemory>(block.grid.races);
  return *block.tensor_memory;
}

// Returns a bit for each unit of allocation that some columns touch.
inline uint32_t units_of(uint32_t column, uint32_t count) {
  return (2u << (column + count - 1) / TensorMemory::UNIT) - (1u << column / TensorMemory::UNIT);
}

// Checks an access to the same columns in some lanes. `halves` has a bit for each 16 lanes.
inline TensorMemory& access_tensor_memory(Block& owner, Block& user, const Trace& trace,
                                          unsigned halves, uint32_t column, uint32_t count,
                                          bool uses_values) {
  note_use_of(owner, user, trace);
  TensorMemory& memory = tensor_memory_of(owner);
  if (column + count > TensorMemory::COLUMNS || units_of(column, count) & ~memory.allocated)
    fail_with(FaultCode::outside_tensor_memory, trace.event, column, column + count - 1);
  AsynchronousHistory::Sweep sweep(memory.history, trace, user.clock);
  EACH_LANE_OF(half, halves) {
    const uint32_t first = TensorMemory::history_cell(16 * half, column);
    if (uses_values && user.unwritten_read.code == FaultCode::none &&
        !memory.history.is_written(first))
      user.unwritten_read = {FaultCode::unwritten,           Omission::none, trace.event, {}, {},
                             TENSOR_MEMORY_BASE + 16 * first};
    for (uint32_t at = column; at < column + count; ++at)
      sweep.add(TensorMemory::history_cell(16 * half, at));
  }
  return memory;
}

// Returns the value that all the lanes of a warp must have in a register.
inline uint32_t uniform(const Warp& warp, int32_t operand) {
  const uint32_t* const values = warp.row(operand);
  EACH_LANE(lane)
    if (values[lane] != values[0]) fail_here(warp, FaultCode::divergent_fragment, 1u << lane);
  return values[0];
}

inline uint32_t allocation_size(const Warp& warp, int32_t operand) {
  const uint32_t columns = uniform(warp, operand);
  if (!std::has_single_bit(columns) || columns < TensorMemory::UNIT ||
      columns > TensorMemory::COLUMNS)
    fail_with(FaultCode::invalid_allocation, event_of(warp, FULL_WARP), columns);
  return columns;
}

// Operands: the address that receives the first column, and the number of columns.
inline void allocate_tensor_memory(Warp& warp, Operands at) {
  if (!warp_has_converged(warp)) return;
  TensorMemory& memory = tensor_memory_of(*warp.block);
  const Event event = event_of(warp, FULL_WARP);
  if (!memory.may_allocate) fail(FaultCode::allocation_not_permitted, event);
  const uint32_t count = allocation_size(warp, at[ADDRESS]);
  uint32_t first[WARP_SIZE] = {};
  for (; units_of(first[0], count) & memory.allocated;)
    if ((first[0] += count) == TensorMemory::COLUMNS)
      fail_with(FaultCode::tensor_memory_exhausted, event, count,
                std::popcount(memory.allocated) * TensorMemory::UNIT);
  memory.allocated |= units_of(first[0], count), ++memory.allocations,
      memory.last_allocation = event;
  for (unsigned lane = 0; lane < TensorMemory::LANES; lane += 16)  // Set bits are a NaN.
    memset(&memory.at(lane, first[0]), 0xff, 16 * count * sizeof(uint32_t));
  Lanes to(warp, at, 1, 4, Action::write);
  write<4>(warp, to, reinterpret_cast<const char*>(first));
  warp.block->clock.sync_lanes(warp.index, FULL_WARP), warp.block->idleness.end();
}

// Operands: the first column, and the number of columns.
inline void free_tensor_memory(Warp& warp, Operands at) {
  if (!warp_has_converged(warp)) return;
  Block& block = *warp.block;
  const uint32_t first = uniform(warp, at[0]) & 0xffff, count = allocation_size(warp, at[1]);
  TensorMemory& memory = access_tensor_memory(
      block, block, {event_of(warp, FULL_WARP, Action::deallocation)}, 0xff, first, count, false);
  memory.allocated &= ~units_of(first, count);
  for (uint32_t cell = TensorMemory::history_cell(0, first);
       cell < TensorMemory::history_cell(0, first + count); ++cell)
    memory.history.forget(cell);
}

// Returns the lane and the column that a thread's register holds, as in CuTe's TMEM_LOAD atoms.
// The upper 16 threads of the last shape have a further offset.
inline std::pair<unsigned, unsigned> position_in(TensorMemoryShape shape, unsigned thread,
                                                 unsigned index) {
  using enum TensorMemoryShape;
  switch (shape) {
    case of_32x32b: return {thread, index};
    case of_16x64b: return {thread / 4 + thread % 2 * 8, thread / 2 % 2 + index * 2};
    case of_16x128b: return {thread / 4 + index % 2 * 8, thread % 4 + index / 2 * 4};
    case of_16x256b:
      return {thread / 4 + index / 2 % 2 * 8, thread % 4 * 2 + index % 2 + index / 4 * 8};
    default: return {thread % 16, index};
  }
}

// Operands: whether it is a load, the shape, whether a register holds the low halves of two cells,
// the offset of the upper threads, the address, the number of registers, and those.
inline void move_tensor_memory(Warp& warp, Operands at) {
  if (!warp_has_converged(warp)) return;
  Block& block = *warp.block;
  const bool is_load = at[0], is_packed = at[2];
  const auto shape = TensorMemoryShape(at[1]);
  const uint32_t address = uniform(warp, at[4]), count = at[5], upper_offset = at[3];
  // A warp reaches only its own quarter of the lanes, whichever quarter the address names.
  const bool is_whole = shape == TensorMemoryShape::of_32x32b;
  const unsigned first_lane =
      warp.index % WARPGROUP * WARP_SIZE + (is_whole ? 0 : address >> 16 & 16);
  const uint32_t first = address & 0xffff,
                 columns = (position_in(shape, WARP_SIZE - 1, count - 1).second + 1) << is_packed;
  const Trace trace = {
      event_of(warp, FULL_WARP, is_load ? Action::tensor_memory_read : Action::tensor_memory_write),
      is_load
          ? block.clock.completion(Queue::tensor_memory_loads, warp.index, ++warp.queues.loads)
          : block.clock.completion(Queue::tensor_memory_stores, warp.index, ++warp.queues.stores)};
  if (is_load) remark_unless_fenced(warp, Remark::no_tcgen05_fence);
  const unsigned halves = (is_whole ? 3 : 1) << first_lane / 16;
  TensorMemory& memory = access_tensor_memory(block, block, trace, halves, first, columns, is_load);
  if (upper_offset)
    access_tensor_memory(block, block, trace, halves, first + upper_offset, columns, is_load);
  for (uint32_t index = 0; index < count; ++index) {
    uint32_t* const values = warp.row(at[6 + index]);
    EACH_LANE(thread) {
      const auto [down, along] = position_in(shape, thread, index);
      const unsigned lane = first_lane + down,
                     column = first + (along << is_packed) + thread / 16 * upper_offset;
      uint32_t &value = values[thread], &low = memory.at(lane, column);
      if (!is_packed) is_load ? value = low : low = value;
      else if (is_load) value = (low & 0xffff) | memory.at(lane, column + 1) << 16;
      else low = value & 0xffff, memory.at(lane, column + 1) = value >> 16;
    }
  }
}

inline void define_tensor_memory() {
  define("tmem.allocate", "", allocate_tensor_memory);
  // The two blocks of a pair allocate together.
  define("tmem.meet_peer", "", [](Warp& warp, Operands) {
    Block& peer = block_of_rank(warp, warp.block->rank ^ 1, event_of(warp, warp.mask));
    if (tensor_memory_of(peer).allocations < tensor_memory_of(*warp.block).allocations)
      retry(warp, FaultCode::cluster_deadlock);
  });
  define("tmem.free", "", free_tensor_memory);
  define("tmem.relinquish", "", [](Warp& warp, Operands) {
    if (warp_has_converged(warp)) tensor_memory_of(*warp.block).may_allocate = false;
  });
  define("tmem.move", "", move_tensor_memory);
  define("tmem.wait", "ld", [](Warp& warp, Operands) {
    if (warp_has_converged(warp)) finish_loads(warp, warp.queues.loads);
  });
  define("tmem.wait", "st", [](Warp& warp, Operands) {
    if (!warp_has_converged(warp)) return;
    Clock& clock = warp.block->clock;
    clock.acquire(
        warp.index, FULL_WARP,
        VectorClock(clock.completion(Queue::tensor_memory_stores, warp.index, warp.queues.stores)));
  });
}

}  // namespace emulator
