// Finds the memory at a warp's addresses, and checks its bounds.
#pragma once

#include "block.h"

namespace emulator {

// Shared and local variables have addresses that no host memory has: see ptx/addresses.py.
inline bool is_shared(uint64_t address) { return address - SHARED_BASE < SHARED_SLOTS * SLOT; }
inline bool is_local(uint64_t address) { return address - LOCAL_BASE < LOCAL_SLOTS * SLOT; }

// An address takes three operands.
struct Address {
  int32_t base, offset;
  Window window;
};
constexpr int ADDRESS = 3;

// Holds the address of each lane. Unless they are far apart, they also form a single Access.
class Lanes : public Access {
 public:
  [[gnu::always_inline]] Lanes(const Warp& warp, Operands at, unsigned lanes, unsigned bytes,
                               Action action, Scope scope = Scope::device) {
    const auto [operand, offset, window] = *reinterpret_cast<const Address*>(at);
    const uint32_t* const __restrict narrow = warp.row(operand);
    const uint64_t* const __restrict wide = warp.row<uint64_t>(operand);
    if (window == Window::generic) {
      const uint64_t origin = wide[__builtin_ctz(lanes)] - NEAR / 2;
      uint64_t every_bit = 0;
      EACH_LANE(lane) every_bit |= (wide[lane] - origin) & -uint64_t(lanes >> lane & 1);
      EACH_LANE(lane) offsets[lane] = wide[lane] - origin;
      base = origin + offset;
      if (every_bit >= NEAR) scattered_ = wide, base = offset;
    } else {
      base = window < Window::local_32 ? SHARED_BASE : LOCAL_BASE;
      if (window == Window::shared_32 || window == Window::cluster_32 || window == Window::local_32)
        EACH_LANE(lane) offsets[lane] = narrow[lane] + offset;
      else
        EACH_LANE(lane) offsets[lane] = wide[lane] + offset;
      // An address in `.shared::cta` is in the block's own memory, whichever rank it has.
      if (window <= Window::shared_64 && warp.block->grid.program.is_asynchronous) {
        const uint32_t own = warp.block->rank * RANK_STEP;
        EACH_LANE(lane) offsets[lane] = offsets[lane] % RANK_STEP + own;
      }
    }
    finish(event_of(warp, lanes, action, scope), lanes, bytes);
  }

  // Each lane's address is `start + offset_of(lane)`.
  template <class OffsetOf>
  [[gnu::always_inline]] Lanes(Event event, unsigned lanes, unsigned bytes, uint64_t start,
                               OffsetOf offset_of) {
    base = start;
    EACH_LANE(lane) offsets[lane] = offset_of(lane);
    finish(event, lanes, bytes);
  }

  uint64_t address(unsigned lane) const {
    return base + (scattered_ ? scattered_[lane] : offsets[lane]);
  }
  uint64_t first() const { return address(__builtin_ctz(mask)); }

  Lanes only(unsigned lane) const {
    return {in_lane(event, lane), 1u << lane, size, address(lane), [](unsigned) { return 0; }};
  }

  bool is_one_aligned_access(unsigned alignment) const {
    return !scattered_ && !(low_bits_ & (alignment - 1));
  }

 private:
  static constexpr uint64_t NEAR = 1ull << 31;

  [[gnu::always_inline]] void finish(Event of_the_warp, unsigned lanes, unsigned bytes) {
    event = of_the_warp, mask = lanes, size = bytes;
    if (lanes != FULL_WARP) {
      const uint32_t active = offsets[__builtin_ctz(lanes)];
      EACH_LANE(lane) offsets[lane] = lanes >> lane & 1 ? offsets[lane] : active;
    }
    uint32_t least = UINT32_MAX, most = 0, bits = 0;
    const uint32_t start = base;
    EACH_LANE(lane) {
      const uint32_t offset = offsets[lane];
      least = offset < least ? offset : least, most = offset > most ? offset : most,
      bits |= start + offset;
    }
    lowest = least, highest = most, low_bits_ = bits;
  }

  const uint64_t* scattered_ = nullptr;
  uint32_t low_bits_;
};

// This says where an access's bytes are. Each lane's are at `origin + base + offsets[lane]`.
struct Place {
  enum Kind { nowhere, global, shared, local } kind;
  uint64_t origin;
  GlobalArea* area;
  Block* owner;  // of shared memory

