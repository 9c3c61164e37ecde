// A warpgroup's part of a product, by wgmma. This needs sm_90a.
//
// Four warps multiply 64 rows of A by all of B's tile, straight from shared memory. The instruction
// is asynchronous: until it has been waited for, it owns the sums and is still reading the stage.
#pragma once

#include "panels.cuh"

constexpr int WARP_ROWS = 16, WARPGROUP = 128;
constexpr int MULTIPLYING_WARPS = TILE_M / WARP_ROWS;

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define TEN(tens) \
  "%" #tens "0, %" #tens "1, %" #tens "2, %" #tens "3, %" #tens "4, " \
  "%" #tens "5, %" #tens "6, %" #tens "7, %" #tens "8, %" #tens "9, "
// The last five operands add to the sums, negate neither A nor B, and transpose only B.
#define WGMMA(dtype, a, b)                                                                 \
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32." dtype "." dtype " {"         \
               TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) \
               TEN(11) "%120, %121, %122, %123, %124, %125, %126, %127},"                  \
               " %128, %129, 1, 1, 1, 0, 1;"                                               \
               : SUMS_64(0), SUMS_64(64)                                                   \
               : "l"(a), "l"(b)                                                            \
               : "memory")

template <class T>
struct WarpgroupTile {
  // Each warp has 16 rows, as 32 fragments of 16×8 in the layout of mma.
  float sums[TILE_N / 2] = {};
  const int warp;  // among those that multiply

  __device__ explicit WarpgroupTile(int warp) : warp(warp) { pin_sums(); }

  // Starts to add a stage's product to the sums, as one group of instructions.
  __device__ void start(const Stage& stage) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int p = 0; p < DEPTH; p += SLICE) {
      const uint64_t a = stage.a.descriptor(warp / 4 * 64, p), b = stage.b[0].descriptor(p, 0);
      if constexpr (IS_BF16<T>)
        WGMMA("bf16", a, b);
      else
        WGMMA("f16", a, b);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  // Waits for every group but the last, which keeps the tensor cores busy in the meantime.
  __device__ void wait_for_previous() {
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  }

  __device__ void wait_for_all() {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin_sums();
  }

  __device__ void write(const Matrix<T>& C, Position tile) const {
    const int top = tile.row + warp * WARP_ROWS + lane() / 4, left = tile.col + lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < TILE_N / 2; i += 2) {
      const int row = top + i / 2 % 2 * 8, col = left + i / 4 * 8;
      if (!C.contains(row, col)) continue;
      if (C.contains(row, col + 1) && (size_t)C.at(row, col) % 4 == 0) {
        *reinterpret_cast<unsigned*>(C.at(row, col)) = packed<T>(sums + i);
        continue;
      }
      *C.at(row, col) = T(sums[i]);
      if (C.contains(row, col + 1)) *C.at(row, col + 1) = T(sums[i + 1]);
    }
  }

  // The compiler does not know that a fence or a wait concerns the sums. This emits nothing, and
  // stops it from moving their uses across this point.
  __device__ void pin_sums() { asm volatile("" : SUMS_64(0), SUMS_64(64)::"memory"); }
};
