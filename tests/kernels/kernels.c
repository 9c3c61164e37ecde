#include <stddef.h>
#include <stdint.h>

#define EACH(i, n) for (int i = 0; i < (int)(n); i++)
#define PRODUCT(m, n, k, A, B, C) \
    EACH(i, m) EACH(j, n) {       \
        C = 0;                    \
        EACH(p, k) C += A * B;    \
    }

typedef struct {
    int rows, cols, stride;
    float *data;
} Matrix;

static inline void plain(const double *A, const double *B, double *C, int M, int N, int K) {
    PRODUCT(M, N, K, A[i * K + p], B[p * N + j], C[i * N + j])
}

void of_structures(const Matrix *a, Matrix b, Matrix *out) {
    PRODUCT(a->rows, b.cols, a->cols, a->data[i * a->stride + p], b.data[p * b.stride + j],
            out->data[i * out->stride + j])
}

void of_rows(int m, int n, int k, int16_t **a, int16_t **b, int32_t **c) {
    PRODUCT(m, n, k, (uint32_t)a[i][p], b[p][j], c[i][j])
}

void of_one_size(size_t n, float a[n][n], float b[n][n], float c[n][n]) {
    PRODUCT(n, n, n, a[i][p], b[p][j], c[i][j])
}

void layer(float *out, const float *inp, const float *weight, const float *bias, int B, int T,
           int C, int OC) {
    PRODUCT(B * T, OC, C, inp[i * C + p], weight[j * C + p], out[i * OC + j])
    EACH(i, B * T) EACH(j, OC) out[i * OC + j] += bias[j];
}

void reads_too_far(const float *a, const float *b, float *c, int m, int n, int k) {
    PRODUCT(m, n, k, a[i * k + p], b[p * n + j], c[i * n + j])
    if (n * k) (void)((volatile const float *)b)[n * k];  // the stray read
}

void not_here(void);

int main(void) { not_here(); }
