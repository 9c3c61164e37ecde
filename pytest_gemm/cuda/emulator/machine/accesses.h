// Makes a warp's memory accesses, after the sanitizer has checked them.
#pragma once

#include "../sanitizer/traffic.h"
#include "shared_memory.h"

namespace emulator {

// Local variables have addresses that no host memory has. Each has its own slot, as shared ones do.
constexpr uint64_t LOCAL_BASE = 0xff00'0000'0000'0000, LOCAL_WINDOW = 4096 * SLOT;

inline struct {
  struct Variable {
    uint32_t offset, size;
  };
  std::vector<Variable> variables;
  uint64_t each;  // bytes per thread
  std::vector<char> bytes;
} locals;

inline bool is_local(uint64_t address) { return address - LOCAL_BASE < LOCAL_WINDOW; }

// An address takes four operands.
struct Address {
  enum Window : int32_t { generic, shared_32, shared_64, local_32, local_64 };
  int32_t base, offset;
  Window window;
  int32_t last_area;  // of this instruction's previous access, which the next is likely to share
};
constexpr int ADDRESS = 4;

struct Lanes {
  alignas(64) uint64_t addresses[WARP_SIZE];
  unsigned mask;
  int32_t& area;

  explicit Lanes(int32_t* at, unsigned mask = now.mask) : mask(mask), area(at[3]) {
    const auto [base, offset, window, _] = *reinterpret_cast<Address*>(at);
    const bool in_shared = window == Address::shared_32 || window == Address::shared_64;
    const uint64_t start = in_shared ? shared_base : window == Address::generic ? 0 : LOCAL_BASE;
    const uint32_t* narrow = row(base);
    const uint64_t* wide = row<uint64_t>(base);
    if (window == Address::shared_32 || window == Address::local_32)
      EACH_LANE(lane) addresses[lane] = start + uint32_t(narrow[lane] + offset);
    else if (window == Address::generic)
      EACH_LANE(lane) addresses[lane] = wide[lane] + offset;
    else
      EACH_LANE(lane) addresses[lane] = start + uint32_t(wide[lane] + offset);
  }

