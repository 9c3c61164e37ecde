// Implements what a warpgroup does together: wgmma with its groups, and setmaxnreg.
//
// Each warp computes its own 16 rows when it issues the instruction. But the operation completes
// for the whole warpgroup at once: CUTLASS lets one thread release a stage after its own wait.
#pragma once

#include "ordering.h"
#include "shared_matrices.h"

namespace emulator {

inline Completion wgmma_group(const Warp& warp, uint32_t count) {
  return warp.block->clock.completion(Queue::wgmma_groups, warp.index / WARPGROUP, count);
}

// These are the operands of ptx/rules/wgmma.py. The registers of D, and then of C, follow them.
struct WgmmaForm {
  int32_t n;
  Element d_element, a_element, b_element;
  int32_t saturates, negates, is_a_in_registers, is_a_transposed, is_b_transposed;
  int32_t a[4], b, adds;  // These are registers. A descriptor of A takes the place of its first.
  int32_t sums[];
};

inline void multiply_in_warpgroup(Warp& warp, Operands at) {
  if (!warp_has_converged(warp)) return;
  const WgmmaForm& form = *reinterpret_cast<const WgmmaForm*>(at);
  Block& block = *warp.block;
  if ((warp.index | (WARPGROUP - 1)) >= block.warps.size())
    fail_here(warp, FaultCode::divergent_warpgroup, FULL_WARP);
  const Trace trace = {event_of(warp, FULL_WARP, Action::wgmma_read),
                       wgmma_group(warp, warp.queues.wgmma_groups + 1)};
  const unsigned size = ELEMENT_BITS[int(form.a_element)] / 8;
  const auto load = [&](Panel& panel, int32_t operand, bool is_transposed, unsigned first,
                        unsigned count) {
    const uint64_t* const bits = warp.row<uint64_t>(operand);
    EACH_LANE(lane)
      if (bits[lane] != bits[0]) fail_here(warp, FaultCode::divergent_fragment, 1u << lane);
    const auto descriptor = MatrixDescriptor::of_wgmma(bits[0]);
    panel.load({block, block, trace, descriptor}, descriptor, is_transposed, size, first, 0, count,
               [](char* to, const char* from) { Panel::copy_cell(to, from); });
  };
  Panel a_panel, b_panel;
  Fragment a = a_panel.sixteen_rows(form.a_element, 0);
  if (form.is_a_in_registers) a.file = warp, a.operands = form.a;
  else load(a_panel, form.a[0], form.is_a_transposed, warp.index % WARPGROUP * 16, 16);
  load(b_panel, form.b, form.is_b_transposed, 0, form.n);
  if (form.negates) b_panel.negate(form.n, size);

  const Fragment d = {{Part::sums, form.d_element, 16, form.n}, warp, form.sums},
                 c = {d, warp, form.sums + d.registers()};
  multiply_rows(block.grid.launch, d, a, b_panel, form.b_element, 0,
                warp.lanes_where(form.adds) & 1 ? &c : nullptr, form.saturates);
  remark_unless_fenced(warp, Remark::no_wgmma_fence);
  warp.queues.has_issued_wgmma = true, ++block.traffic.matrix_multiplies;
}

inline VectorClock& released_by_group(const Warp& warp, uint32_t group) {
  auto& released = warp.block->warpgroups[warp.index / WARPGROUP].released;
  return released[group % std::size(released)];
}

// The operand is how many groups may stay in flight.
inline void wait_for_wgmma(Warp& warp, Operands at) {
  if (!warp_has_converged(warp)) return;
  WarpQueues& queues = warp.queues;
  const int32_t finished = queues.wgmma_groups - at[0];
  if (finished <= int32_t(queues.finished_wgmma_groups) || !queues.has_issued_wgmma) return;
  for (const Warp& other : std::span(&warp - warp.index % WARPGROUP, WARPGROUP))
    if (int32_t(other.queues.wgmma_groups) < finished)
      return retry(warp, FaultCode::divergent_warpgroup);
  VectorClock& released = released_by_group(warp, finished);
  if (!released.holds(wgmma_group(warp, finished)))
    released.merge(VectorClock(wgmma_group(warp, finished)));
  warp.block->clock.acquire(warp.index, FULL_WARP, released);
  queues.finished_wgmma_groups = finished;
}

// A load from tensor memory has finished once its result is used.
inline void finish_loads(Warp& warp, uint32_t count) {
  if (count <= warp.queues.finished_loads) return;
  Clock& clock = warp.block->clock;
  warp.queues.finished_loads = count;
  clock.acquire(warp.index, FULL_WARP,
                VectorClock(clock.completion(Queue::tensor_memory_loads, warp.index, count)));
}

// Operands: the number of steps, and for each what it does, a register's slot, and another slot or
// a site. ptx/pending_registers.py explains them.
inline void follow_pending_results(Warp& warp, Operands at) {
  PendingResult* const results =
      warp.block->pending_results.data() + warp.index * warp.block->grid.program.pending_count;
  for (Operands step = at + 1, end = step + 3 * at[0]; step < end; step += 3) {
    PendingResult& result = results[step[1]];
    const uint32_t site = step[2];
    switch (const Pending kind = Pending(step[0])) {
      case Pending::copy: result = results[step[2]]; break;
      case Pending::clear: result = {}; break;
      case Pending::set_by_wgmma: result = {kind, warp.queues.wgmma_groups + 1, site}; break;
      case Pending::set_by_load: result = {kind, warp.queues.loads, site}; break;
      case Pending::check:
        if (result.source == Pending::set_by_load) finish_loads(warp, result.count);
        else if (result.count > warp.queues.finished_wgmma_groups) {
          Fault fault = {FaultCode::pending_accumulator};
          fault.event = fault.earlier = event_of(warp, warp.mask);
          fault.event.site = site, fault.earlier.site = result.site;
          fault.numbers[0] = result.count <= warp.queues.wgmma_groups;
          throw fault;
        }
    }
  }
}

// The operand is each thread's new number of registers. A warp waits until its block has that many.
// Only setmaxnreg.dec gives registers back: the PTX manual does not say that an exit does.
inline void set_registers(Warp& warp, Operands at) {
  if (!warp_has_converged(warp)) return;
  const Block& block = *warp.block;
  // A block starts with at most the same multiple of 8 for each of its threads.
  const uint32_t warps = block.warps.size(), pool = (1 << 16) / WARP_SIZE / warps / 8 * 8 * warps;
  const auto held_by = [&](const Warp& other) {
    return other.queues.registers ? other.queues.registers : block.grid.launch.registers;
  };
  uint32_t total = at[0] - held_by(warp);
  for (const Warp& other : block.warps) total += held_by(other);
  const bool has_to_wait = uint32_t(at[0]) > held_by(warp) && total > pool;
  warp.queues.wait_for_registers = has_to_wait ? event_of(warp, FULL_WARP) : Event{};
  if (has_to_wait) return retry(warp, FaultCode::too_many_registers);
  warp.queues.registers = at[0], warp.block->idleness.end();
}

inline void define_wgmma() {
  define("wgmma", "", multiply_in_warpgroup);
  define("wgmma.fence", "",
         [](Warp& warp, Operands) { warp.queues.has_fenced |= warp_has_converged(warp); });
  define("wgmma.commit", "", [](Warp& warp, Operands) {
    if (!warp_has_converged(warp)) return;
    released_by_group(warp, ++warp.queues.wgmma_groups)
        .merge(warp.block->clock.release(warp.index, FULL_WARP));
    warp.block->idleness.end();
  });
  define("wgmma.wait", "", wait_for_wgmma);
  define("pending", "", follow_pending_results);
  define("setmaxnreg", "", set_registers);
}

}  // namespace emulator
