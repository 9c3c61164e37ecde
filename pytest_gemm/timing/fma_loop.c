/* This loop runs only independent multiply-adds on the widest vectors. REAL is float or double. */

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, CHAINS = 24 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32, CHAINS = 12 };
#elif defined(__aarch64__)
enum { VECTOR_BYTES = 16, CHAINS = 24 };
#else
enum { VECTOR_BYTES = 16, CHAINS = 12 };
#endif

typedef REAL vector __attribute__((vector_size(VECTOR_BYTES)));

/* Returns the operations done. With volatile ends, the compiler can neither fold nor drop them. */
long long fma_loop(long long steps) {
    volatile vector source = {0}, sink;
    vector factor = source + (REAL)0.5, addend = source + (REAL)1, sums[CHAINS];
#pragma GCC unroll 24
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = source;
    for (long long step = 0; step < steps; step++) {
#pragma GCC unroll 24
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + addend;
    }
#pragma GCC unroll 24
    for (int chain = 0; chain < CHAINS; chain++) sink = sums[chain];
    (void)sink;
    return 2 * steps * CHAINS * (VECTOR_BYTES / sizeof(REAL));
}
