// Implements mbarriers, which count arrivals and the bytes of copies, a phase at a time.
#pragma once

#include "ordering.h"

namespace emulator {

// An mbarrier's state is kept apart, and its bytes hold this mark for as long as it is valid.
constexpr uint64_t MBARRIER_MARK = 0x6d62'6172'7269'6572;

// Returns the mbarrier that some lanes of a warp use. It must lie in shared memory, and they must
// be ordered after its initialisation.
[[gnu::noinline]] inline MemoryBarrier& memory_barrier_at(const Warp& warp, unsigned lanes,
                                                          uint64_t address) {
  const Block& user = *warp.block;
  const Event event = event_of(warp, lanes, Action::atomic_read);
  const auto [owner, offset] = locate_shared(warp, event, address, 8, 8);
  EACH_LANE_OF(lane, &owner == &user ? 0 : lanes) note_use_of(owner, user, {in_lane(event, lane)});
  const auto found = owner.memory_barriers.find(offset);
  if (found == owner.memory_barriers.end() ||
      memcmp(owner.shared.bytes() + offset, &MBARRIER_MARK, 8))
    fail(FaultCode::invalid_mbarrier, event, address, 8);
  const Event& initialisation = found->second.initialisation;
  // Unless the first lane has made the mbarrier itself, it is ordered after that as the others are.
  for (const unsigned lane : {__builtin_ctz(lanes), 31 - __builtin_clz(lanes)})
    if (!user.clock.is_ordered(initialisation, warp.thread(lane)))
      fail(FaultCode::race, in_lane(event, lane), address, 8, initialisation);
  return found->second;
}

// Calls `visit(lanes, barrier)` for each mbarrier that the warp names.
template <class Visit>
void each_memory_barrier(const Warp& warp, Operands at, Visit visit) {
  const Lanes addresses(warp, at, warp.mask, 8, Action::atomic_read);
  for (unsigned left = warp.mask, lanes; left; left &= ~lanes) {
    const uint64_t address = addresses.address(__builtin_ctz(left));
    lanes = 0;
    EACH_LANE_OF(lane, left) lanes |= (addresses.address(lane) == address) << lane;
    visit(lanes, memory_barrier_at(warp, lanes, address));
  }
}

// Records a use of the block's own mbarrier, so that a write which overwrites it may race with it.
inline void read_memory_barrier(const Warp& warp, unsigned lanes, const MemoryBarrier& barrier) {
  Lanes access(event_of(warp, lanes, Action::atomic_read), lanes & -lanes, 8, barrier.address,
               [](unsigned) { return 0; });
  if (const Place place = locate(warp, access); place.owner == warp.block)
    check_read(warp, access, place);
}

[[gnu::noinline]] inline void end_phase_if_complete(Block& block, MemoryBarrier& barrier) {
  if (barrier.pending || barrier.expected_bytes != barrier.copied_bytes) return;
  barrier.has_skipped_a_phase |= barrier.phase && !barrier.was_waited_for;
  ++barrier.phase, ++barrier.ended.count, barrier.pending = barrier.expected;
  barrier.released.merge(VectorClock(barrier.ended));
  std::shift_right(std::begin(barrier.past), std::end(barrier.past), 1);
  barrier.past[0] = {barrier.released, barrier.last_arrival, barrier.last_copy.event,
                     std::exchange(barrier.last_commit, {}), barrier.expected_bytes};
  barrier.expected_bytes = barrier.copied_bytes = 0, barrier.was_waited_for = false;
  block.idleness.end();
}

// Returns whether any lane of a warp is ordered after the end of one of the `past` phases. If no
// copy or commit counts in a phase, its last arrival stands for its end.
inline bool comes_after_phase(const Warp& warp, const MemoryBarrier& barrier, uint32_t age) {
  if (age >= barrier.phase) return true;
  const Clock& clock = warp.block->clock;
  const MemoryBarrier::Phase& phase = barrier.past[age];
  const Completion end = {barrier.ended.queue, barrier.ended.count - age};
  const auto comes_after = [&](unsigned thread) {
    if (phase.expected_bytes) return clock.knows(end, thread);
    if (phase.last_commit.queue) return clock.knows(phase.last_commit, thread);
    return clock.is_ordered(phase.last_arrival, thread);
  };
  EACH_LANE(lane)
    if (comes_after(warp.thread(lane))) return true;
  return false;
}

// An arrival must not be able to count in the phase before its own. CUTLASS does not order the
// arrivals of a cluster so strictly, so there this is left to the races that would follow.
inline void check_that_the_last_phase_is_over(const Warp& warp, const Event& event,
                                              MemoryBarrier& barrier) {
  const MemoryBarrier::Phase& last = barrier.past[0];
  barrier.has_remote_arrivals |= event.block != barrier.initialisation.block;
  if ((barrier.has_remote_arrivals && !last.expected_bytes) || comes_after_phase(warp, barrier, 0))
    return;
  if (last.expected_bytes)
    fail(FaultCode::early_arrival, event, barrier.address, 8, last.last_copy);
  throw Fault{FaultCode::unordered_arrival, Omission::none,  event, last.last_arrival,
              barrier.initialisation,       barrier.address, 8,     {uint64_t(barrier.expected)}};
}

// The caller has merged what the arrival releases.
inline void count_down(Block& block, MemoryBarrier& barrier, const Event& event, int32_t arrivals) {
  if (!arrivals) return;
  if (arrivals > barrier.pending)
    throw Fault{FaultCode::too_many_arrivals,
                Omission::none,
                event,
                barrier.initialisation,
                {},
                barrier.address,
                8,
                {uint64_t(arrivals), uint64_t(barrier.pending)}};
  barrier.pending -= arrivals, barrier.last_arrival = event;
  end_phase_if_complete(block, barrier);
}

// Counts the bytes of a copy by one lane, which the caller has tied to the current phase.
inline void complete_bytes(const Warp& warp, unsigned lane, MemoryBarrier& barrier,
                           uint32_t bytes) {
  barrier.released.merge(warp.block->clock.release(warp.index, 1u << lane));
  barrier.copied_bytes += bytes;
  end_phase_if_complete(*warp.block, barrier);
}

// Makes the end of an mbarrier's current phase stand for the copies that these lanes have in
// flight.
inline void attach_copies(const Warp& warp, unsigned lanes, uint64_t address, uint32_t phase) {
  std::vector<SharedMemory::Copy>& copies = warp.block->shared.copies();
  for (size_t index = 0, end = copies.size(); index < end; ++index) {
    SharedMemory::Copy copy = copies[index];
    if (copy.access.event.thread / WARP_SIZE != warp.index || !(copy.access.mask &= lanes))
      continue;
    if (copy.phases.empty()) copy.access.event.time = warp.block->clock.now();
    copy.phases.emplace_back(address, phase);
    copies[index].access.mask &= ~lanes;
    copies.push_back(std::move(copy));
  }
  std::erase_if(copies, [](const SharedMemory::Copy& copy) { return !copy.access.mask; });
}

// The copies stay in flight until a thread has seen that their phase is over.
inline void complete_attached_copies(Block& block, const MemoryBarrier& barrier) {
  block.shared.complete_copies([&](const SharedMemory::Copy& copy, Event& write) {
    write.time = copy.access.event.time;  // The arrival that followed the copy covers this time.
    const auto is_over = [&](const auto& phase) {
      return phase.first == barrier.address && phase.second < barrier.phase;
    };
    return std::ranges::any_of(copy.phases, is_over) ? FULL_WARP : 0;
  });
}

// A wait names only the parity of its phase. If nothing holds the warp back until the phase before
// that is over, it could have come sooner and been let through by the phase before that one.
inline void acquire_phase(const Warp& warp, unsigned lanes, MemoryBarrier& barrier) {
  const bool is_held_back = comes_after_phase(warp, barrier, 1);
  warp.block->clock.acquire(warp.index, lanes, barrier.past[is_held_back ? 0 : 2].released);
  barrier.was_waited_for = true;
  complete_attached_copies(*warp.block, barrier);
  read_memory_barrier(warp, lanes, barrier);
}

inline void initialise_memory_barriers(Warp& warp, Operands at) {
  Lanes lanes(warp, at, warp.mask, 8, Action::write);
  EACH_LANE_OF(lane, lanes.mask) {
    const int32_t count = warp.row(at[ADDRESS])[lane];
    const Event event = in_lane(lanes.event, lane);
    const auto [owner, offset] = locate_shared(warp, event, lanes.address(lane), 8, 8);
    MemoryBarrier& barrier = owner.memory_barriers[offset];
    barrier = {lanes.address(lane),
               event,
               count,
               count,
               0,
               0,
               0,
               owner.clock.completion(Queue::phases, offset, barrier.ended.count)};
  }
  uint64_t marks[WARP_SIZE];
  std::ranges::fill(marks, MBARRIER_MARK);
  write<8>(warp, lanes, reinterpret_cast<const char*>(marks));
}

// Operands: the phase, the address, the number of arrivals, the bytes that they expect, the bytes
// that they complete, and whether they drop out.
inline void arrive_at_memory_barriers(Warp& warp, Operands at) {
  const Operands rest = at + 1 + ADDRESS;
  uint64_t phases[WARP_SIZE] = {};
  each_memory_barrier(warp, at + 1, [&](unsigned lanes, MemoryBarrier& barrier) {
    const Event event = event_of(warp, lanes);
    read_memory_barrier(warp, lanes, barrier);
    check_that_the_last_phase_is_over(warp, event, barrier);
    // The first lanes may end the phase. They then publish nothing that the others have done.
    const bool may_end_midway = barrier.pending < std::popcount(lanes);
    if (!may_end_midway) barrier.released.merge(warp.block->clock.release(warp.index, lanes));
    EACH_LANE_OF(lane, lanes) {
      if (may_end_midway) barrier.released.merge(warp.block->clock.release(warp.index, 1u << lane));
      const int32_t arrivals = warp.row(rest[0])[lane];
      const uint32_t expected = warp.row(rest[1])[lane], copied = warp.row(rest[2])[lane];
      phases[lane] = barrier.phase;
      barrier.expected -= rest[3] * arrivals;
      barrier.expected_bytes += expected, barrier.copied_bytes += copied;
      if (expected) barrier.last_expectation = in_lane(event, lane);
      if (arrivals) count_down(*warp.block, barrier, in_lane(event, lane), arrivals);
      else end_phase_if_complete(*warp.block, barrier);
    }
  });
  warp.assign(at[0], [&](unsigned lane) { return phases[lane]; });
}

// Operands: whether the phase with this parity is over, the address, and that parity.
inline void test_memory_barriers(Warp& warp, Operands at) {
  unsigned over = 0;
  uint64_t address;
  each_memory_barrier(warp, at + 1, [&](unsigned lanes, MemoryBarrier& barrier) {
    EACH_LANE_OF(lane, lanes)
      over |= ((barrier.phase ^ warp.row(at[1 + ADDRESS])[lane]) & 1) << lane;
    // On a GPU the phase may not be over yet, so a warp that cannot know has to ask twice.
    const uint32_t own = 1u << warp.index;
    if (!(barrier.polling_warps & own) && over & lanes && !comes_after_phase(warp, barrier, 0))
      over &= ~lanes;
    barrier.polling_warps =
        lanes & ~over ? barrier.polling_warps | own : barrier.polling_warps & ~own;
    warp.queues.last_wait = {event_of(warp, lanes), &barrier, !(lanes & ~over)};
    address = barrier.address;
    if (over & lanes) acquire_phase(warp, over & lanes, barrier);
  });
  warp.assign(at[0], [&](unsigned lane) { return over >> lane & 1; });
  // Operations complete at once here, so a warp that ran on could end two phases while another
  // warp had not yet seen the first.
  if (over == warp.mask) warp.end_turn();
  else poll(warp, address, true, FaultCode::stuck_at_mbarrier);
}

inline void define_memory_barriers() {
  define("mbarrier.init", "", initialise_memory_barriers);
  define("mbarrier.arrive", "", arrive_at_memory_barriers);
  define("mbarrier.test", "", test_memory_barriers);
  // Operands: the address, and the arrivals that the end of the thread's copies counts for.
  define("mbarrier.copies", "", [](Warp& warp, Operands at) {
    each_memory_barrier(warp, at, [&](unsigned lanes, MemoryBarrier& barrier) {
      const Event event = event_of(warp, lanes);
      attach_copies(warp, lanes, barrier.address, barrier.phase);
      barrier.released.merge(warp.block->clock.release(warp.index, lanes));
      EACH_LANE_OF(lane, lanes) count_down(*warp.block, barrier, in_lane(event, lane), at[ADDRESS]);
    });
  });
}

}  // namespace emulator
