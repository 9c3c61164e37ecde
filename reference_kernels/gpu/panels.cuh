// Tiles in shared memory, laid out as the tensor cores of Hopper and Blackwell read them.
//
// A tile is cut into panels whose rows are 128 bytes long, with the runs of each row swizzled. The
// hardware takes the swizzle from the bits of the address, so a panel is aligned to eight rows.
#pragma once

#include <cuda_fp16.h>

#include "runs.cuh"
#include "swizzle.cuh"

constexpr int WIDTH = 64;                                   // 16-bit values in a row of a panel
constexpr int ROW_BYTES = 2 * WIDTH, ATOM = 8 * ROW_BYTES;  // the swizzle repeats after an atom
constexpr int TILE_M = 128, TILE_N = 256, DEPTH = WIDTH, PANELS = TILE_N / WIDTH;
constexpr int SLICE = 16;  // the depth that one instruction multiplies

template <class T>
constexpr bool IS_BF16 = false;
template <>
constexpr bool IS_BF16<bf16> = true;

// Rounds two sums to T, and packs them with the first in the low bits.
template <class T>
__device__ unsigned packed(const float* sums) {
  unsigned pair;
  if constexpr (IS_BF16<T>)
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(sums[0]), "f"(sums[1]));
  else
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(sums[0]), "f"(sums[1]));
  return pair;
}

__device__ inline int steps_along(int k) { return (unsigned(k) + DEPTH - 1) / DEPTH; }

__device__ inline int lane() { return threadIdx.x % 32; }

// The shuffle tells the compiler that all lanes agree, so it can use the uniform registers.
__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

__device__ inline unsigned shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

template <class Contents>
__device__ Contents& dynamic_shared() {
  extern __shared__ __align__(ATOM) unsigned char bytes[];
  return *reinterpret_cast<Contents*>(bytes);
}

// Tensor cores and TMA reach shared memory through the async proxy, which a barrier does not order.
// So a thread that has written for them runs this fence before the barrier.
__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

template <int ROWS>
struct alignas(ATOM) Panel {
  static constexpr int RUNS = WIDTH / RUN;
  uint4 runs[ROWS][RUNS];

  __device__ uint4& at(int row, int col) {
    return runs[row][Swizzled::place<RUNS>(row, col / RUN)];
  }

  // A matrix descriptor holds an address and two strides, in units of 16 bytes. The address is the
  // one before swizzling, and bit 62 selects the 128-byte swizzle.
  __device__ uint64_t descriptor(int row, int col) const {
    const uint64_t start = (shared_address(this) & 0x3FFFF) / 16 + row * RUNS + col / RUN;
    constexpr uint64_t TO_NEXT_PANEL = sizeof(Panel) / 16, TO_NEXT_ATOM = ATOM / 16;
    return start | TO_NEXT_PANEL << 16 | TO_NEXT_ATOM << 32 | 1ull << 62;
  }
};

// Both tiles are row-major, as in global memory. In the manual's terms A is K-major, and B is
// N-major, for which an instruction sets its bit that transposes B.
struct Stage {
  Panel<TILE_M> a;
  Panel<DEPTH> b[PANELS];
};
