// The kernels of test_binding.py. They are in a single file, so that nvcc reads them in one run.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

using In = __nv_bfloat16;
#define OUT float
#define MATRICES float *a, float *b, float *c

struct Params {
  const half *a, *b;
  half* c;
  int m, n, k;
  float alpha;
};

__global__ void __launch_bounds__((16 * (8 + 8))) plain(MATRICES, int m, int n, int k) {}
__global__ void like_blas(double alpha, const double A[], int lda, double const* const B, int ldb,
                          double beta /* , int hidden */, double* C, int ldc) {}
__global__ void with_aliases(const In* a_ptr, const In* b_ptr, OUT* c_ptr, unsigned lda, float beta) {}
__global__ void with_integers(uint8_t* lhs, std::int8_t* rhs, int* out) {}
static __global__ void with_a_struct(Params p) {}

// No host code can be inferred for these.
__global__ void with_a_bias(MATRICES, float* bias) {}
__global__ void with_a_width(MATRICES, int width) {}
__global__ void with_alpha_by_pointer(MATRICES, float* alpha) {}
__global__ void with_no_output(float* a, float* b) {}
__global__ void with_row_pointers(float** a) {}
__global__ void with_no_types(void* a, void* b, void* c) {}
