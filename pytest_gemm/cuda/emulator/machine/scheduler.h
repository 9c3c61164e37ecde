// Decides which block runs when, and on which core. The blocks of a cluster are scheduled as one.
//
// The order that defines a launch's result and its findings is this one, on a single core. Blocks
// start one after another, and each runs until it ends or waits for another block. A block that
// waits stays resident. Once no more can start, the resident ones take turns.
//
// Most blocks do not depend on each other, so the other cores are used too, on trial. At the first
// sign that order could matter (a strong access to global memory, a conflict between blocks, or
// any fault), the launch is undone, and run again on one core. So every run has the same outcome.
#pragma once

#include <cfenv>
#include <chrono>
#include <list>
#include <thread>

#include "interpreter.h"

namespace emulator {

class Scheduler {
 public:
  explicit Scheduler(Grid& grid)
      : grid_(grid),
        batch_(grid.program.cancels_clusters ? CLUSTERS_IN_A_BATCH : 1),
        batches_((grid.clusters() + batch_ - 1) / batch_),
        uses_other_cores_(grid.launch.cores > 1) {}

  // Runs the launch, or throws its Fault.
  void run() {
    run_until_complete();
    Launch& launch = grid_.launch;
    const auto turn_of = [&](const Fault& fault) {
      return launch.backward ? ~fault.event.block : fault.event.block;
    };
    for (const Core& core : cores_)
      for (const Cluster& cluster : core.clusters)
        for (const Block& block : cluster.blocks) {
          for (unsigned i = 0; i < sizeof(Traffic) / sizeof(uint64_t); ++i)
            reinterpret_cast<uint64_t*>(&launch.traffic)[i] +=
                reinterpret_cast<const uint64_t*>(&block.traffic)[i];
          for (unsigned i = 0; i < std::size(block.remarks); ++i)
            keep_earliest(launch.remarks[i], block.remarks[i]);
          if (block.unwritten_read.code != FaultCode::none &&
              (launch.unwritten_read.code == FaultCode::none ||
               turn_of(block.unwritten_read) < turn_of(launch.unwritten_read)))
            launch.unwritten_read = block.unwritten_read;
        }
    if (!grid_.races.first_races.empty()) check_that_racing_reads_are_unused();
  }

 private:
  // Starting a thread and filling its caches is not worth while for less work than this.
  static constexpr std::chrono::microseconds LEAST_WORK_FOR_A_THREAD{400};
  static constexpr unsigned MAX_TURNS_ON_TRIAL = 64;
  // With cluster launch control, a cluster may take over the work of the others in its batch.
  static constexpr unsigned CLUSTERS_IN_A_BATCH = 3;

  struct alignas(64) Core {
    std::list<Cluster> clusters;
    Idleness idleness;
  };

  void run_until_complete() {
    for (;;) try {
        return undo(), run_once();
      } catch (const Restart&) {
      }
  }

  void start(Cluster& cluster, uint64_t batch) const {
    cluster.assign(batch * batch_, std::min((batch + 1) * batch_, grid_.clusters()));
  }

  void run_once() {
    cores_.clear();
    Core& core = cores_.emplace_back();
    std::deque<Cluster*> waiting;
    std::vector<Cluster*> finished;
    const uint64_t resident =
        std::max(grid_.launch.resident_blocks / grid_.blocks_in_a_cluster(), 1u);
    const auto beginning = std::chrono::steady_clock::now();
    for (next_turn_ = 0; next_turn_ < batches_ || !waiting.empty();) {
      Cluster* cluster;
      if (next_turn_ < batches_ && waiting.size() < resident) {
        if (finished.empty()) finished.push_back(&core.clusters.emplace_back(grid_, core.idleness));
        cluster = finished.back(), finished.pop_back();
        start(*cluster, next_turn_++);
      } else {
        cluster = waiting.front(), waiting.pop_front();
      }
      if (run_cluster(*cluster)) finished.push_back(cluster);
      else waiting.push_back(cluster);

      if (!uses_other_cores_ || grid_.has_strong_accesses || !grid_.races.first_races.empty())
        continue;
      const uint64_t left = batches_ - next_turn_;
      const double work_left = (std::chrono::steady_clock::now() - beginning) / double(next_turn_) *
                               left / LEAST_WORK_FOR_A_THREAD;
      if (const unsigned cores =
              std::min<double>({work_left, double(left), double(grid_.launch.cores)});
          cores > 1)
        return run_the_rest_on(cores, waiting);
    }
  }

  void run_the_rest_on(unsigned count, const std::deque<Cluster*>& unfinished) {
    std::atomic<bool> has_failed = false;
    // No block waits for another here. One that seems to may need a block that has yet to start.
    const auto finish = [&](Cluster& cluster) {
      for (unsigned turns = 0; !has_failed && !run_cluster(cluster);)
        if (++turns > MAX_TURNS_ON_TRIAL) throw Restart{};
    };
    const auto work = [&, first_core = &cores_.front()](Core& core) {
      try {
        if (&core == first_core)
          for (Cluster* cluster : unfinished) finish(*cluster);
        if (core.clusters.empty()) core.clusters.emplace_back(grid_, core.idleness);
        Cluster& cluster = core.clusters.front();
        for (uint64_t turn; !has_failed && (turn = next_turn_++) < batches_;)
          start(cluster, turn), finish(cluster);
      } catch (...) {
        has_failed = true;
      }
    };
    grid_.races.is_parallel = true;
    {
      std::vector<std::jthread> threads;  // Each inherits this thread's floating-point modes.
      try {
        while (cores_.size() < count) threads.emplace_back(work, std::ref(cores_.emplace_back()));
      } catch (const std::system_error&) {  // The threads that could start do all the work.
      }
      work(cores_.front());
    }
    grid_.races.is_parallel = false;
    if (!has_failed) return;
    uses_other_cores_ = false;
    throw Restart{};
  }

  void undo() {
    for (const auto& area : grid_.areas) area->undo();
    grid_.flags.clear();
    if (!grid_.races.is_poisoning()) grid_.races.forget_races();
    std::fesetround(FE_TONEAREST);
  }

  uint64_t digest() const {
    uint64_t sum = 0;
    for (const auto& area : grid_.areas) sum += area->digest();
    return sum;
  }

  void check_that_racing_reads_are_unused() {
    Races& races = grid_.races;
    const uint64_t expected = digest();
    const auto changes_the_result = [&] {
      // Set bits are a NaN in every floating-point dtype. The other byte makes an ordinary number.
      for (const char byte : {'\xff', '\x3c'}) {
        races.poison_byte = byte;
        try {
          run_until_complete();
        } catch (const Fault&) {
          return true;
        }
        if (digest() != expected) return true;
      }
      return false;
    };
    for (const auto& [site, _] : races.first_races) races.poisoned_sites.insert(site);
    if (!changes_the_result()) return;
    // The culprit is the first source line whose reads, with those of the lines before it, matter.
    races.poisoned_sites.clear();
    for (auto [site, fault] : races.first_races)
      if (races.poisoned_sites.insert(site);
          races.poisoned_sites.size() == races.first_races.size() || changes_the_result()) {
        fault.omission = Omission::value_is_used;
        throw fault;
      }
  }

  Grid& grid_;
  const uint64_t batch_, batches_;
  bool uses_other_cores_;
  std::list<Core> cores_;
  std::atomic<uint64_t> next_turn_;
};

}  // namespace emulator
