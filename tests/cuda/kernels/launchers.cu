// Each form of launcher computes a product here. Like a published file, it has a `main` and cuBLAS.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cublas_v2.h>
#include <cuda_fp8.h>

#include <cassert>
#include <iostream>
#include <stdexcept>

namespace cg = cooperative_groups;

typedef struct {
  const float* a;
  const float* b;
  float* c;
  int m, n, k;
} param_t;

__constant__ int unit;

template <class T>
__global__ void product(int m, int n, int k, T alpha, const T* a, int lda, const T* b, int ldb,
                        T beta, T* c, int ldc) {
  const int row = blockIdx.x * 8 + threadIdx.y, col = blockIdx.y * 8 + threadIdx.x;
  if (row >= m || col >= n) return;
  T sum = 0;
  for (int p = 0; p < k; ++p) sum += a[row * lda + p] * b[p * ldb + col];
  c[row * ldc + col] = alpha * sum + (beta == 0 ? 0 : beta * c[row * ldc + col]);
}

__device__ __noinline__ float element_product(param_t p, int row, int col, int at) {
  return p.a[row * p.k + at] * p.b[at * p.n + col];
}

// Eight lanes share each sum.
__global__ void __launch_bounds__(32) bare(param_t p) {
  const auto lanes = cg::tiled_partition<8>(cg::this_thread_block());
  const int i = blockIdx.x * 4 + lanes.meta_group_rank();
  if (i >= p.m * p.n) return;
  float sum = 0;
  for (int at = lanes.thread_rank(); at < p.k; at += 8) sum += element_product(p, i / p.n, i % p.n, at);
  sum = cg::reduce(lanes, sum, cg::plus<float>());
  if (lanes.thread_rank() == 0) p.c[i] = sum;
}

__global__ void scale(float* c) { c[blockIdx.x] *= unit; }
__global__ void spin(volatile float* c) { while (true) c[0] = 1; }
__global__ void with_dynamic_shared() { extern __shared__ float room[]; }

template <class T>
void like_cublas(size_t m, size_t n, size_t k, const T* alpha, const T* A, size_t lda, const T* B,
                 size_t ldb, const T* beta, T* C, size_t ldc, cudaStream_t stream) {
  product<T><<<dim3((m + 7) / 8, (n + 7) / 8), dim3(8, 8), 0, stream>>>(m, n, k, *alpha, A, lda, B,
                                                                       ldb, *beta, C, ldc);
}

void plain(int M, int N, int K, float alpha, float* A, float* B, float beta, float* C) {
  like_cublas<float>(M, N, K, &alpha, A, K, B, N, &beta, C, N, 0);
}

void with_a_struct(param_t p) { bare<<<(p.m * p.n + 3) / 4, 32>>>(p); }

static void with_a_workspace(const float* A, const float* B, float* C, size_t M, size_t N, size_t K) {
  float* work;
  const int factor = 1;
  cudaMalloc(&work, M * N * sizeof(float));
  cudaMemcpyToSymbol(unit, &factor, sizeof factor);
  with_a_struct({A, B, work, int(M), int(N), int(K)});
  scale<<<M * N, 1>>>(work);
  cudaMemcpy(C, work, M * N * sizeof(float), cudaMemcpyDeviceToDevice);
  if (cudaFree(work) != cudaSuccess) exit(1);
}

void buggy(int bug, float* A, float* B, float* C, int M, int N, int K) {
  const param_t p = {A, B, C, M, N, K};
  cublasHandle_t handle;
  with_a_struct(p);
  switch (bug) {
    case 0: scale<<<M * N + 1, 1>>>(C); break;
    case 1: bare<<<1, 64>>>(p); break;
    case 2: scale<<<dim3(1, 65536), 1>>>(C); break;
    case 3: with_dynamic_shared<<<1, 1, 49153>>>(); break;
    case 4: cudaMemset(C, 0, M * N * sizeof(double)); break;
    case 5: throw std::invalid_argument("no such kernel");
    case 6: assert(M % 128 == 0); break;
    case 7: cublasCreate(&handle); break;
    case 8: spin<<<1, 1>>>(C); break;
  }
  if (cudaDeviceSynchronize() != cudaSuccess) exit(1);
}

int in_another_file();
int main() { std::cout << in_another_file(); }
