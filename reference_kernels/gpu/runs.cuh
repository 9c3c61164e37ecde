// 16-bit values move eight at a time wherever the address allows, and one by one at edges.
#pragma once

#include <cuda_bf16.h>

#include "tiles.cuh"

using bf16 = __nv_bfloat16;

constexpr int RUN = 8;  // 16-bit values in 128 bits

template <class T>
__device__ uint4 load_run(const Matrix<const T>& from, int row, int col) {
  if (from.has_vector(row, col)) return *reinterpret_cast<const uint4*>(from.at(row, col));
  if (!from.contains(row, col)) return {};
  const auto bits = [&](int i) -> unsigned {
    return from.contains(row, col + i) ? *(const unsigned short*)from.at(row, col + i) : 0;
  };
  const auto pair = [&](int i) { return bits(i) | bits(i + 1) << 16; };
  return {pair(0), pair(2), pair(4), pair(6)};
}
