// Implements what strong accesses and fences do besides moving bytes: they order, and they wait.
#pragma once

#include <bit>

#include "accesses.h"

namespace emulator {

// These two operands follow the address of a load, a store or an atomic.
struct Semantics {
  Ordering ordering;
  int32_t scope_index;

  static Semantics at(Operands operands) { return *reinterpret_cast<const Semantics*>(operands); }
  Scope scope() const { return Scope(scope_index); }
  bool is_strong() const { return ordering >= Ordering::relaxed; }

  Action action_of_a_load() const {
    constexpr Action WEAK[] = {Action::read, Action::non_coherent_read, Action::volatile_read};
    return is_strong() ? Action::atomic_read : WEAK[int(ordering)];
  }
};
constexpr int SEMANTICS = 2;

// Publishes what precedes a strong write. `event` is that of the write.
[[gnu::noinline]] inline void release_flag(Block& block, const Event& event, uint64_t address,
                                           unsigned size, Ordering ordering, bool changes_value) {
  if (is_local(address)) return;
  const bool releases = ordering == Ordering::release;
  const VectorClock within_block =
      releases ? block.clock.release(event.thread / WARP_SIZE, 1u << event.thread % WARP_SIZE)
               : block.clock.fenced(event.thread, Scope::block);
  block.flags.publish(event, address, size, within_block);
  if (is_shared(address)) return;
  VectorClock to_device;
  if (event.scope == Scope::device)
    to_device = releases ? within_block : block.clock.fenced(event.thread, Scope::device);
  block.grid.flags.publish(event, address, size, to_device);

  if (!changes_value) return;
  auto& failed = block.grid.races.failed_releases;
  if (!to_device.is_empty()) failed.erase(event.block);
  else if (event.scope == Scope::block) failed[event.block] = {Omission::scope, event, event.time};
  else if (within_block.is_empty()) failed[event.block] = {Omission::fence, event, event.time};
  else failed[event.block] = {Omission::scope, block.clock.last_fence, event.time};
}

inline void acquire_flag(Block& block, const Event& event, uint64_t address, unsigned size) {
  block.flags.acquire(address, size, event.thread, block.clock);
  if (event.scope == Scope::device)
    block.grid.flags.acquire(address, size, event.thread, block.clock);
}

constexpr uint32_t POLLS_BEFORE_WATCHING = 1 << 12, MAX_STUCK_POLLS = 1 << 20;

// Returns whether a polling warp cannot go on by itself. That is certain once its registers repeat,
// which Brent's method finds. A warp that counts its polls never repeats, so it gets a budget.
[[gnu::cold]] inline bool is_stuck(Warp& warp, bool repeats_an_address) {
  constexpr uint32_t LONGEST_CYCLE = 64;
  PollWatch& watch = warp.watch;
  if (watch.epoch != warp.block->idleness.epoch) watch = {warp.block->idleness.epoch};
  const uint32_t polls = ++watch.polls, since_saved = polls - std::bit_floor(polls);
  if (!watch.is_cycling && since_saved <= LONGEST_CYCLE) {
    const uint64_t hash =
        std::hash<std::string_view>{}({warp.own(), warp.block->grid.program.lasting_bytes}) +
        warp.here;
    if (since_saved) watch.is_cycling = hash == watch.saved_hash;
    else watch.saved_hash = hash;
  }
  return watch.is_cycling || (repeats_an_address && polls > MAX_STUCK_POLLS);
}

// These lanes may be waiting for a write to `address`. This lets other lanes, warps and blocks run,
// and ends the launch if all of them are waiting too.
inline void poll(Warp& warp, uint64_t address, bool repeats_an_address,
                 FaultCode deadlock = FaultCode::endless_wait) {
  Block& block = *warp.block;
  Idleness& idleness = block.idleness;
  if (++idleness.polls == POLLS_BEFORE_WATCHING) ++idleness.epoch, idleness.stuck_polls = 0;
  const bool cannot_go_on =
      idleness.polls >= POLLS_BEFORE_WATCHING && is_stuck(warp, repeats_an_address);
  idleness.stuck_polls = cannot_go_on ? idleness.stuck_polls + 1 : 0;
  // Far fewer warps take turns if no block waits for another through global memory.
  if (idleness.stuck_polls > (block.grid.has_strong_accesses ? MAX_STUCK_POLLS : 1 << 17))
    fail_here(warp, deadlock, warp.mask, address);
  if (!repeats_an_address && !cannot_go_on && ++warp.strong_reads % 256) return;
  if (!is_shared(address)) block.waits_for_another = true;
  if (!is_shared(address) && repeats_an_address && !block.grid.races.is_parallel) {
    const Event event = event_of(warp, warp.mask);
    block.grid.races.last_polls[event.block] = event;
  }
  warp.yield();
}

// Makes the current instruction run again, once the other warps of the cluster have had a turn.
inline void retry(Warp& warp, FaultCode deadlock) {
  warp.next = warp.here, poll(warp, SHARED_BASE, true, deadlock);
}

inline void after_strong_read(Warp& warp, uint64_t address) {
  if (is_local(address)) return;  // No other thread can write it.
  poll(warp, address, std::exchange(warp.polled[warp.hash_of_instruction(3)], address) == address);
}

inline void define_fences() {
  define("fence", "", [](Warp& warp, Operands at) {
    warp.block->clock.fence(event_of(warp, warp.mask, Action::unknown, Scope(at[0])), warp.mask);
  });
  define("fence.proxy", "",
         [](Warp& warp, Operands) { warp.block->clock.proxy_fence(warp.index, warp.mask); });
}

}  // namespace emulator
