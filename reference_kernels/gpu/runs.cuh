// bf16 values move eight at a time wherever the address allows, and one by one at edges.
#pragma once

#include <cuda_bf16.h>

#include "tiles.cuh"

using bf16 = __nv_bfloat16;

constexpr int RUN = 8;  // bf16 values in 128 bits

__device__ inline uint4 load_run(const Matrix<const bf16>& from, int row, int col) {
  if (from.has_vector(row, col)) return *reinterpret_cast<const uint4*>(from.at(row, col));
  if (!from.contains(row, col)) return {};
  const auto pair = [&](int i) {
    const unsigned low = __bfloat16_as_ushort(from.or_zero(row, col + i));
    const unsigned high = __bfloat16_as_ushort(from.or_zero(row, col + i + 1));
    return low | high << 16;
  };
  return {pair(0), pair(2), pair(4), pair(6)};
}
