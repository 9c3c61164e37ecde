// The CUDA constructs of test_language.py. A single kernel calls them all, so nvcc runs only once.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mma.h>

#include <algorithm>
#include <cassert>
#include <cstdint>

using namespace std;
using namespace nvcuda::wmma;

__device__ void record_order(int* turns, int* next) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  __syncthreads();
  turns[block * 42 + thread] = atomicAdd(next, 1);
}

// The test defines EXPRESSIONS as a list of expressions of `t`.
__device__ void evaluate(int* out) {
  const int t = threadIdx.x;
  const int values[] = {EXPRESSIONS};
  for (int value : values) out[t] = value, out += 64;
}

template <class T>
__device__ void convert(const T* x, float* wide, T* narrow, T* product) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  const T next = x[(i + 1) % 65536];
  wide[i] = float(x[i]);
  narrow[i] = T(wide[i] / 2 + float(next) / 2);
  product[i] = x[i] * next;
}

// A is M×K and row-major. B is K×N and C is M×N, and both are column-major.
template <int M, int N, int K, class Element, class Input, class Output>
__device__ void multiply(const Input* a, const Input* b, Output* c) {
  fragment<matrix_a, M, N, K, Element, row_major> a_fragment;
  fragment<matrix_b, M, N, K, Element, col_major> b_fragment;
  fragment<accumulator, M, N, K, Output> sums;
  load_matrix_sync(a_fragment, a, K);
  load_matrix_sync(b_fragment, b, K);
  load_matrix_sync(sums, c, M, mem_col_major);
  mma_sync(sums, a_fragment, b_fragment, sums);
  for (int i = 0; i < sums.num_elements; ++i) sums.x[i] *= 2;
  store_matrix_sync(c, sums, M, mem_col_major);
}

__device__ void copy_with_stride(const float* x, int stride) {
  __shared__ volatile float tile[32 * 33];
  tile[threadIdx.x * stride] = x[threadIdx.x * stride];
}

#define FLOAT4(x) (reinterpret_cast<float4*>(&(x))[0])
extern __shared__ __align__(16) float pool[];
__shared__ int clamped;

template <class T, int N>
__device__ T reversed(T value) {
  alignas(16) static __shared__ T slots[N];
  slots[threadIdx.x] = value;
  __syncthreads();
  return slots[N - 1 - threadIdx.x];
}

__device__ void use_idioms(float* x) {
  extern __shared__ float rows[][4];
  __shared__ union { float single; half halves[2]; } either[64];
  const dim3 where = threadIdx;
  const uint t = where.x;
  __align__(16) float local[4];
  FLOAT4(local) = FLOAT4(x[4 * t]);
  FLOAT4(pool[4 * t]) = FLOAT4(local);
  either[t].halves[1] = __float2half(2.f);
  if (t == 0) clamped = min(3, max(1, int(blockDim.x)));
  __syncthreads();
#pragma unroll 2
  for (int i = 0; i < 4; ++i) local[i] = rows[63 - t][i] * float(either[t ^ 1].halves[1]);
  local[0] = reversed<float, 64>(local[0]) + clamped;
  FLOAT4(x[4 * t]) = FLOAT4(local[0]);
}

__device__ void fill_local_array(int* x) {
  int local[4];
  for (int i = 0; i < x[0]; ++i) local[i] = i;
  x[1] = local[x[1]];
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

__device__ void reverse_each_block(int* x) {
  __shared__ int tile[64];
  tile[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
  __syncthreads();
  x[blockIdx.x * 64 + threadIdx.x] = tile[63 - threadIdx.x];
}

typedef struct {
  int which;
  unsigned number;
} choice_t;

extern "C" __global__ void __launch_bounds__(2 * 128)
    probe(choice_t choice, void* x, void* y, void* z, void* w) {
  using bf16 = nv_bfloat16;
  using i8 = signed char;
  switch (choice.which) {
    case 0: return record_order((int*)x, (int*)y);
    case 1: return evaluate((int*)x);
    case 2: return convert((half*)x, (float*)y, (half*)z, (half*)w);
    case 3: return convert((bf16*)x, (float*)y, (bf16*)z, (bf16*)w);
    case 4: return multiply<32, 8, 16, half>((half*)x, (half*)y, (half*)z);
    case 5: return multiply<16, 16, 16, i8>((i8*)x, (i8*)y, (int*)z);
    case 6: return multiply<16, 16, 8, precision::tf32>((float*)x, (float*)y, (float*)z);
    case 7: return multiply<8, 8, 4, double>((double*)x, (double*)y, (double*)z);
    case 8: return copy_with_stride((float*)x, choice.number);
    case 9: return use_idioms((float*)x);
    case 10: return fill_local_array((int*)x);
    case 11: *(int*)x = fibonacci(choice.number); return;
    case 12: return reverse_each_block((int*)x);
  }
}
