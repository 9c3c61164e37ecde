// Reads a tensor map, finds the rows of a box in global memory, and lets a kernel change a map.
#pragma once

#include "fragments.h"
#include "ordering.h"
#include "swizzle.h"

namespace emulator {

// The element codes after those of MAP_ELEMENTS are packed: 4 bits, and then 4 and 6 bits with each
// 16 values padded to 16 bytes in shared memory.
constexpr unsigned MAP_ELEMENT_BITS[] = {8,  16, 32, 32, 64, 64, 16, 32,
                                         32, 64, 16, 32, 32, 4,  4,  6};
constexpr unsigned FIRST_TF32 = 11, FIRST_PACKED = 13, FIRST_PADDED = 14;

// Returns the map that one lane's copy names, after checking it.
[[gnu::noinline]] inline TensorMap tensor_map_at(const Warp& warp, unsigned lane,
                                                 uint64_t address) {
  const Event event = event_of(warp, 1u << lane, Action::read);
  if (is_shared(address) || is_local(address)) fail(FaultCode::misplaced_tensor_map, event);
  locate_run(warp, event, address, sizeof(TensorMap), 64)
      .first.area->read_run(event, address, sizeof(TensorMap), warp.block->clock);
  if (const auto use = warp.block->maps_in_use.find(address);
      use != warp.block->maps_in_use.end() && use->second.change.time)
    fail(FaultCode::stale_tensor_map, event, address, sizeof(TensorMap), use->second.change);
  const TensorMap map = *reinterpret_cast<const TensorMap*>(address);
  if (map.rejection) fail_with(FaultCode::rejected_tensor_map, event, map.rejection);
  bool is_valid = map.last_axis < 5 && map.element < std::size(MAP_ELEMENT_BITS) &&
                  map.swizzle <= 4 && map.address && map.address % 16 == 0;
  for (unsigned axis = 0; is_valid && axis <= map.last_axis; ++axis)
    is_valid = map.box[axis] - 1 < 256 && map.steps[axis] - 1 < 8 &&
               (!axis || map.strides[axis - 1] % 16 == 0);
  if (!is_valid || map.box[0] * MAP_ELEMENT_BITS[map.element] % 128)
    fail(FaultCode::invalid_tensor_map, event);
  if (map.interleave || map.swizzle == 4 || map.atomicity == 2)
    fail(FaultCode::tensor_map_not_emulated, event);
  return map;
}

// A box is a list of rows. Each is contiguous in global memory, and may be partly out of bounds.
class Box {
 public:
  // With `gathers`, the coordinates are a column and then four rows.
  Box(const TensorMap& map, std::span<const int32_t> coordinates, bool gathers, const Event& event)
      : map(map), coordinates_(coordinates), gathers_(gathers) {
    if (const unsigned rank = gathers ? 2 : coordinates.size(); rank != map.last_axis + 1u)
      fail_with(FaultCode::tensor_map_rank, event, rank, map.last_axis + 1);
    if (int64_t(coordinates[0]) * bits() % 128)
      fail_with(FaultCode::misaligned_coordinate, event, coordinates[0], bits());
    uint64_t count = gathers ? 4 : 1;
    for (unsigned axis = 1; axis <= map.last_axis && !gathers; ++axis) count *= length(axis);
    if (count * row_bytes() > SLOT) fail_with(FaultCode::bulk_size, event, count * row_bytes());
    rows = count;
    if (map.swizzle) swizzle = {16u << map.swizzle, map.atomicity ? 16u + 16 * map.atomicity : 16};
    if (map.swizzle && cells_in_a_row() * 16 > swizzle.width)
      fail(FaultCode::invalid_tensor_map, event);
  }

  const TensorMap& map;
  uint32_t rows;
  Swizzle swizzle;

  unsigned bits() const { return MAP_ELEMENT_BITS[map.element]; }
  uint32_t row_bytes() const { return map.box[0] * bits() / 8; }  // in global memory
  uint32_t bytes() const { return rows * row_bytes(); }

