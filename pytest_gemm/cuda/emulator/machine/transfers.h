// Implements loads, stores and asynchronous copies.
#pragma once

#include "ordering.h"

namespace emulator {

template <class T, unsigned count>
[[gnu::always_inline]] inline void assign_elements(const Warp& warp, Operands results,
                                                   const T (*values)[count]) {
  alignas(64) Cell<T> rows[count][WARP_SIZE];
  EACH_LANE(lane)
#pragma GCC unroll 4
    for (unsigned i = 0; i < count; ++i) rows[i][lane] = values[lane][i];
#pragma GCC unroll 4
  for (unsigned i = 0; i < count; ++i)
    warp.assign(results[i], [&](unsigned lane) { return rows[i][lane]; });
}

// Operands: the address and its semantics, the number of repeats, the distance and the site of
// each, and then each one's results. ptx/load_groups.py gathers the repeats.
template <class T, unsigned count>
class Load {
 public:
  static void run(Warp& warp, Operands at) {
    const Semantics semantics = Semantics::at(at + ADDRESS);
    const Operands rest = at + ADDRESS + SEMANTICS;
    const std::span repeats(reinterpret_cast<const Repeat*>(rest + 1), rest[0]);
    const Operands results = rest + 1 + 2 * rest[0];
    const Grid& grid = warp.block->grid;
    Lanes lanes(warp, at, warp.mask, SIZE, semantics.action_of_a_load(), semantics.scope());
    if (semantics.ordering <= Ordering::non_coherent && lanes.is_one_aligned_access(SIZE) &&
        !grid.launch.counting && !grid.races.is_poisoning()) {
      lanes.repeats = repeats;
      if (const Place place = locate(warp, lanes); place.kind)
        return together(warp, lanes, place, results);
      lanes.repeats = {};
    }
    one_by_one(warp, lanes, repeats, semantics, results);
  }

 private:
  static constexpr unsigned SIZE = sizeof(T) * count;

  [[gnu::always_inline]] static void together(Warp& warp, const Access& access, const Place& place,
                                              Operands results) {
    check_read(warp, access, place);
    const char* const start = place.start(access);
    OnesFinder<sizeof(T)> finder;
    if (access.lowest == access.highest) {
      for (const Repeat& repeat : access.repeats)
        for (unsigned i = 0; i < count; ++i) {
          const T value = reinterpret_cast<const T*>(start + access.lowest + repeat.distance)[i];
          finder.add(value);
          warp.assign(*results++, [&](unsigned) { return value; });
        }
    } else if (sizeof(T) == 4 && warp.mask == FULL_WARP && fits_in_a_row(access, place)) {
      alignas(64) uint32_t indices[WARP_SIZE];
      for (unsigned i = 0; i < count; ++i) {
        EACH_LANE(lane) indices[lane] = (access.offsets[lane] - access.lowest) / 4 + i;
        Operands result = results + i;
        for (const Repeat& repeat : access.repeats) {
          uint32_t* const cells = warp.row(*std::exchange(result, result + count));
          permute(cells, start + access.lowest + repeat.distance, indices);
          finder.template add<ROW>(cells);
        }
      }
    } else {
      const auto fetch = [&]<unsigned elements>(const Repeat*& repeat)
                             __attribute__((always_inline)) {
                               alignas(64) T values[WARP_SIZE][elements];
                               gather<sizeof values[0]>(reinterpret_cast<char*>(values),
                                                        start + repeat->distance, access.offsets);
                               finder.template add<sizeof values>(values);
                               assign_elements<T, elements>(warp, results, values);
                               results += elements, repeat += elements / count;
                             };
      for (const Repeat *repeat = access.repeats.data(), *end = repeat + access.repeats.size();
           repeat < end;) {
        // Four adjacent words take little longer to fetch than one.
        if (SIZE == 4 && count == 1 && end - repeat >= 4 && are_adjacent(repeat))
          fetch.template operator()<SIZE == 4 && count == 1 ? 4 : count>(repeat);
        else fetch.template operator()<count>(repeat);
      }
    }
    if (place.kind == Place::shared) finder.note_unwritten_read(*place.owner, access);
  }

  static bool are_adjacent(const Repeat* four) {
    return four[1].distance == four[0].distance + 4 && four[2].distance == four[0].distance + 8 &&
           four[3].distance == four[0].distance + 12;
  }

  // Returns whether each repeat's bytes lie within 128 that can all be fetched.
  static bool fits_in_a_row(const Access& access, const Place& place) {
    if (access.highest - access.lowest > ROW - SIZE) return false;
    if (place.kind == Place::shared) return true;
    const Region& region = place.area->region;
    return access.begin() + access.repeats.back().distance + ROW <= region.begin + region.size;
  }

