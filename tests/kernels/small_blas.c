/* A BLAS of one routine in two interfaces. A macro prefixes its names, or plants a fault. */

#include <complex.h>

#ifndef NAME
#define NAME(plain) plain
#endif
#ifndef INTEGER
#define INTEGER int
#endif
#ifndef CONJUGATE
#define CONJUGATE conjf
#endif
#ifndef FORTRAN_K
#define FORTRAN_K(k) (k)
#endif

typedef float complex number;

static number element(const number *x, char operation, long step, long row, long column)
{
    if (operation == 'N')
        return x[row + column * step];
    return operation == 'C' ? CONJUGATE(x[column + row * step]) : x[column + row * step];
}

static void product(char of_a, char of_b, long m, long n, long k, number alpha, const number *a,
                    long lda, const number *b, long ldb, number beta, number *c, long ldc)
{
    for (long j = 0; j < n; j++)
        for (long i = 0; i < m; i++) {
            number sum = 0;
            for (long p = 0; alpha != 0 && p < k; p++)
                sum += element(a, of_a, lda, i, p) * element(b, of_b, ldb, p, j);
            c[i + j * ldc] = alpha * sum + (beta == 0 ? 0 : beta * c[i + j * ldc]);
        }
}

void NAME(cgemm_)(char *of_a, char *of_b, INTEGER *m, INTEGER *n, INTEGER *k, number *alpha,
                  number *a, INTEGER *lda, number *b, INTEGER *ldb, number *beta, number *c,
                  INTEGER *ldc)
{
    product(*of_a, *of_b, *m, *n, FORTRAN_K(*k), *alpha, a, *lda, b, *ldb, *beta, c, *ldc);
}

void NAME(cblas_cgemm)(int order, int trans_a, int trans_b, INTEGER m, INTEGER n, INTEGER k,
                       number *alpha, number *a, INTEGER lda, number *b, INTEGER ldb, number *beta,
                       number *c, INTEGER ldc)
{
    char of_a = "NTC"[trans_a - 111], of_b = "NTC"[trans_b - 111];
    if (order == 102)
        product(of_a, of_b, m, n, k, *alpha, a, lda, b, ldb, *beta, c, ldc);
    else
        product(of_b, of_a, n, m, k, *alpha, b, ldb, a, lda, *beta, c, ldc);
}
