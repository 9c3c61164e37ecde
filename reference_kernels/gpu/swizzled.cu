// The mma kernel, with its shared tiles swizzled: no bank conflict is left.
#include "fragments.cuh"
#include "swizzle.cuh"

__global__ void __launch_bounds__(THREADS)
    swizzled(int m, int n, int k, float alpha, const bf16* a, int lda, const bf16* b, int ldb,
        float beta, float* c, int ldc) {
  product_through_registers<Swizzled>({a, m, k, lda}, {b, k, n, ldb}, {c, m, n, ldc}, alpha, beta);
}
