// Blackwell's tensor cores and their tensor memory. These need sm_100f.
//
// Tensor memory has 128 lanes of 512 columns, and an address is lane << 16 | column. A tile's sums
// take a lane for each row, and a column for each column.
#pragma once

#include "mbarrier.cuh"

constexpr int COLUMNS = 512;

// A whole warp allocates or frees. The address of the allocation is written to shared memory.
__device__ inline void allocate_tensor_memory(unsigned& address) {
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;\n"
               "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
               :
               : "r"(shared_address(&address)), "n"(COLUMNS)
               : "memory");
}

__device__ inline void free_tensor_memory(unsigned address) {
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(address), "n"(COLUMNS)
               : "memory");
}

// A barrier orders tcgen05 instructions only if it stands between these two fences.
__device__ inline void fence_before_sync() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
}
__device__ inline void fence_after_sync() {
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

// One thread starts the product of a whole stage. The first stage of a tile overwrites the sums.
template <class T>
__device__ void start_product(unsigned sums, const Stage& stage, bool is_first) {
  constexpr unsigned SUMS_IN_F32 = 1 << 4, INPUTS = IS_BF16<T> ? 1 << 7 | 1 << 10 : 0;
  constexpr unsigned TRANSPOSE_B = 1 << 16, SHAPE = TILE_N / 8 << 17 | TILE_M / 16 << 24;
  constexpr uint64_t VERSION = 1ull << 46;  // In all else, these descriptors are Hopper's.
#pragma unroll
  for (int p = 0; p < DEPTH; p += SLICE)
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %4, 0;\n"
                 "tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, adds; }" ::"r"(sums),
                 "l"(stage.a.descriptor(0, p) | VERSION),
                 "l"(stage.b[0].descriptor(p, 0) | VERSION),
                 "r"(SUMS_IN_F32 | INPUTS | TRANSPOSE_B | SHAPE), "r"(int(p > 0 || !is_first))
                 : "memory");
}

// Once this thread's products have finished, one arrival reaches the barrier in each of BLOCKS.
template <int BLOCKS>
__device__ void arrive_when_finished(Barrier<BLOCKS>& barrier) {
  if constexpr (BLOCKS == 1)
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
                 :
                 : "r"(shared_address(&barrier))
                 : "memory");
  else
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster"
                 ".multicast::cluster.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
                 "h"((unsigned short)((1 << BLOCKS) - 1))
                 : "memory");
}

// Each thread of a warp reads WIDTH sums of one row. Warp w can reach only the 32 lanes of tensor
// memory from 32 (w % 4) on.
__device__ inline void load_sums(float (&sums)[WIDTH], unsigned address) {
#pragma unroll
  for (int i = 0; i < WIDTH; i += 8)
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x8.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
                 : "=f"(sums[i]), "=f"(sums[i + 1]), "=f"(sums[i + 2]), "=f"(sums[i + 3]),
                   "=f"(sums[i + 4]), "=f"(sums[i + 5]), "=f"(sums[i + 6]), "=f"(sums[i + 7])
                 : "r"(address + i)
                 : "memory");
  asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum));  // This keeps each use after the wait.
}
