// Runs a cluster, a warp at a time. When a warp diverges, the lanes with the lowest program counter
// run first, which makes it reconverge.
#pragma once

#include "barriers.h"
#include "causes.h"
#include "clusters.h"

namespace emulator {

inline bool choose_lanes(Warp& warp) {
  const unsigned ready = warp.live & ~(warp.blocked | warp.stalled | warp.yielded);
  if (!ready) return false;
  const unsigned present = ready | warp.stalled;
  alignas(64) uint32_t is_lowest[WARP_SIZE];
  uint32_t lowest = UINT32_MAX, join = UINT32_MAX;
  EACH_LANE(lane) is_lowest[lane] = warp.pc[lane] == warp.pc[__builtin_ctz(ready)];
  unsigned active = lowest_bits(is_lowest) & present;
  if (active == present) {
    lowest = warp.pc[__builtin_ctz(ready)];
  } else {
    EACH_LANE(lane) lowest = std::min(lowest, warp.pc[lane] | ((ready >> lane & 1) - 1));
    EACH_LANE(lane) is_lowest[lane] = warp.pc[lane] == lowest;
    active = lowest_bits(is_lowest) & present;
    EACH_LANE(lane)
      join = std::min(
          join, warp.pc[lane] | -uint32_t(warp.pc[lane] <= lowest) | ((present >> lane & 1) - 1));
  }
  warp.stalled &= ~active;
  warp.next = lowest, warp.active = active, warp.join = join;
  return true;
}

// Runs a warp until all its lanes wait or exit. Returns whether any lane could run.
inline bool run_warp(Warp& warp) {
  const int32_t* const code = warp.block->grid.program.code;
  const Operation* const table = operations.data();
  bool has_run = false;
  for (warp.yielded = 0; choose_lanes(warp); has_run = true) {
    do {
      const Instruction& step = instruction_at(code, warp.here = warp.next);
      warp.next += step.length, warp.site = step.site;
      warp.mask =
          step.guard < 0 ? warp.active : warp.active & (warp.lanes_where(step.guard) ^ step.flip);
      if (warp.mask) table[step.operation](warp, step.operands);
    } while (warp.next < warp.join);
    if (warp.active) warp.send(warp.active, warp.next);
  }
  return has_run;
}

[[noreturn]] inline void fail_at_stall(Warp& warp) {
  const Instruction& first =
      instruction_at(warp.block->grid.program.code, warp.pc[__builtin_ctz(warp.stalled)]);
  warp.site = first.site;
  fail_here(warp, FaultCode::warp_deadlock, warp.stalled);
}

// Gives each warp of a block a turn.
inline void run_round(Block& block) {
  std::vector<Warp>& warps = block.warps;
  const bool backward = block.grid.launch.backward;
  bool has_moved = false;
  for (unsigned turn = 0; turn < warps.size(); ++turn) {
    has_moved |= run_warp(warps[backward ? warps.size() - 1 - turn : turn]);
    // A barrier with a count opens as soon as it is full. One for the whole block is looked at
    // once a round.
    EACH_LANE_OF(id, block.barriers_in_use)
      has_moved |= block.barriers[id].expected && open_barrier(block, id);
  }
  EACH_LANE_OF(id, block.barriers_in_use) has_moved |= open_barrier(block, id);
  if (std::ranges::none_of(warps, &Warp::live)) return finish_block(block);
  if (has_moved) return;
  const auto stalled = std::ranges::find_if(warps, &Warp::stalled);
  if (stalled == warps.end())
    fail(FaultCode::barrier_deadlock, block.barriers[__builtin_ctz(block.barriers_in_use)].first);
  fail_at_stall(*stalled);
}

// Runs a cluster until it ends, and returns true; or until it gives up its turn, and returns false.
inline bool run_cluster(Cluster& cluster) try {
  std::deque<Block>& blocks = cluster.blocks;
  const bool backward = blocks[0].grid.launch.backward;
  for (;;) {
    bool gives_up_its_turn = false;
    for (unsigned turn = 0; turn < blocks.size(); ++turn) {
      Block& block = blocks[backward ? blocks.size() - 1 - turn : turn];
      if (!block.has_exited) run_round(block);
      gives_up_its_turn |= std::exchange(block.waits_for_another, false);
    }
    if (!std::ranges::all_of(blocks, &Block::has_exited)) {
      if (gives_up_its_turn) return false;
    } else if (cluster.next_turn == cluster.end_turn) {
      return true;
    } else {
      cluster.start_next();
    }
  }
} catch (Fault& fault) {
  find_cause(cluster, fault);
  throw;
}

constexpr uint32_t BRANCHES_IN_A_TURN = 1 << 16;

inline void define_control() {
  define("bra", "", [](Warp& warp, Operands at) {
    const unsigned taking = warp.mask;
    if (taking == warp.active) warp.next = at[0];
    else warp.send(taking, at[0]);
    // Any loop may be waiting for another thread, so none keeps its turn for ever.
    if (uint32_t(at[0]) > warp.here || ++warp.backward_branches % BRANCHES_IN_A_TURN) return;
    warp.block->waits_for_another = true;
    if (taking == warp.active) warp.yield();
    else warp.yielded |= taking;
  });
  // Operands: the index, the number of targets, and the targets.
  define("brx", "", [](Warp& warp, Operands at) {
    EACH_LANE_OF(lane, warp.mask) {
      const uint32_t index = warp.row(at[0])[lane];
      if (index >= uint32_t(at[1])) fail_here(warp, FaultCode::trapped, 1u << lane);
      warp.send(1u << lane, at[2 + index]);
    }
  });
  define("exit", "", [](Warp& warp, Operands) {
    warp.block->last_exit = event_of(warp, warp.mask);
    warp.live &= ~warp.mask;
    warp.stalled = 0;  // Stalled lanes may have been waiting for these.
    warp.block->idleness.end();
    warp.send(warp.mask, warp.next);
  });
  define("trap", "", [](Warp& warp, Operands) { fail_here(warp, FaultCode::trapped, warp.mask); });
  define("not_emulated", "", [](Warp& warp, Operands at) {
    fail_here(warp, FaultCode::not_emulated, warp.mask, 0, at[0]);
  });
  define("yield", "", [](Warp& warp, Operands) {
    warp.block->waits_for_another |= warp.block->grid.has_strong_accesses;
    warp.yield();
  });
  define("time", "", [](Warp& warp, Operands at) {
    const uint64_t ticks = warp.block->ticks += 64;
    warp.assign(at[0], [&](unsigned) { return ticks; });
  });
}

}  // namespace emulator
