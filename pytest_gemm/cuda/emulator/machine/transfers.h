// Implements loads, stores, atomics and asynchronous copies.
#pragma once

#include "accesses.h"
#include "floats.h"

namespace emulator {

// A block that has read one flag this often in a row is waiting for a block that has yet to run.
constexpr unsigned MAX_POLLS = 1 << 17;
inline unsigned polls;
inline bool is_last_block;

inline void poll(const Lanes& lanes) {
  if (is_local(lanes.first())) return;  // No other thread can write it, so it is not a flag.
  EACH_LANE_OF(lane, lanes.mask) clock.acquire_flag(now.warp->index, lanes.addresses[lane]);
  if (std::exchange(now.warp->polled, lanes.first()) != lanes.first()) {
    polls = 0;
    return;
  }
  if (!is_shared(lanes.first()) && ++polls > MAX_POLLS && !is_last_block)
    fail_here(FaultCode::waits_for_block, lanes.mask);
  yield_lanes();
}

inline void release_flags(const Lanes& lanes) {
  EACH_LANE_OF(lane, lanes.mask) clock.release_flag(now.warp->index, lanes.addresses[lane]);
}

// The last operand of a load or a store says whether it is volatile or has a memory order.
template <class T, unsigned count>
void load(int32_t* at) {
  Lanes lanes(at + count);
  const bool is_strong = at[count + ADDRESS];
  alignas(64) T values[WARP_SIZE][count];
  read<sizeof(T) * count>(lanes, reinterpret_cast<char*>(values),
                          is_strong ? Action::atomic_read : Action::read);
#pragma GCC unroll 4
  for (unsigned i = 0; i < count; ++i) assign(at[i], [&](unsigned lane) { return values[lane][i]; });
  if (is_strong) poll(lanes);
}

template <class T, unsigned count>
void store(int32_t* at) {
  const Lanes lanes(at + count);
  const bool is_strong = at[count + ADDRESS];
  alignas(64) T values[WARP_SIZE][count];
  for (unsigned i = 0; i < count; ++i) {
    const Cell<T>* cells = row<T>(at[i]);
    EACH_LANE(lane) values[lane][i] = cells[lane];
  }
  write<sizeof(T) * count>(lanes, reinterpret_cast<char*>(values),
                           is_strong ? Action::atomic : Action::write);
  if (is_strong) release_flags(lanes);
}

template <class T>
void define_transfers(const char* type) {
  define("ld.v1", type, load<T, 1>), define("st.v1", type, store<T, 1>);
  define("ld.v2", type, load<T, 2>), define("st.v2", type, store<T, 2>);
  define("ld.v4", type, load<T, 4>), define("st.v4", type, store<T, 4>);
}

// Operands: the old value, the address, two sources, and whether it may be a flag.
inline void update(int32_t* at, unsigned size, uint64_t (*next)(uint64_t, uint64_t, uint64_t)) {
  const Lanes lanes(at + 1);
  if (launch->counting) count(lanes, size, true);
  const auto source = [&](int which, unsigned lane) -> uint64_t {
    const int32_t operand = at[1 + ADDRESS + which];
    return size == 8 ? row<uint64_t>(operand)[lane] : row(operand)[lane];
  };
  uint64_t before[WARP_SIZE] = {};
  EACH_LANE(turn) {
    const unsigned lane = launch->backward ? WARP_SIZE - 1 - turn : turn;
    if (!(lanes.mask >> lane & 1)) continue;
    char* const bytes = check_access(lane, Action::atomic, lanes.addresses[lane], size, size);
    memcpy(&before[lane], bytes, size);
    const uint64_t after = next(before[lane], source(0, lane), source(1, lane));
    memcpy(bytes, &after, size);
    if (memcmp(&after, &before[lane], size)) now.warp->polled = 0;
  }
  pending_write_race.resolve();
  if (size == 8) assign(at[0], [&](unsigned lane) { return before[lane]; });
  else assign(at[0], [&](unsigned lane) { return uint32_t(before[lane]); });
  if (at[3 + ADDRESS]) release_flags(lanes), poll(lanes);
}

template <class T, class F>
void atomic(const char* name, const char* type, F) {
  define(name, type, [](int32_t* at) {
    update(at, sizeof(T), [](uint64_t old, uint64_t b, uint64_t c) -> uint64_t {
      return to_cell<T>(F{}(from_cell<T>(old), from_cell<T>(b), from_cell<T>(c)));
    });
  });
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

template <class H>
void define_half_atomics(const char* type, const char* pair) {
  using u32 = uint32_t;
  constexpr auto add = [](u32 a, u32 b, u32) { return H::narrow(H::widen(a) + H::widen(b)); };
  using Add = decltype(add);
  atomic<uint16_t>("atom.add", type, add);
  atomic<u32>("atom.add", pair, [](u32 a, u32 b, u32) {
    return Add{}(a, b, 0) | Add{}(a >> 16, b >> 16, 0) << 16;
  });
}

// The bytes are copied at once, but no thread may access them until the copy has been waited for.
struct Copy {
  uint64_t address;
  uint32_t size, site, group;
  uint64_t barrier;  // the mbarrier that also completes it, or 0
  uint32_t attached_at;
};

inline struct {
  std::vector<Copy> copies;
  uint32_t groups;  // how many the thread has committed
} in_flight[MAX_THREADS];

// `time_of` returns when each of a thread's copies completes, or 0 if it stays in flight.
template <class TimeOf>
void complete_copies(uint16_t thread, TimeOf time_of) {
  std::erase_if(in_flight[thread].copies, [&](const Copy& copy) {
    const uint32_t time = time_of(copy);
    const Event write = {time, copy.site, thread, Action::write};
    if (time) shared_memory.copy_completes(write, copy.address, copy.size);
    return time != 0;
  });
}

// Operands: the destination, the source, and how many bytes are read. The rest is filled with zeros.
template <unsigned size>
void copy_asynchronously(int32_t* at) {
  const uint32_t* lengths = row(at[2 * ADDRESS]);
  unsigned whole = 0, some = 0;
  EACH_LANE(lane) whole |= (lengths[lane] >= size) << lane, some |= (lengths[lane] != 0) << lane;
  const Lanes to(at);
  Lanes from(at + ADDRESS, now.mask & whole);
  alignas(64) char bytes[WARP_SIZE][size];
  if (from.mask) read<size>(from, bytes[0]);
  if (const unsigned partial = now.mask & ~whole) {
    const Lanes unmoved(at + ADDRESS);
    EACH_LANE_OF(lane, partial) {
      memset(bytes[lane], 0, size);
      if (!(some >> lane & 1)) continue;
      const uint32_t length = lengths[lane];
      const char* source = check_access(lane, Action::read, unmoved.addresses[lane], length, size);
      memcpy(bytes[lane], source, length);
    }
  }
  write<size>(to, bytes[0], Action::copy);
  EACH_LANE_OF(lane, to.mask) {
    auto& own = in_flight[now.warp->index * WARP_SIZE + lane];
    own.copies.push_back({to.addresses[lane], size, now.site, own.groups});
    shared_memory.copy_starts(to.addresses[lane]);
  }
  ++launch->traffic.asynchronous_copies;
}

inline void define_memory() {
  define_transfers<uint8_t>("u8");
  define_transfers<uint16_t>("u16");
  define_transfers<uint32_t>("u32");
  define_transfers<uint64_t>("u64");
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
  define("fence", "", [](int32_t*) { clock.fence(); });

  define("copy", "4", copy_asynchronously<4>);
  define("copy", "8", copy_asynchronously<8>);
  define("copy", "16", copy_asynchronously<16>);
  define("commit", "", [](int32_t*) {
    EACH_LANE_OF(lane, now.mask) ++in_flight[now.warp->index * WARP_SIZE + lane].groups;
  });
  define("wait", "", [](int32_t* at) {  // The operand is how many groups may stay in flight.
    EACH_LANE_OF(lane, now.mask) {
      run_as(lane);
      const uint32_t groups = in_flight[running].groups, left = at[0];
      complete_copies(running, [&](const Copy& copy) {
        return copy.group + left < groups ? clock.now() : 0;
      });
    }
  });
}

}  // namespace emulator