  // This is how many bytes of global memory each cell of shared memory holds.
  uint32_t cell_bytes() const { return map.element >= FIRST_PADDED ? 2 * bits() : 16; }
  uint32_t cells_in_a_row() const { return row_bytes() / cell_bytes(); }
  // In shared memory, a row that is narrower than its swizzle is padded.
  uint32_t pitch() const { return std::max(cells_in_a_row() * 16, swizzle.width); }

  // Calls `visit(address, offset, size)` for the part of each row that is within the tensor. The
  // offset counts the bytes of the box, with its rows side by side. A store writes whole cells, so
  // it goes past the end of a row that is not a multiple of 16 bytes.
  template <class Visit>
  void each_run(bool is_a_store, Visit visit) const {
    const int64_t unit = is_a_store ? 8 * cell_bytes() / bits() : 1, column = coordinates_[0],
                  begin = std::max<int64_t>(column, 0),
                  end = std::min(column + map.box[0], (map.sizes[0] + unit - 1) / unit * unit);
    for (uint32_t row = 0; row < rows && begin < end; ++row) {
      uint64_t address = map.address + begin * bits() / 8;
      bool is_inside = true;
      for (uint32_t axis = 1, rest = row; axis <= map.last_axis; rest /= length(axis++)) {
        const int64_t index =
            gathers_ ? coordinates_[1 + row]
                     : int64_t(coordinates_[axis]) + rest % length(axis) * map.steps[axis];
        is_inside &= uint64_t(index) < map.sizes[axis];
        address += index * map.strides[axis - 1];
      }
      if (is_inside)
        visit(address, row * row_bytes() + (begin - column) * bits() / 8,
              (end - begin) * bits() / 8);
    }
  }

 private:
  uint32_t length(unsigned axis) const {
    return (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
  }

  std::span<const int32_t> coordinates_;
  bool gathers_;
};

// A copy may read its map until it completes, or until its thread has waited for its bulk group.
inline void note_use_of_map(const Warp& warp, uint64_t address, const Trace& copy) {
  const unsigned thread = copy.event.thread;
  const uint32_t group = warp.queues.bulk_groups[thread % WARP_SIZE] + 1;
  warp.block->maps_in_use[address] = {
      copy.event,
      {},
      copy.completion,
      warp.block->clock.completion(Queue::bulk_reads, thread, group)};
}

inline void define_tensor_map_changes() {
  // The operand is the address of a map, which an ordinary store is about to change.
  define("tensormap.follow", "", [](Warp& warp, Operands at) {
    const Lanes lanes(warp, at, warp.mask, 1, Action::write);
    EACH_LANE_OF(lane, lanes.mask)
      if (!is_shared(lanes.address(lane))) warp.block->maps_in_use[lanes.address(lane)];
  });
  // Operands: the address in global memory, and that in shared memory. Each lane copies a word.
  define("tensormap.copy", "", [](Warp& warp, Operands at) {
    if (!warp_has_converged(warp)) return;
    const auto words = [&](Operands address, Action action) {
      return Lanes(event_of(warp, FULL_WARP, action), FULL_WARP, 4,
                   Lanes(warp, address, FULL_WARP, 1, action).first(),
                   [](unsigned lane) { return 4 * lane; });
    };
    Lanes to = words(at, Action::write), from = words(at + ADDRESS, Action::read);
    alignas(64) char bytes[sizeof(TensorMap)];
    read<4>(warp, from, bytes), write<4>(warp, to, bytes);
    warp.block->clock.sync_lanes(warp.index, FULL_WARP);
  });
  define("tensormap.acquire", "", [](Warp& warp, Operands at) {
    const Lanes lanes(warp, at, warp.mask, 1, Action::read);
    EACH_LANE_OF(lane, lanes.mask) warp.block->maps_in_use[lanes.address(lane)].change = {};
  });
}

}  // namespace emulator
