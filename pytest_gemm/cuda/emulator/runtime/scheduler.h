// Runs one block at a time. A thread runs until it returns or has to wait, then hands over
// straight to the next.
#pragma once

#include "accesses.h"

extern "C" void emulator_kernel(const void* const* arguments);

namespace emulator {

class Scheduler {
 public:
  void run_grid() {
    start_launch();
    const uint64_t blocks = uint64_t(gridDim.x) * gridDim.y * gridDim.z;
    for (uint64_t i = 0; i < blocks && launch->fault.problem == Problem::none; ++i) {
      blockIdx = unflatten(launch->backward ? blocks - 1 - i : i, launch->grid);
      run_block();
    }
    current = nullptr;
    memory.end_launch();
  }

  int wait_for_block(uint32_t site, bool predicate, int line) {
    suspect_write.settle();
    if (at_barrier_.empty()) {
      barrier_line_ = line;
      barrier_event_ = event_at(site);
    } else if (line != barrier_line_) {
      fail(Problem::divergent_barrier, event_at(site), 0, 0, barrier_event_);
    }
    votes_ += predicate;
    at_barrier_.push_back(current);
    suspend();
    return last_votes_;
  }

  void wait_for_lanes(uint32_t site, unsigned mask, Collective collective, void* contribution) {
    suspect_write.settle();
    if (!(mask >> current->lane() & 1)) fail(Problem::lane_outside_mask, event_at(site));
    current->site = site;
    current->mask = mask;
    current->collective = collective;
    current->contribution = contribution;
    warps_[current->warp()].waiting |= 1u << current->lane();
    release_lanes(*current);
    suspend();
  }

 private:
  struct Warp {
    unsigned live, waiting;  // one bit a lane
  };

  void start_launch() {
    gridDim = launch->grid;
    blockDim = launch->block;
    thread_count_ = blockDim.x * blockDim.y * blockDim.z;
    first_order_.clear();
    for (uint16_t id = 0; id < thread_count_; ++id) {
      threads_[id] = {unflatten(id, launch->block), id};
      first_order_.push_back(&threads_[id]);
    }
    if (!launch->backward) std::reverse(first_order_.begin(), first_order_.end());
    at_barrier_.clear();
    votes_ = 0;
    stacks_.give_back_all();
    clock.start_launch();
    memory.start_launch();
  }

  void run_block() {
    ++launch->traffic.blocks;
    clock.start_block();
    memory.start_block();
    for (unsigned first = 0; first < thread_count_; first += WARP_SIZE) {
      const unsigned lanes = std::min(WARP_SIZE, thread_count_ - first);
      warps_[first / WARP_SIZE] = {FULL_WARP >> (WARP_SIZE - lanes), 0};
    }
    ready_ = first_order_;
    Thread* first = next();
    if (give_stack(first)) {
      enter(first);
      emulator_switch(&host_context, first->context);
    } else {
      launch->fault.problem = Problem::out_of_memory;
    }
    requests.close();
  }

  bool give_stack(Thread* thread) {
    thread->stack = stacks_.take();
    if (thread->stack) thread->context = Stacks::prepare(thread->stack, fiber_main);
    return thread->stack;
  }

  static void enter(Thread* thread) {
    current = thread;
    running = thread->id;
    threadIdx = thread->index;
  }

  // The next thread to run, or null when all have returned.
  Thread* next() {
    if (ready_.empty()) release_block();
    if (ready_.empty()) return nullptr;
    Thread* thread = ready_.back();
    ready_.pop_back();
    return thread;
  }

  void suspend() {
    Thread *self = current, *other = next();
    if (other == self) return;
    if (!other->context && !give_stack(other)) fail(Problem::out_of_memory, {});
    enter(other);
    emulator_switch(&self->context, other->context);
  }

  static void fiber_main();

  // Threads that never wait all run on one stack, with no switch between them.
  void run_threads() {
    char* const stack = current->stack;
    Thread* other;
    while (true) {
      emulator_kernel(launch->arguments);
      retire();
      other = next();
      if (!other || other->context) break;
      other->stack = stack;
      enter(other);
    }
    stacks_.give_back(stack);
    if (other) enter(other);
    void* finished;
    emulator_switch(&finished, other ? other->context : host_context);
  }

  // As on hardware, nobody waits for a thread that has returned.
  void retire() {
    suspect_write.settle();
    current->context = nullptr;
    Warp& warp = warps_[current->warp()];
    warp.live &= ~(1u << current->lane());
    for (unsigned lane = 0; lane < WARP_SIZE && warp.waiting; ++lane)
      if (warp.waiting >> lane & 1) release_lanes(threads_[current->warp() * WARP_SIZE + lane]);
  }

  // Completes the operation that `waiter` is in, if every lane of its mask has come to it.
  void release_lanes(const Thread& waiter) {
    Warp& warp = warps_[waiter.warp()];
    const unsigned party = waiter.mask & warp.live;
    if (party & ~warp.waiting) return;
    Thread* const lanes = &threads_[waiter.warp() * WARP_SIZE];
    void* contributions[WARP_SIZE] = {};
    for (unsigned lane = 0; lane < WARP_SIZE; ++lane) {
      if (!(party >> lane & 1)) continue;
      if (lanes[lane].mask != waiter.mask || lanes[lane].collective != waiter.collective) return;
      contributions[lane] = lanes[lane].contribution;
    }
    clock.meet_lanes(waiter.warp(), waiter.mask);
    if (waiter.collective) {
      waiter.collective(contributions);
      clock.meet_lanes(waiter.warp(), waiter.mask);
    }
    warp.waiting &= ~party;
    for (unsigned i = 0; i < WARP_SIZE; ++i) {
      const unsigned lane = launch->backward ? i : WARP_SIZE - 1 - i;
      if (party >> lane & 1) ready_.push_back(&lanes[lane]);
    }
  }

  // Nothing can run, so every live thread has to be at the block's barrier.
  void release_block() {
    for (unsigned first = 0; first < thread_count_; first += WARP_SIZE)
      if (const unsigned waiting = warps_[first / WARP_SIZE].waiting) {
        const Thread& stuck = threads_[first + __builtin_ctz(waiting)];
        fail(Problem::stuck_warp, {clock.now(), stuck.site, stuck.id});
      }
    if (at_barrier_.empty()) return;
    ready_.assign(at_barrier_.rbegin(), at_barrier_.rend());
    at_barrier_.clear();
    last_votes_ = votes_;
    votes_ = 0;
    ++launch->traffic.barriers;
    requests.close();
    clock.meet_block();
  }

  Thread threads_[MAX_THREADS];
  Warp warps_[MAX_THREADS / WARP_SIZE];
  unsigned thread_count_;
  std::vector<Thread*> first_order_, ready_;  // the last runs first
  std::vector<Thread*> at_barrier_;
  Event barrier_event_;
  int barrier_line_, votes_, last_votes_;
  Stacks stacks_;
};

inline Scheduler scheduler;

inline void Scheduler::fiber_main() { scheduler.run_threads(); }

}  // namespace emulator
