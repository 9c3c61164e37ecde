// Reports data races, which are found by the happens-before method of ThreadSanitizer.
//
// WHAT A RACE IS. Two accesses race if different threads make them, they share a byte, at least one
// is a write, and no synchronisation orders them. The emulator runs the threads in a fixed order,
// so a race need not spoil the result. It is found from the synchronisation that is missing. There
// are two exemptions. A write that stores the value which is already there is harmless. And two
// strong accesses (atomic, volatile, or with a memory order) do not race if each one's scope
// includes the other's thread. A volatile load whose value is data, and not a flag, is not taken as
// strong: ptx/volatile_data.py explains why.
//
// ORDER. Each block has a logical time (clock.h), and each access is an Event with that time. An
// earlier event is ordered before a thread by any chain of these:
//
//   - the same thread made it;
//   - a __syncthreads of its block followed it;
//   - a __syncwarp, shuffle, vote or matrix instruction joined the two lanes. Lanes are never
//     assumed to run in lockstep;
//   - its thread arrived at a named barrier or an mbarrier, and the other thread waited there; or
//   - a fence and then a strong write of a flag followed it, or a write with release semantics,
//     and the other thread made a strong read of that flag (flags.h). Between blocks this is the
//     only way, and the fence, the write and the read must all have the scope of the device.
//
// The end of a launch orders everything, so each launch starts with an empty history (history.h).
// asynchronous.h extends all this to TMA copies and asynchronous tensor-core instructions.
//
// WHERE THIS IS WEAKER THAN THE PTX MANUAL. Each of these is code that NVIDIA itself ships: the
// reader of a flag needs no fence of its own, the fence need not be made by the thread that writes
// the flag, and shuffles and votes order memory accesses.
#pragma once

#include <atomic>
#include <map>
#include <set>
#include <tuple>

#include "clock.h"

namespace emulator {

// Decides what happens when a race is found, for all the blocks of a launch.
class Races {
 public:
  const bool allows_unused_reads;
  bool is_parallel = false;  // Several blocks are running at once.
  // For each block, this is its latest change of a flag, if that published nothing to other blocks.
  struct FailedRelease {
    Omission omission;
    Event culprit;
    uint32_t time;
  };
  std::map<uint32_t, FailedRelease> failed_releases;
  std::map<uint32_t, Event> last_polls;  // of global memory, by block

  explicit Races(bool allows_unused_reads) : allows_unused_reads(allows_unused_reads) {}

  // `location` identifies the bytes to `poison`, and `fault.address` is what the kernel called
  // them.
  [[gnu::cold]] void report(Fault fault, uint64_t location, const Clock& clock, bool keeps_value) {
    const bool is_between_blocks = fault.event.block != fault.earlier.block;
    if (keeps_value && !(is_parallel && is_between_blocks)) return;
    if (is_parallel) throw Restart{};
    if (is_between_blocks && fault.code == FaultCode::race) explain(fault, clock);
    const Event& read = reads(fault.event.action) ? fault.event : fault.earlier;
    if (!allows_unused_reads ||
        !(read.action == Action::read || read.action == Action::wgmma_read ||
          read.action == Action::tcgen05_read))
      throw fault;
    if (is_poisoning()) return;
    first_races.try_emplace(read.site, fault);
    racing_reads_.insert({read.block, read.time, read.thread, location, fault.size, read.site});
  }

  // With `benign_races`, a race of a plain read, or of a tensor core's, is only noted. The launch
  // is then run again with other values in those reads, and must leave the same bytes in memory.
  std::map<uint32_t, Fault> first_races;  // by the site of the read
  std::set<uint32_t> poisoned_sites;
  char poison_byte;

  bool is_poisoning() const { return !poisoned_sites.empty(); }

  // Changes whatever part of each lane's `values` was found to race.
  [[gnu::cold]] void poison(const Access& access, char* values) const {
    const Event& event = access.event;
    const unsigned first = in_lane(event, 0).thread;
    for (auto read = racing_reads_.lower_bound({event.block, event.time, first, 0, 0, 0});
         read != racing_reads_.end(); ++read) {
      const auto [block, time, thread, location, size, site] = *read;
      const unsigned lane = thread - first;
      if (block != event.block || time != event.time || lane >= WARP_SIZE) return;
      const uint64_t within = location - access.base - access.offsets[lane];
      if (!(access.mask >> lane & 1) || within >= access.size || !poisoned_sites.contains(site))
        continue;
      const std::span bytes(values + lane * access.size + within,
                            std::min(size, access.size - within));
      std::ranges::fill(bytes, poison_byte);
    }
  }

  [[gnu::cold]] bool is_poisoned(const Event& read, uint64_t location, uint64_t size) const {
    const auto next =
        racing_reads_.lower_bound({read.block, read.time, read.thread, location, 0, 0});
    return poisoned_sites.contains(read.site) && next != racing_reads_.end() &&
           *next < decltype(racing_reads_)::value_type{read.block,      read.time, read.thread,
                                                       location + size, 0,         0};
  }

  void forget_races() {
    first_races.clear(), racing_reads_.clear(), failed_releases.clear(), last_polls.clear();
  }

 private:
  void explain(Fault& fault, const Clock& clock) const {
    for (unsigned thread = 0; thread < clock.threads(); ++thread)
      if (clock.is_ordered(fault.earlier, thread)) {
        fault.omission = Omission::barrier, fault.related = fault.event,
        fault.related.thread = thread;
        return;
      }
    // One thread may still be waiting, while the others have gone on.
    for (const Event& access : {fault.event, fault.earlier})
      if (const auto poll = last_polls.find(access.block);
          poll != last_polls.end() && !is_strong(access.action) &&
          poll->second.time == access.time && poll->second.thread != access.thread) {
        fault.omission = Omission::barrier, fault.related = poll->second;
        return;
      }
    const auto release = failed_releases.find(fault.earlier.block);
    if (release == failed_releases.end() || is_strong(fault.event.action)) return;
    const auto [omission, culprit, time] = release->second;
    if (time >= fault.earlier.time && culprit.site != fault.earlier.site)
      fault.omission = omission, fault.related = culprit;
  }

  std::set<std::tuple<uint32_t, uint32_t, unsigned, uint64_t, uint64_t, uint32_t>> racing_reads_;
};

}  // namespace emulator
