// Implements TMA: the bulk copies of tensors and of plain bytes, with multicast and reductions.
#pragma once

#include "atomics.h"
#include "memory_barriers.h"
#include "tensor_maps.h"

namespace emulator {

// Says where the bytes of a copy lie in shared memory.
struct SharedTile {
  uint32_t rows, cells_in_a_row, pitch, cell_bytes;
  Swizzle swizzle;
  unsigned alignment;

  static SharedTile of_bytes(uint32_t size) { return {1, size / 16, size, 16, {}, 16}; }
  static SharedTile of(const Box& box) {
    return {box.rows, box.cells_in_a_row(), box.pitch(), box.cell_bytes(), box.swizzle, 128};
  }

  // Calls `visit(offset, cell)` for each cell, where `cell` counts them in the order of the data.
  template <class Visit>
  void each_cell(const Block& owner, uint32_t start, const Event& event, Visit visit) const {
    for (uint32_t row = 0, cell = 0; row < rows; ++row)
      for (uint32_t column = 0; column < cells_in_a_row; ++column) {
        const uint32_t offset = swizzle(start + row * pitch + column * 16);
        if (offset + 16 > owner.shared.size())
          fail(FaultCode::out_of_bounds, event, SHARED_BASE + SLOT_MARGIN + offset, 16);
        visit(offset, cell++);
      }
  }
};

// Carries out one lane's bulk copy. Its operands are those of ptx/rules/bulk_copies.py.
class BulkCopy {
 public:
  struct Form {
    Address to, from, barrier;     // A tensor map stands in the place of a global address.
    int32_t size, multicast_mask;  // These two are registers, and the second may be -1.
    int32_t is_from_shared, is_to_shared, signals_a_pair, gathers;
    int32_t reduction, element;  // indices into REDUCTIONS and MAP_ELEMENTS
    int32_t rank, coordinates[5];
  };

  BulkCopy(Warp& warp, unsigned lane, const Form& form)
      : warp_(warp), block_(*warp.block), lane_(lane), form_(form) {}

  void run() {
    ++block_.traffic.asynchronous_copies;
    const size_t earlier_stores = block_.pending_stores.size();
    form_.rank ? copy_box() : copy_bytes();
    for (const PendingStore& store : std::span(block_.pending_stores).subspan(earlier_stores))
      for (const PendingStore::Run& run : store.runs) block_.stores_in_flight.add(store, run);
  }

 private:
  void copy_box() {
    int32_t coordinates[5];
    for (int axis = 0; axis < form_.rank; ++axis)
      coordinates[axis] = value(form_.coordinates[axis]);
    map_address_ = address(form_.is_to_shared ? form_.from : form_.to);
    const TensorMap map = tensor_map_at(warp_, lane_, map_address_);
    const Box box(map, std::span(coordinates, form_.rank), form_.gathers, event(Action::unknown));
    element_ = map.element, bytes_.resize(box.bytes());
    if (form_.is_to_shared) return load_box(box);
    if (const int32_t least = *std::min_element(coordinates, coordinates + form_.rank); least < 0)
      fail_with(FaultCode::negative_coordinate, event(Action::unknown), least);
    read_shared(SharedTile::of(box), group());
    PendingStore& store = start_store();
    box.each_run(true, [&](uint64_t to, uint32_t offset, uint32_t size) {
      add_run(store, to, offset, size);
    });
  }

  uint32_t value(int32_t operand) const { return warp_.row(operand)[lane_]; }
  Event event(Action action) const { return event_of(warp_, 1u << lane_, action); }
  uint64_t address(const Address& operands) const {
    return Lanes(warp_, &operands.base, 1u << lane_, 1, Action::unknown).first();
  }
  Completion group() const {
    return block_.clock.completion(Queue::bulk_reads, warp_.thread(lane_),
                                   warp_.queues.bulk_groups[lane_] + 1);
  }

