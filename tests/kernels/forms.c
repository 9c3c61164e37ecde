/* Kernels for gemv, syrk and a residual, and GEMMs whose parameters have prefixes. */

#include <stdbool.h>

static float dot(long length, const float *x, long incx, const float *y, long incy)
{
    float sum = 0;
    for (long p = 0; p < length; p++) sum += x[p * incx] * y[p * incy];
    return sum;
}

static void update(float *output, float alpha, float sum, float beta)
{
    *output = alpha * sum + (beta == 0 ? 0 : beta * *output);
}

void gemv(int m, int n, const float *A, const float *x, float *y)
{
    for (long i = 0; i < m; i++) y[i] = dot(n, A + i * n, 1, x, 1);
}

void apply(int rows, int cols, const float *d_A, const float *d_x, float *d_y)
{
    gemv(rows, cols, d_A, d_x, d_y);
}

void square_matvec(int n, const float *A, const float *x, float *out) { gemv(n, n, A, x, out); }

void fixed_gemv(int m, const float A[][8], const float *x, float *y) { gemv(m, 8, *A, x, y); }

void strided(int m, int n, float alpha, const float *A, int lda, const float *x, int incx,
             float beta, float *y, int incy)
{
    for (long i = 0; i < m; i++) update(y + i * incy, alpha, dot(n, A + i * lda, 1, x, incx), beta);
}

void as_in_blas(int m, int n, const float *A, const float *x, int incx, float *y)
{
    strided(m, n, 1, A, n, incx < 0 ? x - (n - 1) * incx : x, incx, 0, y, 1);
}

void ignores_incx(int m, int n, const float *A, const float *x, int incx, float *y)
{
    gemv(m, n, A, x, y);
}

void syrk(int n, int k, const float *A, float *C)
{
    for (long i = 0; i < n; i++)
        for (long j = 0; j < n; j++) C[i * n + j] = dot(k, A + i * k, 1, A + j * k, 1);
}

void rank_k(char uplo, int n, int k, float alpha, const float *A, int lda, float beta, float *C,
            int ldc)
{
    for (long i = 0; i < n; i++)
        for (long j = uplo == 'U' ? i : 0; j < (uplo == 'U' ? n : i + 1); j++)
            update(C + i * ldc + j, alpha, dot(k, A + i * lda, 1, A + j * lda, 1), beta);
}

void upper_syrk(int n, int k, const float *A, float beta, float *C)
{
    rank_k('U', n, k, 1, A, k, beta, C, n);
}

void with_a_switch(bool lower, int n, int k, const float *A, float *C)
{
    rank_k(lower ? 'L' : 'U', n, k, 1, A, k, 0, C, n);
}

void with_an_enum(int uplo, int n, int k, const float *A, float *C) {}

void unmirrored_syrk(int n, int k, const float *A, float *C) { rank_k('L', n, k, 1, A, k, 0, C, n); }

void with_mat(float *matC, const float *matB, const float *matA, int m, int n, int k)
{
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) matC[i * n + j] = dot(k, matA + i * k, 1, matB + j, n);
}

void with_ptr(float *ptr_c, const float *ptr_b, const float *ptr_a, int m, int n, int k) {}
void with_dev(float *dev_c, const float *dev_b, const float *dev_a, int m, int n, int k) {}
void with_d(float *dc, const float *devB, const float *D_A, int m, int n, int k) {}

void block(int m, int n, int k, const float *a, const float *b, const float *residual, float *c)
{
    with_mat(c, b, a, m, n, k);
    for (long at = 0; at < (long)m * n; at++) c[at] += residual[at];
}

void drops_the_residual(int m, int n, int k, const float *a, const float *b, const float *residual,
                        float *c)
{
    with_mat(c, b, a, m, n, k);
}
