// What every rung needs: which tile of C a block owns, and what happens at a matrix's edges.
#pragma once

struct Position {
  int row, col;
};

// Blocks are numbered along the rows of tiles.
__device__ inline Position tile_origin(Position size, int n, int block = blockIdx.x) {
  const int tiles_per_row = (n + size.col - 1) / size.col;
  return {block / tiles_per_row * size.row, block % tiles_per_row * size.col};
}

__device__ inline Position tile_origin(int side, int n, int block = blockIdx.x) {
  return tile_origin({side, side}, n, block);
}

// A row-major matrix whose rows are `ld` elements apart.
template <class T>
struct Matrix {
  T* data;
  int rows, cols, ld;

  __device__ bool contains(int row, int col) const { return row < rows && col < cols; }
  // The offset is 64-bit, because a matrix can have more than 2^31 elements.
  __device__ T* at(int row, int col) const { return data + (long long)row * ld + col; }
  // Tiles that hang over an edge are filled with zeros, which add nothing to a sum.
  __device__ T or_zero(int row, int col) const {
    return contains(row, col) ? *at(row, col) : T(0.f);
  }
  // Whether the 16 bytes from here are all in the row, and aligned as one access needs.
  __device__ bool has_vector(int row, int col) const {
    return contains(row, col + int(16 / sizeof(T)) - 1) && (size_t)at(row, col) % 16 == 0;
  }
};

// C is not read when beta is 0: it may hold NaN, and 0 * NaN is NaN.
__device__ inline void update(float* c, float sum, float alpha, float beta) {
  *c = beta == 0 ? alpha * sum : alpha * sum + beta * *c;
}