  void copy_bytes() {
    const uint32_t size = value(form_.size);
    if (size % 16 || size > SLOT) fail_with(FaultCode::bulk_size, event(Action::unknown), size);
    if (!size) return;
    element_ = form_.element, bytes_.resize(size);
    const SharedTile tile = SharedTile::of_bytes(size);
    if (!form_.is_from_shared) read_global(address(form_.from), 0, size, 16);
    else if (!form_.is_to_shared) read_shared(tile, group());
    else
      read_shared(tile,
                  memory_barrier_at(warp_, 1u << lane_, address(form_.barrier)).current_phase());
    if (form_.is_to_shared) write_shared(tile, 0);
    else add_run(start_store(), address(form_.to), 0, size, 16);
  }

  void load_box(const Box& box) {
    if (box.map.fills_with_nan)  // These 16 bits start a NaN in every dtype.
      std::fill_n(reinterpret_cast<uint16_t*>(bytes_.data()), bytes_.size() / 2, 0x7ff7);
    bool is_an_input = false;
    box.each_run(false, [&](uint64_t from, uint32_t offset, uint32_t size) {
      is_an_input = read_global(from, offset, size).region.space == Space::input;
    });
    if (box.map.element >= FIRST_TF32 && box.map.element < FIRST_PACKED)
      for (uint32_t& bits :
           std::span(reinterpret_cast<uint32_t*>(bytes_.data()), bytes_.size() / 4))
        if (std::isfinite(float_of(bits))) bits = (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
    // A map with no swizzle may bring data that the kernel's own code has swizzled beforehand.
    write_shared(SharedTile::of(box), box.map.swizzle || is_an_input ? box.swizzle.code() : 0);
  }

  GlobalArea& global_area(Action action, uint64_t at, uint32_t size, unsigned alignment) const {
    if (is_shared(at) || is_local(at)) fail(FaultCode::out_of_bounds, event(action), at, size);
    if (block_.grid.launch.counting)
      (reads(action) ? block_.traffic.global_load_sectors : block_.traffic.global_store_sectors) +=
          (at + size - 1) / 32 - at / 32 + 1;
    try {
      return *locate_run(warp_, event(action), at, size, alignment).first.area;
    } catch (Fault& fault) {
      if (form_.rank && fault.code == FaultCode::out_of_bounds)
        fault.omission = Omission::tensor_map;
      throw;
    }
  }

  const GlobalArea& read_global(uint64_t from, uint32_t offset, uint32_t size,
                                unsigned alignment = 1) {
    GlobalArea& area = global_area(Action::read, from, size, alignment);
    enter_global_memory(block_, area, Action::read);
    if (!area.is_read_only()) block_.stores_in_flight.check(event(Action::read), from, size);
    area.read_run(event(Action::read), from, size, block_.clock);
    memcpy(&bytes_[offset], reinterpret_cast<const void*>(from), size);
    return area;
  }

  void read_shared(const SharedTile& tile, Completion completion) {
    const Trace trace = {event(form_.is_to_shared ? Action::peer_read : Action::bulk_read),
                         completion};
    const auto [owner, start] =
        locate_shared(warp_, trace.event, address(form_.from), 16, tile.alignment);
    if (form_.rank) note_use_of_map(warp_, map_address_, trace);
    AsynchronousHistory::Sweep sweep(owner.shared.asynchronous, trace, block_.clock);
    tile.each_cell(owner, start, trace.event,
                   [&, &shared = owner.shared](uint32_t offset, uint32_t cell) {
                     sweep.add(offset / 16);
                     memcpy(&bytes_[cell * tile.cell_bytes],
                            shared.read_asynchronously(trace.event, offset, block_.unwritten_read),
                            tile.cell_bytes);
                   });
  }

  // Writes the bytes to each block that receives them, and signals the mbarrier that goes with it.
  void write_shared(const SharedTile& tile, uint8_t swizzle) {
    const uint64_t to = address(form_.to), barrier = address(form_.barrier);
    if (form_.multicast_mask < 0) {
      if ((rank_of(to) ^ rank_of(barrier)) > unsigned(form_.signals_a_pair))
        fail_with(FaultCode::mbarrier_in_another_block, event(Action::unknown), rank_of(to),
                  rank_of(barrier));
      return write_to(to, barrier, tile, swizzle);
    }
    const auto in_rank = [](uint64_t at, uint64_t rank) {
      return at + (rank - rank_of(at)) * RANK_STEP;
    };
    EACH_LANE_OF(rank, value(form_.multicast_mask) & 0xffff) {
      const unsigned signalled = form_.signals_a_pair ? (rank & ~1) | (rank_of(barrier) & 1) : rank;
      write_to(in_rank(to, rank), in_rank(barrier, signalled), tile, swizzle);
    }
  }

  void write_to(uint64_t to, uint64_t barrier_address, const SharedTile& tile, uint8_t swizzle) {
    const Event write = event(form_.reduction ? Action::bulk_reduction : Action::bulk_write);
    const auto [owner, start] = locate_shared(warp_, write, to, 16, tile.alignment);
    MemoryBarrier& barrier = memory_barrier_at(warp_, 1u << lane_, barrier_address);
    const Trace trace = {.event = write, .completion = barrier.current_phase(), .swizzle = swizzle};
    note_use_of(owner, block_, trace);
    if (form_.rank) note_use_of_map(warp_, map_address_, trace);
    const auto reduce = reduction();
    AsynchronousHistory::Sweep sweep(owner.shared.asynchronous, trace, block_.clock);
    tile.each_cell(owner, start, write,
                   [&, &shared = owner.shared](uint32_t offset, uint32_t cell) {
                     sweep.add(offset / 16);
                     char values[16] = {};
                     if (tile.cell_bytes == 16) memcpy(values, &bytes_[cell * 16], 16);
                     else memcpy(values, &bytes_[cell * tile.cell_bytes], tile.cell_bytes);
                     for (unsigned at = 0, size = element_size(); reduce && at < 16; at += size)
                       reduce_into(values + at, shared.bytes() + offset + at, size, reduce);
                     shared.write_asynchronously(write, offset, values);
                   });
    barrier.last_copy = trace, complete_bytes(warp_, lane_, barrier, bytes_.size());
  }

  unsigned element_size() const { return MAP_ELEMENT_BITS[element_] / 8; }

  Update reduction() const {
    if (!form_.reduction) return nullptr;
    const Update found =
        element_ < FIRST_PACKED ? update_named(form_.reduction, element_) : nullptr;
    if (!found) fail(FaultCode::invalid_tensor_map, event(Action::unknown));
    return found;
  }

  PendingStore& start_store() {
    const Event write = event(form_.reduction ? Action::atomic : Action::bulk_store);
    return block_.pending_stores.emplace_back(
        PendingStore{write, group().count, reduction(), element_size(), std::move(bytes_)});
  }

  void add_run(PendingStore& store, uint64_t to, uint32_t offset, uint32_t size,
               unsigned alignment = 1) {
    GlobalArea& area = global_area(store.event.action, to, size, alignment);
    enter_global_memory(block_, area, store.event.action);
    block_.stores_in_flight.check(store.event, to, size, &store.bytes[offset]);
    area.announce_run(store.event, to, size, &store.bytes[offset], block_.clock);
    store.runs.push_back({&area, to, offset, size});
  }

  Warp& warp_;
  Block& block_;
  unsigned lane_;
  const Form& form_;
  uint64_t map_address_;
  unsigned element_;
  std::vector<char> bytes_;
};

// Writes the bytes of those bulk stores for which `is_due` holds, and returns them.
template <class IsDue>
std::vector<PendingStore> complete_stores(Block& block, IsDue is_due) {
  std::vector<PendingStore> due, others;
  for (PendingStore& store : block.pending_stores)
    (is_due(store) ? due : others).push_back(std::move(store));
  block.pending_stores = std::move(others);
  for (PendingStore& store : due) {
    store.event.time = block.clock.now();
    for (const PendingStore::Run& run : store.runs) {
      const auto [area, address, offset, size] = run;
      block.stores_in_flight.remove(store, run);
      char* const values = &store.bytes[offset];
      if (!store.reduce) area->write_run(store.event, address, size, values, block.clock);
      for (uint32_t at = 0; store.reduce && at < size; at += store.element_size) {
        reduce_into(values + at, reinterpret_cast<const char*>(address + at), store.element_size,
                    store.reduce);
        area->update(store.event, address + at, store.element_size, values + at, block.clock,
                     false);
      }
    }
  }
  return due;
}

// Operands: how many groups may stay in flight, and whether only their reads are waited for.
inline void wait_for_bulk_groups(Warp& warp, Operands at) {
  Block& block = *warp.block;
  const auto finished = [&](unsigned lane) {
    return int32_t(warp.queues.bulk_groups[lane]) - at[0];
  };
  EACH_LANE_OF(lane, warp.mask)
    if (finished(lane) > 0)
      block.clock.acquire(warp.index, 1u << lane,
                          VectorClock(block.clock.completion(Queue::bulk_reads, warp.thread(lane),
                                                             finished(lane))));
  if (at[1]) return;
  complete_stores(block, [&](const PendingStore& store) {
    const unsigned lane = store.event.thread % WARP_SIZE;
    return store.event.thread / WARP_SIZE == warp.index && warp.mask >> lane & 1 &&
           int32_t(store.group) <= finished(lane);
  });
}

// Writes up to 16 bytes to a block of the cluster, and counts them at an mbarrier there.
inline void store_and_signal(const Warp& warp, const Event& event, uint64_t to,
                             uint64_t barrier_address, void* values, uint32_t size,
                             Update reduce = nullptr) {
  const unsigned lane = event.thread % WARP_SIZE;
  const auto [owner, offset] = locate_shared(warp, event, to, size, size);
  if (rank_of(barrier_address) != owner.rank)
    fail_with(FaultCode::mbarrier_in_another_block, event, owner.rank, rank_of(barrier_address));
  MemoryBarrier& barrier = memory_barrier_at(warp, 1u << lane, barrier_address);
  const Trace trace = {event, barrier.current_phase()};
  if (reduce) reduce_into(static_cast<char*>(values), owner.shared.bytes() + offset, size, reduce);
  note_use_of(owner, *warp.block, trace);
  owner.shared.asynchronous.add(trace, offset, size, warp.block->clock);
  owner.shared.write_asynchronously(event, offset, values, size);
  barrier.last_copy = trace, complete_bytes(warp, lane, barrier, size);
}

// Implements st.async and red.async. Operands: the address, the mbarrier, the reduction and its
// element type, the number of 32-bit words, and those.
inline void store_asynchronously(Warp& warp, Operands at) {
  const Operands rest = at + 2 * ADDRESS;
  const Action action = rest[0] ? Action::bulk_reduction : Action::peer_write;
  const Lanes to(warp, at, warp.mask, 1, action),
      barriers(warp, at + ADDRESS, warp.mask, 1, action);
  EACH_LANE_OF(lane, warp.mask) {
    uint32_t words[4];
    for (int i = 0; i < rest[2]; ++i) words[i] = warp.row(rest[3 + i])[lane];
    store_and_signal(warp, event_of(warp, 1u << lane, action), to.address(lane),
                     barriers.address(lane), words, 4 * rest[2],
                     rest[0] ? update_named(rest[0], rest[1]) : nullptr);
  }
}

inline void define_bulk_copies() {
  define("bulk.copy", "", [](Warp& warp, Operands at) {
    EACH_LANE_OF(lane, warp.mask)
      BulkCopy(warp, lane, *reinterpret_cast<const BulkCopy::Form*>(at)).run();
  });
  define("bulk.commit", "", [](Warp& warp, Operands) {
    EACH_LANE_OF(lane, warp.mask) ++warp.queues.bulk_groups[lane];
  });
  define("bulk.wait", "", wait_for_bulk_groups);
  define("bulk.store", "", store_asynchronously);
}

}  // namespace emulator
