// W8A8 with a scale for each row and column, for a CPU and for a GPU.
#include <stdint.h>

#ifndef __CUDACC__
#define __device__
#endif

__device__ static int32_t dot(const int8_t *a, const int8_t *b, int n, int k) {
    int32_t sum = 0;
    for (int p = 0; p < k; p++) sum += a[p] * b[p * n];
    return sum;
}

#ifdef __CUDACC__
__global__ void each(const int8_t *a, const int8_t *b, const float *a_scale, const float *b_scale,
                     float *c, int m, int n, int k) {
    int at = blockIdx.x * 64 + threadIdx.x, i = at / n, j = at % n;
    if (i < m) c[at] = dot(a + i * k, b + j, n, k) * a_scale[i] * b_scale[j + STRAY];
}
#endif

void w8a8(const int8_t *a, const int8_t *b, const float *a_scale, const float *b_scale, float *c,
          int m, int n, int k) {
#ifdef __CUDACC__
    if (m && n) each<<<(m * n + 63) / 64, 64>>>(a, b, a_scale, b_scale, c, m, n, k);
#else
    if (STRAY) ((const volatile float *)b_scale)[n];
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++)
            c[i * n + j] = dot(a + i * k, b + j, n, k) * a_scale[i] * b_scale[j];
#endif
}