  char* start(const Access& access) const { return reinterpret_cast<char*>(origin + access.base); }
};

inline unsigned rank_of(uint64_t address) { return uint32_t(address) / RANK_STEP; }

// This is `locate` for shared memory, in a kernel whose variables lie side by side.
[[gnu::noinline]] inline Place locate_in_cluster(Cluster& cluster, Access& access) {
  const uint64_t rank = rank_of(access.begin()), shift = rank * RANK_STEP;
  if (rank >= cluster.blocks.size()) return {};
  Block& owner = cluster.blocks[rank];
  const auto holds_it = [&](const Region& variable) {
    return access.begin() - shift >= variable.begin &&
           access.end() - shift <= variable.begin + variable.size;
  };
  if (std::ranges::none_of(owner.grid.shared_variables, holds_it)) return {};
  access.base -= SHARED_BASE + shift + SLOT_MARGIN;
  return {Place::shared, reinterpret_cast<uint64_t>(owner.shared.bytes()), nullptr, &owner};
}

// Returns the place of an access that lies within one variable or area, and makes it count from
// there.
[[gnu::always_inline]] inline Place locate(const Warp& warp, Access& access) {
  Block& block = *warp.block;
  const Grid& grid = block.grid;
  const uint64_t begin = access.begin(), slot = uint32_t(begin) / SLOT;
  const uint64_t slot_start = begin / SLOT * SLOT + SLOT_MARGIN;
  if (is_shared(begin)) {
    if (grid.program.is_asynchronous) return locate_in_cluster(block.cluster, access);
    if (slot >= grid.shared_variables.size()) return {};
    const Region& variable = grid.shared_variables[slot];
    if (begin < variable.begin || access.end() > variable.begin + variable.size) return {};
    access.base -= slot_start;
    return {Place::shared, reinterpret_cast<uint64_t>(block.shared.bytes()), nullptr, &block};
  }
  if (is_local(begin)) {
    if (slot >= grid.local_variables.size()) return {};
    const auto [offset, size] = grid.local_variables[slot];
    if (begin < slot_start || access.end() > slot_start + size) return {};
    const uint32_t shift = access.base - slot_start + offset, each = grid.local_bytes,
                   first = warp.thread(0);
    EACH_LANE(lane) access.offsets[lane] += shift + (first + lane) * each;
    access.base = access.lowest = 0, access.highest = UINT32_MAX;
    return {Place::local, reinterpret_cast<uint64_t>(block.locals.data())};
  }
  if (access.end() < begin) return {};
  for (const auto& area : grid.areas) {
    if (!area->overlaps(access)) continue;
    if (area->contains(access)) {
      if (area->is_read_only() && !reads(access.event.action))
        fail(FaultCode::input_written, access.event,
             access.base + access.offsets[__builtin_ctz(access.mask)], access.size);
      return {Place::global, 0, area.get()};
    }
    if (access.mask & (access.mask - 1)) break;  // Its lanes may belong to different areas.
  }
  return {};
}

inline Block& block_of_rank(const Warp& warp, unsigned rank, const Event& event) {
  std::deque<Block>& blocks = warp.block->cluster.blocks;
  if (rank >= blocks.size()) fail_with(FaultCode::outside_cluster, event, rank, blocks.size());
  return blocks[rank];
}

// This is `locate` for a single lane. It ends the launch if the access is illegal.
[[gnu::noinline]] inline Place locate_or_fail(const Warp& warp, Lanes& lane, unsigned alignment) {
  const uint64_t address = lane.first();
  const Place place = locate(warp, lane);
  if (!place.kind && is_shared(address) && warp.block->grid.program.is_asynchronous)
    block_of_rank(warp, rank_of(address), lane.event);
  if (!place.kind)
    fail(is_local(address) ? FaultCode::outside_locals : FaultCode::out_of_bounds, lane.event,
         address, lane.size);
  if (address & (alignment - 1))
    fail(is_local(address) ? FaultCode::misaligned_local : FaultCode::misaligned, lane.event,
         address, alignment);
  return place;
}

// Locates `size` bytes that a single thread accesses, and returns their address within the place.
[[gnu::noinline]] inline std::pair<Place, uint64_t> locate_run(const Warp& warp, const Event& event,
                                                               uint64_t address, uint32_t size,
                                                               unsigned alignment) {
  Lanes run(event, 1u << event.thread % WARP_SIZE, size, address, [](unsigned) { return 0; });
  const Place place = locate_or_fail(warp, run, alignment);
  return {place, run.base};
}

// This is `locate_run` for an instruction that takes only shared memory.
inline std::pair<Block&, uint32_t> locate_shared(const Warp& warp, const Event& event,
                                                 uint64_t address, uint32_t size,
                                                 unsigned alignment) {
  if (!is_shared(address)) fail(FaultCode::out_of_bounds, event, address, size);
  const auto [place, offset] = locate_run(warp, event, address, size, alignment);
  return {*place.owner, offset};
}

// Calls `visit(access, place)` for the whole warp if possible, and otherwise for each lane.
template <class Visit>
[[gnu::always_inline]] inline void each_part(const Warp& warp, Lanes& lanes, unsigned alignment,
                                             Visit visit) {
  if (lanes.is_one_aligned_access(alignment))
    if (const Place place = locate(warp, lanes); place.kind) return visit(lanes, place);
  EACH_LANE_OF(lane, lanes.mask) {
    Lanes part = lanes.only(lane);
    const Place place = locate_or_fail(warp, part, alignment);
    visit(part, place);
  }
}

}  // namespace emulator
