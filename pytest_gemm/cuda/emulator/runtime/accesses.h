// Brings one thread's access before the watcher.
#pragma once

#include <map>
#include <tuple>

#include "../watcher/memory.h"
#include "../watcher/traffic.h"
#include "thread.h"

namespace emulator {

// Lanes run one after another, so requests have to be put back together: the lanes' n-th visits
// to an instruction since the last block barrier make one.
class Requests {
 public:
  [[gnu::cold]] void add(Event event, uint64_t address, uint64_t size, bool shared) {
    const unsigned visit = visits_[{event.site, event.thread}]++;
    Request& request = open_[{event.site, current->warp(), visit, shared}];
    request.shared = shared;
    request.store = event.action != Action::read;
    request.size = size;
    request.addresses[current->lane()] = address;
  }

  void close() {
    for (const auto& [key, request] : open_) request.count(launch->traffic);
    open_.clear();
    visits_.clear();
  }

 private:
  std::map<std::pair<uint32_t, unsigned>, unsigned> visits_;
  std::map<std::tuple<uint32_t, unsigned, unsigned, bool>, Request> open_;
};

inline Requests requests;

// One thread's access, which hardware requires to be a multiple of `alignment`.
[[gnu::noinline]] inline void judge(uint32_t site, Action action, uint64_t address, uint64_t size,
                                    uint64_t alignment) {
  const Event event = event_at(site, action);
  const Space space = memory.check(event, address, size);
  if (space == Space::variable) return;
  if (address & (alignment - 1)) fail(Problem::misaligned, event, address, alignment);
  if (launch->counting) requests.add(event, address, size, space == Space::shared);
}

// Nearly every access is plainly fine, and this lets those through at little cost.
template <Action action, unsigned size>
[[gnu::noinline]] void judge_quickly(uint32_t site, uint64_t address) {
  const bool routine = address % size == 0 && !launch->counting;
  if (routine && memory.admit_plainly(site, action, address, size)) return;
  judge(site, action, address, size, size);
}

// Not watched: a thread's own locals, and static initialisers, which run as the library loads.
inline bool is_watched(uint64_t address) {
  return current && address - reinterpret_cast<uint64_t>(current->stack) >= Stacks::SIZE;
}

}  // namespace emulator
