// The tensor cores' own instructions in place of wmma: ldmatrix fills four fragments at once, and
// the sums reach C with no trip through shared memory. The loop is in fragments.cuh.
//
// Rows lie in order with no padding, so the eight that ldmatrix reads together share their banks.
#include "fragments.cuh"

__global__ void __launch_bounds__(THREADS)
    mma(int m, int n, int k, float alpha, const bf16* a, int lda, const bf16* b, int ldb,
        float beta, float* c, int ldc) {
  product_through_registers<InOrder>({a, m, k, lda}, {b, k, n, ldb}, {c, m, n, ldc}, alpha, beta);
}