  uint64_t first() const { return addresses[__builtin_ctz(mask)]; }
};

[[gnu::cold]] inline void count(const Lanes& lanes, unsigned size, bool store) {
  const auto is_variable = [&](const Memory::Area& area) {
    const Region& region = area.region;
    return region.space == Space::variable && lanes.first() - region.begin < region.size;
  };
  const auto& areas = memory.areas();
  if (is_local(lanes.first()) || std::any_of(areas.begin(), areas.end(), is_variable)) return;
  Request request = {is_shared(lanes.first()), store, size};
  EACH_LANE_OF(lane, lanes.mask) request.addresses[lane] = lanes.addresses[lane];
  request.count(launch->traffic);
}

inline char* local_bytes(Event event, uint64_t address, unsigned size) {
  const uint64_t slot = (address - LOCAL_BASE) / SLOT, at = address % SLOT - SLOT / 4;
  if (slot >= locals.variables.size() || at >= SLOT || at + size > locals.variables[slot].size)
    fail(FaultCode::outside_locals, event);
  if (address % size) fail(FaultCode::misaligned_local, event, address, size);
  return &locals.bytes[running * locals.each + locals.variables[slot].offset + at];
}

// Checks a lane's access, and returns its host address. After a write, resolve `pending_write_race`.
[[gnu::noinline]] inline char* check_access(unsigned lane, Action action, uint64_t address,
                                            unsigned size, unsigned alignment) {
  run_as(lane);
  Event event = event_at(now.site, action);
  if (is_local(address)) return local_bytes(event, address, size);
  if (is_shared(address) && !reads(action)) shared_memory.before_write(address);
  const bool is_aligned = (address & (alignment - 1)) == 0;
  const bool is_plain = is_aligned && (action == Action::read || action == Action::write);
  if (action == Action::copy) event.time = UINT32_MAX;  // No barrier orders a copy in flight.
  if (!is_plain || !memory.try_check(now.site, action, address, size))
    memory.check(event, address, size);
  if (!is_aligned) fail(FaultCode::misaligned, event, address, alignment);
  return reinterpret_cast<char*>(address);
}

// This is the fast path for a whole warp's read. It fills `offsets` and returns their base address,
// or returns null if the lanes have to be checked separately.
inline const char* try_warp_read(Lanes& lanes, unsigned size, uint32_t* __restrict offsets) {
  auto& areas = memory.areas();
  const uint64_t first = lanes.first();
  const auto holds = [&](const Memory::Area& area) {
    return first - area.region.begin < area.region.size;
  };
  if (size_t(lanes.area) >= areas.size() || !holds(areas[lanes.area])) {
    lanes.area = std::find_if(areas.begin(), areas.end(), holds) - areas.begin();
    if (size_t(lanes.area) == areas.size()) return nullptr;
  }
  const Memory::Area& area = areas[lanes.area];
  const Region region = area.region;
  if (lanes.mask != FULL_WARP)
    EACH_LANE_OF(lane, ~lanes.mask) lanes.addresses[lane] = first;

  uint64_t every_bit = 0;
  uint32_t lowest = UINT32_MAX, highest = 0;
  EACH_LANE(lane) {
    const uint64_t offset = lanes.addresses[lane] - region.begin;
    every_bit |= offset, offsets[lane] = offset;
  }
  EACH_LANE(lane) {
    lowest = offsets[lane] < lowest ? offsets[lane] : lowest;
    highest = offsets[lane] > highest ? offsets[lane] : highest;
  }
  if (every_bit >> 31 || (every_bit | region.begin) & (size - 1) || highest + size > region.size)
    return nullptr;
  if (region.pitch)
    EACH_LANE(lane) if (offsets[lane] % region.pitch + size > region.row) return nullptr;
  // Reads of an output are recorded only after its first write. A race with an earlier read shows
  // in the next launch, which runs the blocks in the opposite order.
  const bool is_safe =
      region.space == Space::shared
          ? shared_memory.log_read(lanes.area, offsets, lowest, highest, lanes.mask, size)
          : !area.is_written;
  return is_safe ? reinterpret_cast<const char*>(region.begin) : nullptr;
}

// Returns whether these bytes may come from unwritten shared memory, in which every bit is set.
template <unsigned size>
bool has_ones(const char* bytes) {
  using Word = std::conditional_t<size == 1, uint8_t, uint16_t>;
  Word most = 0;
  for (unsigned i = 0; i < WARP_SIZE * size / sizeof(Word); ++i)
    most = std::max(most, reinterpret_cast<const Word*>(bytes)[i]);
  return most == Word(-1);
}

// In `into`, each lane's bytes follow those of the previous lane.
template <unsigned size>
[[gnu::noinline]] void read(Lanes& lanes, char* __restrict into, Action action = Action::read) {
  if (launch->counting) count(lanes, size, false);
  alignas(64) uint32_t offsets[WARP_SIZE];
  if (const char* start = action == Action::read ? try_warp_read(lanes, size, offsets) : nullptr) {
#pragma GCC unroll 32
    EACH_LANE(lane) memcpy(into + lane * size, start + offsets[lane], size);
    const bool is_noted = launch->unwritten_read.code != FaultCode::none;
    if (is_noted || !is_shared(lanes.first()) || !has_ones<size>(into)) return;
  }
  EACH_LANE_OF(lane, lanes.mask)
    memcpy(into + lane * size, check_access(lane, action, lanes.addresses[lane], size, size), size);
}

template <unsigned size>
[[gnu::noinline]] void write(const Lanes& lanes, const char* from, Action action = Action::write) {
  if (launch->counting && action != Action::copy) count(lanes, size, true);
  EACH_LANE_OF(lane, lanes.mask)
    memcpy(check_access(lane, action, lanes.addresses[lane], size, size), from + lane * size, size);
  pending_write_race.resolve();
}

}  // namespace emulator
