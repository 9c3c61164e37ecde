/* A BLAS of sgemv and ssyrk in two interfaces. Each macro plants a bug. */

#ifndef INCX
#define INCX(incx) (incx)
#endif
#ifndef FORTRAN_INCY
#define FORTRAN_INCY(incy) (incy)
#endif
#ifndef IS_WRITTEN
#define IS_WRITTEN(in_triangle) (in_triangle)
#endif
#ifndef FORTRAN_IS_UPPER
#define FORTRAN_IS_UPPER(uplo) (uplo == 'U')
#endif

enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111, UPPER = 121 };

static float element(const float *a, int is_transposed, long lda, long row, long column)
{
    return is_transposed ? a[column + row * lda] : a[row + column * lda];
}

/* With a negative increment, the first element has the highest address. */
static long position(long index, long length, long increment)
{
    return (increment < 0 ? index - (length - 1) : index) * increment;
}

static void update(float *output, float alpha, float sum, float beta)
{
    *output = alpha * sum + (beta == 0 ? 0 : beta * *output);
}

static void gemv(int is_transposed, long m, long n, float alpha, const float *a, long lda,
                 const float *x, long incx, float beta, float *y, long incy)
{
    long rows = is_transposed ? n : m, columns = is_transposed ? m : n;
    if (m == 0 || n == 0)
        return;
    for (long i = 0; i < rows; i++) {
        float sum = 0;
        for (long p = 0; alpha != 0 && p < columns; p++)
            sum += element(a, is_transposed, lda, i, p) * x[position(p, columns, INCX(incx))];
        update(&y[position(i, rows, incy)], alpha, sum, beta);
    }
}

static void syrk(int is_upper, int is_transposed, long n, long k, float alpha, const float *a,
                 long lda, float beta, float *c, long ldc)
{
    for (long j = 0; j < n; j++)
        for (long i = 0; i < n; i++) {
            float sum = 0;
            for (long p = 0; alpha != 0 && p < k; p++)
                sum += element(a, is_transposed, lda, i, p) * element(a, is_transposed, lda, j, p);
            if (IS_WRITTEN(is_upper ? i <= j : i >= j))
                update(&c[i + j * ldc], alpha, sum, beta);
        }
}

void sgemv_(char *trans, int *m, int *n, float *alpha, float *a, int *lda, float *x, int *incx,
            float *beta, float *y, int *incy)
{
    gemv(*trans != 'N', *m, *n, *alpha, a, *lda, x, *incx, *beta, y, FORTRAN_INCY(*incy));
}

void cblas_sgemv(int order, int trans, int m, int n, float alpha, float *a, int lda, float *x,
                 int incx, float beta, float *y, int incy)
{
    if (order == ROW_MAJOR)
        gemv(trans == NO_TRANSPOSE, n, m, alpha, a, lda, x, incx, beta, y, incy);
    else
        gemv(trans != NO_TRANSPOSE, m, n, alpha, a, lda, x, incx, beta, y, incy);
}

void ssyrk_(char *uplo, char *trans, int *n, int *k, float *alpha, float *a, int *lda, float *beta,
            float *c, int *ldc)
{
    syrk(FORTRAN_IS_UPPER(*uplo), *trans != 'N', *n, *k, *alpha, a, *lda, *beta, c, *ldc);
}

void cblas_ssyrk(int order, int uplo, int trans, int n, int k, float alpha, float *a, int lda,
                 float beta, float *c, int ldc)
{
    int by_rows = order == ROW_MAJOR;
    syrk((uplo == UPPER) != by_rows, (trans != NO_TRANSPOSE) != by_rows, n, k, alpha, a, lda, beta,
         c, ldc);
}
