// A warp's part of a bf16 product, by ldmatrix and mma. These need sm_80 or later.
//
// Unlike wmma's, their layouts are published: lane l holds row l / 4 of each 8×8 square, and its
// columns 2 (l % 4) and the next. So sums can go straight from registers to C.
#pragma once

#include "runs.cuh"

constexpr int TILE = 128, DEPTH = 32, THREADS = 256;
constexpr int DOWN = 4, ACROSS = 4;  // 16×8 products in a warp's part of the tile

// Where a run lies in its row.
struct InOrder {
  template <int RUNS>
  __device__ static int place(int row, int run) { return run; }
};

template <class Order, int ROWS, int COLS>
struct SharedTile {
  static constexpr int RUNS = COLS / RUN, ROUNDS = ROWS * RUNS / THREADS;
  uint4 runs[ROWS][RUNS];

  __device__ uint4& at(Position p) {
    return runs[p.row][Order::template place<RUNS>(p.row, p.col / RUN)];
  }
  __device__ unsigned address(Position p) { return __cvta_generic_to_shared(&at(p)); }

  // The run that this thread moves in one round.
  __device__ static Position share(int round) {
    const int i = round * THREADS + threadIdx.x;
    return {i / RUNS, i % RUNS * RUN};
  }
};

template <class Order>
struct Stage {
  SharedTile<Order, TILE, DEPTH> a;
  SharedTile<Order, DEPTH, TILE> b;
};

struct WarpTile {
  float sums[DOWN][ACROSS][4] = {};

  __device__ static Position corner() {
    return {int(threadIdx.x / 128 * 16 * DOWN), int(threadIdx.x / 32 % 4 * 8 * ACROSS)};
  }

  template <class Order>
  __device__ void accumulate(Stage<Order>& stage) {
    // Each lane gives ldmatrix the address of one row of one of four squares.
    const int down = threadIdx.x % 16, across = threadIdx.x / 16 % 2 * RUN;
#pragma unroll
    for (int p = 0; p < DEPTH; p += 16) {
      unsigned a[DOWN][4], b[ACROSS][2];
#pragma unroll
      for (int i = 0; i < DOWN; ++i)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a[i][0]), "=r"(a[i][1]), "=r"(a[i][2]), "=r"(a[i][3])
                     : "r"(stage.a.address({corner().row + 16 * i + down, p + across}))
                     : "memory");
#pragma unroll
      for (int j = 0; j < ACROSS; j += 2)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(b[j][0]), "=r"(b[j][1]), "=r"(b[j + 1][0]), "=r"(b[j + 1][1])
                     : "r"(stage.b.address({p + down, corner().col + 8 * j + across}))
                     : "memory");
#pragma unroll
      for (int i = 0; i < DOWN * ACROSS; ++i)
        multiply(sums[i / ACROSS][i % ACROSS], a[i / ACROSS], b[i % ACROSS]);
    }
  }

  __device__ void write(const Matrix<float>& C, Position tile, float alpha, float beta) const {
    const int top = tile.row + corner().row + threadIdx.x % 32 / 4;
    const int left = tile.col + corner().col + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * DOWN; ++i)
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) {
        const int row = top + 8 * i, col = left + 8 * j;
        const float first = sums[i / 2][j][i % 2 * 2], second = sums[i / 2][j][i % 2 * 2 + 1];
        if (beta == 0 && C.contains(row, col + 1) && (size_t)C.at(row, col) % 8 == 0) {
          *reinterpret_cast<float2*>(C.at(row, col)) = {alpha * first, alpha * second};
          continue;
        }
        if (C.contains(row, col)) update(C.at(row, col), first, alpha, beta);
        if (C.contains(row, col + 1)) update(C.at(row, col + 1), second, alpha, beta);
      }
  }

  __device__ static void multiply(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
};

// Tiles pass through registers, and the next are on their way while these are multiplied.
template <class Order>
__device__ void product_through_registers(Matrix<const bf16> A, Matrix<const bf16> B,
                                          Matrix<float> C, float alpha, float beta) {
  __shared__ Stage<Order> stages[2];
  using OfA = decltype(stages[0].a);
  using OfB = decltype(stages[0].b);
  const Position tile = tile_origin(TILE, C.cols);
  uint4 next_a[OfA::ROUNDS], next_b[OfB::ROUNDS];
  const auto load = [&](int start) {
#pragma unroll
    for (int i = 0; i < OfA::ROUNDS; ++i) {
      next_a[i] = load_run(A, tile.row + OfA::share(i).row, start + OfA::share(i).col);
      next_b[i] = load_run(B, start + OfB::share(i).row, tile.col + OfB::share(i).col);
    }
  };

  WarpTile own;
  load(0);
  for (int start = 0; start < A.cols; start += DEPTH) {
    Stage<Order>& stage = stages[start / DEPTH % 2];
#pragma unroll
    for (int i = 0; i < OfA::ROUNDS; ++i)
      stage.a.at(OfA::share(i)) = next_a[i], stage.b.at(OfB::share(i)) = next_b[i];
    __syncthreads();  // this stage is whole, and everyone has finished with the other
    if (start + DEPTH < A.cols) load(start + DEPTH);
    if (C.contains(tile.row + own.corner().row, tile.col + own.corner().col)) own.accumulate(stage);
  }
  own.write(C, tile, alpha, beta);
}
