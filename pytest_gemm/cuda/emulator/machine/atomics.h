// Implements atomic updates.
#pragma once

#include "floats.h"
#include "ordering.h"

namespace emulator {

// Operands: the old value, the address and its semantics, two sources, whether it may be a flag,
// and whether the old value is returned.
inline void update(Warp& warp, Operands at, unsigned size, Update next) {
  Block& block = *warp.block;
  const Semantics semantics = Semantics::at(at + 1 + ADDRESS);
  const Operands rest = at + 1 + ADDRESS + SEMANTICS;
  const bool may_be_a_flag = rest[2], acquires = may_be_a_flag && rest[3];
  const Lanes addresses(warp, at + 1, warp.mask, size, Action::atomic, semantics.scope());
  if (block.grid.launch.counting) count(warp, addresses);
  const auto source = [&](int which, unsigned lane) -> uint64_t {
    return size == 8 ? warp.row<uint64_t>(rest[which])[lane] : warp.row(rest[which])[lane];
  };
  uint64_t before[WARP_SIZE] = {};
  bool has_changed = false;
  Lanes lanes = addresses;
  each_part(warp, lanes, size, [&](const Access& access, const Place& place) {
    if (place.kind == Place::global) enter_global_memory(block, *place.area, Action::atomic);
    EACH_LANE(turn) {
      const unsigned lane = block.grid.launch.backward ? WARP_SIZE - 1 - turn : turn;
      if (!(access.mask >> lane & 1)) continue;
      const Event event = event_of(warp, 1u << lane, Action::atomic, semantics.scope());
      const uint64_t location = access.base + access.offsets[lane];
      char* const bytes = place.start(access) + access.offsets[lane];
      memcpy(&before[lane], bytes, size);
      const uint64_t after = next(before[lane], source(0, lane), source(1, lane));
      const bool changes_value = memcmp(&after, bytes, size);
      has_changed |= changes_value;
      if (acquires) acquire_flag(block, event, addresses.address(lane), size);
      if (place.kind == Place::global)
        place.area->update(event, location, size, &after, block.clock, may_be_a_flag);
      else if (place.kind == Place::shared)
        enter_shared_memory(block, place, access)
            .update(event, location, size, &after, block.clock, may_be_a_flag);
      else memcpy(bytes, &after, size);
      if (may_be_a_flag)
        release_flag(block, event, addresses.address(lane), size, semantics.ordering,
                     changes_value);
    }
  });
  const uint64_t first = addresses.first();
  if (size == 8) warp.assign(at[0], [&](unsigned lane) { return before[lane]; });
  else warp.assign(at[0], [&](unsigned lane) { return uint32_t(before[lane]); });
  if (has_changed) block.idleness.end();
  else if (rest[3]) after_strong_read(warp, first);
}

// These are the same functions by the operation's name, for the reductions of bulk copies.
inline std::map<std::string, Update> updates;

// Takes indices into REDUCTIONS and MAP_ELEMENTS, and returns null if they do not go together.
inline Update update_named(unsigned reduction, unsigned element) {
  const std::string name = std::string("atom.") + REDUCTIONS[reduction] + ".",
                    type = MAP_ELEMENTS[element];
  auto found = updates.find(name + type);
  if (found == updates.end() && type[0] == 's') found = updates.find(name + "u" + type.substr(1));
  return found == updates.end() ? nullptr : found->second;
}

// Replaces a value with the result of updating `old` by it.
inline void reduce_into(char* value, const char* old, unsigned size, Update next) {
  uint64_t before = 0, source = 0;
  memcpy(&before, old, size), memcpy(&source, value, size);
  const uint64_t after = next(before, source, 0);
  memcpy(value, &after, size);
}

[[gnu::noinline, gnu::cold]] inline void define_update(const char* name, const char* type,
                                                       Operation run, Update next) {
  define(name, type, run), updates[std::string(name) + "." + type] = next;
}

template <class T, class F>
void atomic(const char* name, const char* type, F) {
  static constexpr auto next = [](uint64_t old, uint64_t b, uint64_t c) -> uint64_t {
    return to_cell<T>(F{}(from_cell<T>(old), from_cell<T>(b), from_cell<T>(c)));
  };
  define_update(
      name, type, [](Warp& warp, Operands at) { update(warp, at, sizeof(T), next); }, next);
}

template <class T>
void define_atomics(const char* type) {
  atomic<T>("atom.add", type, [](T old, T b, T) { return old + b; });
  if constexpr (std::is_integral_v<T>) {
    atomic<T>("atom.min", type, [](T old, T b, T) { return std::min(old, b); });
    atomic<T>("atom.max", type, [](T old, T b, T) { return std::max(old, b); });
  }
  if constexpr (std::is_unsigned_v<T>) {
    atomic<T>("atom.and", type, [](T old, T b, T) { return old & b; });
    atomic<T>("atom.or", type, [](T old, T b, T) { return old | b; });
    atomic<T>("atom.xor", type, [](T old, T b, T) { return old ^ b; });
    atomic<T>("atom.exch", type, [](T, T b, T) { return b; });
    atomic<T>("atom.cas", type, [](T old, T b, T c) { return old == b ? c : old; });
    atomic<T>("atom.inc", type, [](T old, T b, T) { return old >= b ? 0 : old + 1; });
    atomic<T>("atom.dec", type, [](T old, T b, T) { return !old || old > b ? b : old - 1; });
  }
}

template <class H, class F>
void half_atomic(const char* name, const char* type, const char* pair, F) {
  using u32 = uint32_t;
  constexpr auto on_one = [](u32 a, u32 b, u32) {
    return H::narrow(F{}(H::widen(a), H::widen(b)));
  };
  using OnOne = decltype(on_one);
  atomic<uint16_t>(name, type, on_one);
  atomic<u32>(name, pair, [](u32 a, u32 b, u32) {
    return OnOne{}(a, b, 0) | OnOne{}(a >> 16, b >> 16, 0) << 16;
  });
}

template <class H>
void define_half_atomics(const char* type, const char* pair) {
  half_atomic<H>("atom.add", type, pair, [](float a, float b) { return a + b; });
  half_atomic<H>("atom.min", type, pair, [](float a, float b) { return std::fmin(a, b); });
  half_atomic<H>("atom.max", type, pair, [](float a, float b) { return std::fmax(a, b); });
}

inline void define_updates() {
  define_atomics<uint16_t>("u16");
  define_atomics<uint32_t>("u32");
  define_atomics<int32_t>("s32");
  define_atomics<uint64_t>("u64");
  define_atomics<int64_t>("s64");
  define_atomics<double>("f64");
  // In global memory, an atomic sum of floats flushes subnormals.
  atomic<float>("atom.add.ftz", "f32", [](float old, float b, float) {
    const auto flushed = [](float x) { return std::fabs(x) < 0x1p-126f ? x * 0 : x; };
    return flushed(flushed(old) + flushed(b));
  });
  define_atomics<float>("f32");
  define_half_atomics<F16>("f16", "f16x2");
  define_half_atomics<Bf16>("bf16", "bf16x2");
}

}  // namespace emulator
