// Reads and writes memory for a warp, and passes each access to the sanitizer.
#pragma once

#include "../sanitizer/traffic.h"
#include "places.h"

namespace emulator {

// A block's memory exists only while it runs. clusters.h checks these uses again when it exits.
[[gnu::noinline]] inline void note_use_of(Block& owner, const Block& user, const Trace& use) {
  if (&owner == &user) return;
  if (owner.has_exited) fail(FaultCode::block_exited, use.event, 0, 0, owner.last_exit);
  if (!user.clock.has_heard_from(owner.clock.block(), use.event.thread))
    fail(FaultCode::block_not_started, use.event, 0, 0, {.block = owner.clock.block()});
  for (Trace& earlier : owner.remote_uses)
    if (earlier.event.block == use.event.block && earlier.event.thread == use.event.thread &&
        earlier.completion.queue == use.completion.queue)
      return void(earlier = use);
  owner.remote_uses.push_back(use);
}

[[gnu::noinline]] inline void enter_remote_memory(Block& owner, const Block& user,
                                                  const Access& access) {
  if (!user.grid.has_remote_accesses) {
    if (!user.grid.races.is_parallel) user.grid.has_remote_accesses = true;
    throw Restart{};
  }
  EACH_LANE_OF(lane, access.mask) note_use_of(owner, user, {in_lane(access.event, lane)});
}

// Returns the shared memory that an ordinary load, store or atomic has located.
[[gnu::always_inline]] inline SharedMemory& enter_shared_memory(const Block& block,
                                                                const Place& place,
                                                                const Access& access) {
  if (place.owner != &block) enter_remote_memory(*place.owner, block, access);
  return place.owner->shared;
}

[[gnu::cold]] inline void count(const Warp& warp, const Lanes& lanes) {
  const auto is_a_variable = [&](const auto& area) {
    return area->region.space >= Space::variable &&
           lanes.first() - area->region.begin < area->region.size;
  };
  if (is_local(lanes.first()) || std::ranges::any_of(warp.block->grid.areas, is_a_variable)) return;
  Request request = {is_shared(lanes.first()), !reads(lanes.event.action), lanes.size};
  EACH_LANE_OF(lane, lanes.mask) request.addresses[lane] = lanes.address(lane);
  request.count(warp.block->traffic);
}

// Only blocks that run on one core, in a fixed order, may communicate.
inline void enter_global_memory(Block& block, const GlobalArea& area, Action action) {
  if (area.region.space == Space::constant) return;
  if (!is_strong(action)) return block.idleness.end();
  if (block.grid.races.is_parallel) throw Restart{};
  block.grid.has_strong_accesses = true;
}

[[gnu::noinline]] inline void check_stores_in_flight(const Block& block, const Access& access) {
  access.each_repeat([&](uint64_t base, const Event& event) {
    EACH_LANE_OF(lane, access.mask)
      block.stores_in_flight.check(in_lane(event, lane), base + access.offsets[lane], access.size);
  });
}

[[gnu::always_inline]] inline void check_read(const Warp& warp, const Access& access,
                                              const Place& place) {
  Block& block = *warp.block;
  if (place.kind == Place::shared)
    return enter_shared_memory(block, place, access).read(access, block.clock);
  if (place.kind == Place::local) return;
  enter_global_memory(block, *place.area, access.event.action);
  place.area->read(access, block.clock);
  if (!block.stores_in_flight.is_empty() && !place.area->is_read_only())
    check_stores_in_flight(block, access);
  // The rows of a matrix are too far apart for the CPU's own prefetcher. Successive warps, and
  // successive iterations, usually move an instruction's addresses by a constant.
  const uint64_t begin = access.begin(),
                 step = begin - std::exchange(block.last_reads[warp.hash_of_instruction(6)], begin);
  const char* const expected = place.start(access) + 2 * step;
  const unsigned every = access.highest - access.lowest < ROW ? WARP_SIZE - 1 : 4;
  for (unsigned lane = 0; lane < WARP_SIZE; lane += every)
    __builtin_prefetch(expected + access.offsets[lane]);
}

// Unwritten shared memory has every bit set, so only a read that returns such words is looked into.
template <unsigned element_size>
class OnesFinder {
 public:
  template <unsigned bytes>
  [[gnu::always_inline]] void add(const void* values) {
    for (unsigned start = 0; start < bytes / sizeof(Word); start += WARP_SIZE)
      EACH_LANE(i) {
        const Word word = static_cast<const Word*>(values)[start + i];
        most_[i] = word > most_[i] ? word : most_[i];
      }
  }

  void add(uint64_t value) {
    has_ones_ |=
        Word(value) == Word(-1) || Word(value >> 8 * (element_size - sizeof(Word))) == Word(-1);
  }

