// Barriers in shared memory, which count bytes as well as arrivals.
//
// A phase ends when the expected threads have arrived and the expected bytes have landed, and the
// next phase then begins. A thread names the phase that it waits for by its parity.
#pragma once

#include "panels.cuh"

// BLOCKS is the size of the cluster whose threads and copies may signal the barrier.
template <int BLOCKS = 1>
struct Barrier {
  uint64_t state;

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // Arrives at the barrier that has this address in one block of the cluster. A plain release at
  // the cluster's scope would wait for global memory too, so the fence is restricted to shared.
  __device__ void arrive_in(int block) {
    asm volatile("{ .reg .b32 remote;\n"
                 "mapa.shared::cluster.u32 remote, %0, %1;\n"
                 "fence.release.sync_restrict::shared::cta.cluster;\n"
                 "mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [remote]; }"
                 :
                 : "r"(shared_address(this)), "r"(block)
                 : "memory");
  }

  __device__ void wait(unsigned phase) {
    while (!has_ended(phase % 2)) {}
    if constexpr (BLOCKS > 1)
      asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory");
  }

#define TRY_WAIT(ordering)                                                            \
  asm volatile("{ .reg .pred ended;\n"                                                \
               "mbarrier.try_wait.parity." ordering ".shared::cta.b64 ended, [%1], %2;\n" \
               "selp.b32 %0, 1, 0, ended; }"                                          \
               : "=r"(ended)                                                          \
               : "r"(shared_address(this)), "r"(parity)                               \
               : "memory")

  __device__ bool has_ended(unsigned parity) {
    unsigned ended;
    if constexpr (BLOCKS > 1)
      TRY_WAIT("relaxed.cluster");
    else
      TRY_WAIT("acquire.cta");
    return ended;
  }
};

// The barriers of SLOTS buffers, which a producer fills and consumers empty in turn. Each side
// counts its own turns: turn t uses slot t % SLOTS, in phase t / SLOTS of that slot's barriers.
template <int SLOTS, int BLOCKS = 1>
struct Ring {
  Barrier<BLOCKS> filled[SLOTS], emptied[SLOTS];

  __device__ void init(int consumers) {
    for (int slot = 0; slot < SLOTS; ++slot) filled[slot].init(1), emptied[slot].init(consumers);
  }

  __device__ Barrier<BLOCKS>& full(unsigned turn) { return filled[turn % SLOTS]; }
  __device__ Barrier<BLOCKS>& empty(unsigned turn) { return emptied[turn % SLOTS]; }

  __device__ void wait_until_full(unsigned turn) { full(turn).wait(turn / SLOTS); }

  __device__ void wait_until_empty(unsigned turn) {
    if (turn >= SLOTS) empty(turn).wait(turn / SLOTS - 1);
  }

  // Waits until the consumers have released all the turns that were produced.
  __device__ void drain(unsigned turns) {
    for (int slot = 0; slot < SLOTS; ++slot) wait_until_empty(turns + slot);
  }
};
