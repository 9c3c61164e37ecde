// bf16 operands on tensor cores, with sums in f32. It needs sm_80 or later.
//
// The tiling is that of the warp-tiled kernel, but a warp now multiplies 16×16 fragments with one
// instruction. Fragments need aligned addresses and cannot stop at an edge, so A and B reach them
// through shared memory, and C leaves them the same way.
#include <mma.h>

#include "runs.cuh"

namespace wmma = nvcuda::wmma;

constexpr int TILE = 128, DEPTH = 32, THREADS = 256, WARPS = THREADS / 32;
constexpr int SIDE = 16;             // of a fragment
constexpr int DOWN = 2, ACROSS = 4;  // fragments in a warp's part of the tile

using Sums = wmma::fragment<wmma::accumulator, SIDE, SIDE, SIDE, float>;

// One thread's share of a ROWS×COLS tile, on its way from global memory to shared.
template <int ROWS, int COLS>
struct Staged {
  static constexpr int ROUNDS = ROWS * COLS / RUN / THREADS;
  // The padding starts each of eight rows in banks of its own, as a fragment's load reads them.
  using Tile = bf16[ROWS][COLS + RUN];
  uint4 runs[ROUNDS];

  __device__ static Position place(int round) {
    const int i = (round * THREADS + threadIdx.x) * RUN;
    return {i / COLS, i % COLS};
  }

  __device__ void load(const Matrix<const bf16>& from, int row, int col) {
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i)
      runs[i] = load_run(from, row + place(i).row, col + place(i).col);
  }

  __device__ void store(Tile& tile) const {
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i)
      *reinterpret_cast<uint4*>(&tile[place(i).row][place(i).col]) = runs[i];
  }
};

using StagedA = Staged<TILE, DEPTH>;
using StagedB = Staged<DEPTH, TILE>;

__device__ inline void accumulate(Sums (&sums)[DOWN][ACROSS], const StagedA::Tile& a_tile,
                                  const StagedB::Tile& b_tile, Position part) {
#pragma unroll
  for (int p = 0; p < DEPTH; p += SIDE) {
    wmma::fragment<wmma::matrix_a, SIDE, SIDE, SIDE, bf16, wmma::row_major> from_a[DOWN];
    wmma::fragment<wmma::matrix_b, SIDE, SIDE, SIDE, bf16, wmma::row_major> from_b;
#pragma unroll
    for (int i = 0; i < DOWN; ++i)
      wmma::load_matrix_sync(from_a[i], &a_tile[part.row + i * SIDE][p], DEPTH + RUN);
#pragma unroll
    for (int j = 0; j < ACROSS; ++j) {
      wmma::load_matrix_sync(from_b, &b_tile[p][part.col + j * SIDE], TILE + RUN);
#pragma unroll
      for (int i = 0; i < DOWN; ++i) wmma::mma_sync(sums[i][j], from_a[i], from_b, sums[i][j]);
    }
  }
}

__device__ inline void write(const Sums& sums, const Matrix<float>& C, int top, int left,
                             float alpha, float beta) {
  __shared__ __align__(32) float scratch[WARPS][SIDE * SIDE];
  if (!C.contains(top, left)) return;
  float* const own = scratch[threadIdx.x / 32];
  wmma::store_matrix_sync(own, sums, SIDE, wmma::mem_row_major);
  __syncwarp();  // lanes read what other lanes stored
  for (int i = threadIdx.x % 32; i < SIDE * SIDE; i += 32) {
    const int row = top + i / SIDE, col = left + i % SIDE;
    if (C.contains(row, col)) update(C.at(row, col), own[i], alpha, beta);
  }
  __syncwarp();  // before the next fragment takes its place
}

__global__ void __launch_bounds__(THREADS)
    tensor_core(int m, int n, int k, float alpha, const bf16* a, int lda, const bf16* b, int ldb,
                float beta, float* c, int ldc) {
  const Matrix<const bf16> A{a, m, k, lda}, B{b, k, n, ldb};
  const Matrix<float> C{c, m, n, ldc};
  __shared__ __align__(32) StagedA::Tile a_tiles[2];
  __shared__ __align__(32) StagedB::Tile b_tiles[2];
  const Position tile = tile_origin(TILE, n);
  const int warp = threadIdx.x / 32;
  const Position part = {warp / 2 * DOWN * SIDE, warp % 2 * ACROSS * SIDE};
  const int top = tile.row + part.row, left = tile.col + part.col;

  Sums sums[DOWN][ACROSS];
#pragma unroll
  for (int i = 0; i < DOWN * ACROSS; ++i) wmma::fill_fragment(sums[i / ACROSS][i % ACROSS], 0.f);

  StagedA next_a;
  StagedB next_b;
  next_a.load(A, tile.row, 0);
  next_b.load(B, 0, tile.col);
  for (int start = 0; start < k; start += DEPTH) {
    const int set = start / DEPTH % 2;
    next_a.store(a_tiles[set]);
    next_b.store(b_tiles[set]);
    __syncthreads();  // this set is whole, and everyone has finished with the other

    if (start + DEPTH < k) {
      next_a.load(A, tile.row, start + DEPTH);
      next_b.load(B, start + DEPTH, tile.col);
    }
    if (C.contains(top, left)) accumulate(sums, a_tiles[set], b_tiles[set], part);
  }

#pragma unroll
  for (int i = 0; i < DOWN; ++i)
#pragma unroll
    for (int j = 0; j < ACROSS; ++j)
      write(sums[i][j], C, top + i * SIDE, left + j * SIDE, alpha, beta);
}