  [[gnu::noinline]] static void one_by_one(Warp& warp, const Lanes& lanes,
                                           std::span<const Repeat> repeats, Semantics semantics,
                                           Operands results) {
    const uint64_t first = lanes.first();
    if (semantics.is_strong())
      EACH_LANE_OF(lane, lanes.mask)
        acquire_flag(*warp.block, in_lane(lanes.event, lane), lanes.address(lane), SIZE);
    // The results are assigned last, because one may be the register that holds the addresses.
    std::vector<char> bytes(repeats.size() * WARP_SIZE * SIZE);
    for (size_t index = 0; index < repeats.size(); ++index) {
      Lanes repeat = lanes;
      repeat.base += repeats[index].distance, repeat.event.site = repeats[index].site;
      read<SIZE>(warp, repeat, &bytes[index * WARP_SIZE * SIZE]);
    }
    for (size_t index = 0; index < repeats.size(); ++index)
      assign_elements<T, count>(warp, results + index * count,
                                reinterpret_cast<T(*)[count]>(&bytes[index * WARP_SIZE * SIZE]));
    if (semantics.is_strong()) after_strong_read(warp, first);
  }
};

[[gnu::noinline]] inline void after_strong_write(Block& block, const Lanes& lanes,
                                                 Ordering ordering) {
  block.idleness.end();
  EACH_LANE_OF(lane, lanes.mask)
    release_flag(block, in_lane(lanes.event, lane), lanes.address(lane), lanes.size, ordering,
                 true);
}

// Operands: the address and its semantics, and the values.
template <class T, unsigned count>
void store(Warp& warp, Operands at) {
  const Semantics semantics = Semantics::at(at + ADDRESS);
  alignas(64) T values[WARP_SIZE][count];
  const Cell<T>* rows[count];
  for (unsigned i = 0; i < count; ++i) rows[i] = warp.row<T>(at[ADDRESS + SEMANTICS + i]);
  EACH_LANE(lane)
#pragma GCC unroll 4
    for (unsigned i = 0; i < count; ++i) values[lane][i] = rows[i][lane];
  const Action action = semantics.is_strong() ? Action::atomic_write : Action::write;
  Lanes lanes(warp, at, warp.mask, sizeof(T) * count, action, semantics.scope());
  if (!semantics.is_strong())
    return write<sizeof(T) * count>(warp, lanes, reinterpret_cast<char*>(values));
  const Lanes addresses = lanes;
  write<sizeof(T) * count>(warp, lanes, reinterpret_cast<char*>(values));
  after_strong_write(*warp.block, addresses, semantics.ordering);
}

template <class T>
void define_transfers(const char* type) {
  define("ld.v1", type, Load<T, 1>::run), define("st.v1", type, store<T, 1>);
  define("ld.v2", type, Load<T, 2>::run), define("st.v2", type, store<T, 2>);
  define("ld.v4", type, Load<T, 4>::run), define("st.v4", type, store<T, 4>);
}

[[gnu::noinline]] inline void read_part(const Warp& warp, Lanes lane, unsigned length,
                                        char* bytes) {
  const unsigned alignment = std::exchange(lane.size, length);
  const Place place = locate_or_fail(warp, lane, alignment);
  check_read(warp, lane, place);
  memcpy(bytes, place.start(lane) + lane.offsets[__builtin_ctz(lane.mask)], length);
}

// Operands: the destination, the source, and how many bytes are read. The rest is filled with
// zeros.
template <unsigned size>
void copy_asynchronously(Warp& warp, Operands at) {
  const uint32_t* lengths = warp.row(at[2 * ADDRESS]);
  unsigned whole = 0, some = 0;
  EACH_LANE(lane) whole |= (lengths[lane] >= size) << lane, some |= (lengths[lane] != 0) << lane;
  alignas(64) char bytes[WARP_SIZE][size];
  if (warp.mask & ~whole) memset(bytes, 0, sizeof bytes);
  Access source;
  source.mask = 0;
  if (warp.mask & whole) {
    Lanes from(warp, at + ADDRESS, warp.mask & whole, size, Action::read);
    read<size>(warp, from, bytes[0]);
    if (from.is_one_aligned_access(size)) source = from, source.event.action = Action::copy_read;
  }
  if (const unsigned partial = warp.mask & some & ~whole) {
    const Lanes from(warp, at + ADDRESS, partial, size, Action::read);
    EACH_LANE_OF(lane, partial) read_part(warp, from.only(lane), lengths[lane], bytes[lane]);
  }
  Lanes to(warp, at, warp.mask, size, Action::copy);
  std::vector<SharedMemory::Copy>& copies = warp.block->shared.copies();
  const size_t earlier = copies.size();
  write<size>(warp, to, bytes[0]);
  for (size_t index = earlier; source.mask && index < copies.size(); ++index)
    copies[index].source = source;
  ++warp.block->traffic.asynchronous_copies;
}

// Implements st.bulk. Operands: the address, and the number of bytes that become zero.
inline void fill_with_zeros(Warp& warp, Operands at) {
  const Lanes starts(warp, at, warp.mask, 8, Action::write);
  const uint64_t zeros[WARP_SIZE] = {};
  EACH_LANE_OF(lane, warp.mask)
    for (uint32_t offset = 0; offset < warp.row(at[ADDRESS])[lane]; offset += 8) {
      Lanes word(in_lane(starts.event, lane), 1u << lane, 8, starts.address(lane) + offset,
                 [](unsigned) { return 0; });
      write<8>(warp, word, reinterpret_cast<const char*>(zeros));
    }
}

inline void define_memory() {
  define("zeros", "", fill_with_zeros);
  define_transfers<uint8_t>("u8");
  define_transfers<uint16_t>("u16");
  define_transfers<uint32_t>("u32");
  define_transfers<uint64_t>("u64");

  define("copy", "4", copy_asynchronously<4>);
  define("copy", "8", copy_asynchronously<8>);
  define("copy", "16", copy_asynchronously<16>);
  define("commit", "", [](Warp& warp, Operands) {
    EACH_LANE(lane) warp.copy_groups[lane] += warp.mask >> lane & 1;
  });
  define("wait", "",
         [](Warp& warp, Operands at) {  // The operand is how many groups may stay in flight.
           warp.block->shared.complete_copies([&](const SharedMemory::Copy& copy, Event& write) {
             unsigned lanes = 0;
             if (write.thread / WARP_SIZE == warp.index)
               EACH_LANE(lane)
                 lanes |= (copy.groups[lane] + at[0] < warp.copy_groups[lane]) << lane;
             return lanes & warp.mask;
           });
         });
}

}  // namespace emulator