  [[gnu::always_inline]] void note_unwritten_read(Block& block, const Access& access) const {
    Word most = 0;
    EACH_LANE(i) most = most_[i] > most ? most_[i] : most;
    if ((has_ones_ || most == Word(-1)) && block.unwritten_read.code == FaultCode::none)
      block.unwritten_read = block.shared.unwritten_read(access);
  }

 private:
  using Word = std::conditional_t<element_size == 1, uint8_t, uint16_t>;
  alignas(64) Word most_[WARP_SIZE] = {};
  bool has_ones_ = false;
};

// In `values`, each lane's bytes follow those of the previous lane. This uses up `lanes`.
template <unsigned size>
[[gnu::noinline]] void read(const Warp& warp, Lanes& lanes, char* __restrict values) {
  Block& block = *warp.block;
  if (block.grid.launch.counting) count(warp, lanes);
  each_part(warp, lanes, size, [&](const Access& access, const Place& place) {
    check_read(warp, access, place);
    const char* const start = place.start(access);
    if (access.mask == FULL_WARP) gather<size>(values, start, access.offsets);
    else
      EACH_LANE_OF(lane, access.mask)
        memcpy(values + lane * size, start + access.offsets[lane], size);
    if (place.kind == Place::shared) {
      OnesFinder<size> finder;
      finder.template add<WARP_SIZE * size>(values);
      finder.note_unwritten_read(*place.owner, access);
    }
    if (block.grid.races.is_poisoning() && place.kind != Place::local)
      block.grid.races.poison(access, values);
  });
}

// A plain write of a flag publishes nothing, whatever was published there before.
[[gnu::cold]] inline void overwrite_flags(Block& block, const Lanes& lanes) {
  EACH_LANE_OF(lane, lanes.mask)
    for (Flags* flags : {&block.flags, &block.grid.flags})
      flags->forget(lanes.address(lane), lanes.size);
}

// A cp.async may read its source at any time until it has been waited for.
[[gnu::noinline]] inline void check_copies_from(Block& block, const Access& write) {
  for (const SharedMemory::Copy& copy : block.shared.copies()) {
    const Access& source = copy.source;
    if (!source.mask || source.begin() >= write.end() || write.begin() >= source.end()) continue;
    EACH_LANE_OF(reader, source.mask & copy.access.mask)
      EACH_LANE_OF(lane, write.mask) {
        const uint64_t read = source.base + source.offsets[reader],
                       written = write.base + write.offsets[lane];
        if (read < written + write.size && written < read + source.size)
          fail(FaultCode::missing_wait, in_lane(write.event, lane), written, write.size,
               in_lane(source.event, reader));
      }
  }
}

// Notes a store that changes a tensor map, which no copy may still be reading.
[[gnu::noinline]] inline void check_maps_in_use(Block& block, const Access& write) {
  for (auto map = block.maps_in_use.upper_bound(write.begin() - sizeof(TensorMap));
       map != block.maps_in_use.end() && map->first < write.end(); ++map)
    EACH_LANE_OF(lane, write.mask) {
      auto& [address, use] = *map;
      if (write.base + write.offsets[lane] - address >= sizeof(TensorMap)) continue;
      use.change = in_lane(write.event, lane);
      if (use.last_copy.time && !block.clock.knows(use.of_the_copy, use.change.thread) &&
          !block.clock.knows(use.of_its_group, use.change.thread))
        fail(FaultCode::tensor_map_in_use, use.change, address, sizeof(TensorMap), use.last_copy);
    }
}

template <unsigned size>
[[gnu::noinline]] void write(const Warp& warp, Lanes& lanes, const char* values) {
  Block& block = *warp.block;
  const bool is_a_copy = lanes.event.action == Action::copy;
  if (block.grid.launch.counting && !is_a_copy) count(warp, lanes);
  if (!is_strong(lanes.event.action) && !(block.flags.is_empty() && block.grid.flags.is_empty()))
    overwrite_flags(block, lanes);
  each_part(warp, lanes, size, [&](const Access& access, const Place& place) {
    if (place.kind == Place::shared) {
      enter_shared_memory(block, place, access).write<size>(access, values, block.clock);
      if (is_a_copy)
        std::ranges::copy(warp.copy_groups, block.shared.copies().emplace_back(access).groups);
    } else if (place.kind == Place::global) {
      enter_global_memory(block, *place.area, access.event.action);
      if (!block.shared.copies().empty()) check_copies_from(block, access);
      if (!block.stores_in_flight.is_empty()) check_stores_in_flight(block, access);
      if (!block.maps_in_use.empty()) check_maps_in_use(block, access);
      place.area->write<size>(access, values, block.clock);
    } else {
      EACH_LANE_OF(lane, access.mask)
        memcpy(place.start(access) + access.offsets[lane], values + lane * size, size);
    }
  });
}

}  // namespace emulator
