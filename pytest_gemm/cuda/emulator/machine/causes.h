// Adds to a fault what the state of a cluster's mbarriers says about its cause.
#pragma once

#include "block.h"

namespace emulator {

// Lists the waits of a deadlock, with one for each source line and state. faults.py ranks them.
// The fault's related event becomes a wait at a named barrier, if there is one.
inline void list_stuck_waits(Cluster& cluster, Fault& fault) {
  const std::span waits(cluster.blocks[0].grid.launch.stuck_waits);
  size_t count = 0;
  for (const Block& block : cluster.blocks)
    for (const Warp& warp : block.warps) {
      if (const Event& event = warp.queues.wait_for_registers; event.time)
        return void(fault = {.code = FaultCode::too_many_registers, .event = event});
      if (warp.blocked) fault.related = warp.arrival;
      const auto [event, barrier, is_over] = warp.queues.last_wait;
      if (!barrier || is_over || !(warp.live & ~warp.blocked) || count == waits.size()) continue;
      const StuckWait wait = {event,
                              barrier->initialisation,
                              barrier->last_arrival,
                              barrier->last_expectation,
                              barrier->address,
                              barrier->phase,
                              barrier->expected,
                              barrier->expected - barrier->pending,
                              barrier->expected_bytes,
                              barrier->copied_bytes,
                              barrier->has_skipped_a_phase};
      const auto is_alike = [&](const StuckWait& other) {
        return other.event.site == event.site && other.arrivals == wait.arrivals &&
               other.copied_bytes == wait.copied_bytes;
      };
      if (std::ranges::none_of(waits.first(count), is_alike)) waits[count++] = wait;
    }
  if (count) fault.code = FaultCode::stuck_at_mbarrier;
}

// The fault's last two numbers are the completion that its thread did not know of.
inline void explain_unfinished(const Cluster& cluster, Fault& fault) {
  const Completion missed = {fault.numbers[2], uint32_t(fault.numbers[3])};
  for (const Block& block : cluster.blocks) {
    if (block.clock.block() != fault.event.block) continue;
    const auto [wait, barrier, is_over] =
        block.warps[fault.event.thread / WARP_SIZE].queues.last_wait;
    if (!barrier || (!is_over && barrier->ended.queue != missed.queue)) return;
    fault.related = wait, fault.numbers[0] = barrier->expected;
    if (barrier->ended.queue != missed.queue) return;
    const bool is_unexpected = barrier->phase && missed.count > barrier->ended.count &&
                               !barrier->expected_bytes && barrier->copied_bytes;
    fault.omission = is_unexpected ? Omission::bytes : Omission::parity;
    if (!is_unexpected) return;
    if (barrier->last_expectation.time) fault.related = barrier->last_expectation;
    fault.numbers[0] = barrier->past[0].expected_bytes;
    fault.numbers[1] = fault.numbers[0] + barrier->copied_bytes;
  }
}

[[gnu::cold]] inline void find_cause(Cluster& cluster, Fault& fault) {
  if (cluster.blocks[0].grid.races.is_parallel) return;  // The launch will be run again.
  if (fault.code == FaultCode::unfinished) explain_unfinished(cluster, fault);
  for (const FaultCode deadlock :
       {FaultCode::stuck_at_mbarrier, FaultCode::cluster_deadlock, FaultCode::divergent_warpgroup})
    if (fault.code == deadlock) return list_stuck_waits(cluster, fault);
}

}  // namespace emulator
