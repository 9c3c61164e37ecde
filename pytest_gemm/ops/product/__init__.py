"""The matrix products: GEMM, grouped GEMM, gemv, syrk and a user's own einsum."""
