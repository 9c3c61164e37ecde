"""One call of a BLAS GEMM. Standalone scripts quote these functions, so they need only ctypes.

Every integer is passed in 64 bits. On a little-endian machine a routine that takes 32 reads the
low half, in a register, on the stack or behind a pointer, so no width has to be guessed.
"""

import ctypes
from typing import Any

from pytest_gemm.kernels.strides import storage
from pytest_gemm.model.errors import Inexpressible
from pytest_gemm.model.formats import Array


def choose_routine(names: dict[tuple[str, str], str], route: str, dtype: str) -> tuple[str, str]:
    """Its name and its route. A format may have a routine in one interface only."""
    asked, _, conjugates = route.partition("+")
    for interface in (asked, "cblas", "fortran"):
        if (interface, dtype) in names:
            return names[interface, dtype], f"{interface}+{conjugates}"
    raise Inexpressible(f"it has no routine for {dtype}")


def call_blas(
    routine: Any, a: Array, b: Array, c: Array, alpha: complex, beta: complex, route: str
) -> None:
    """C's order is the order of the call, and an operand in the other one is transposed."""
    order = storage(c)[0]
    operands, conjugated = [], []
    for role, matrix in (("a", a), ("b", b)):
        own_order, step = storage(matrix, order)
        operation = "N" if own_order == order else "T"
        if operation == "T" and route.endswith((f"conjugate-{role}", "conjugate-both")):
            operation = "C"
            conjugated.append(matrix)
        operands.append((operation, ctypes.c_void_p(matrix.ctypes.data), step))
    if conjugated and a.ctypes.data == b.ctypes.data:
        raise Inexpressible("conjugating one operand would change the other")
    call = call_fortran if route.startswith("fortran") else call_cblas
    # Conjugating in place, before and after, leaves the product and the operands as they were.
    conjugate(conjugated)
    call(routine, order, operands, c, a.shape[1], alpha, beta)
    conjugate(conjugated)


def conjugate(matrices: list[Array]) -> None:
    for matrix in matrices:
        if matrix.dtype.kind == "c":
            matrix.imag = -matrix.imag


def call_cblas(
    routine: Any, order: str, operands: list[Any], c: Array, k: int, alpha: complex, beta: complex
) -> None:
    codes = {"row": 101, "col": 102, "N": 111, "T": 112, "C": 113}
    (op_a, a, lda), (op_b, b, ldb) = operands
    head = map(ctypes.c_int64, (codes[order], codes[op_a], codes[op_b], *c.shape, k))
    inputs = a, ctypes.c_int64(lda), b, ctypes.c_int64(ldb)
    output = ctypes.c_void_p(c.ctypes.data), ctypes.c_int64(storage(c)[1])
    routine(*head, blas_scalar(alpha, c), *inputs, blas_scalar(beta, c), *output)


def call_fortran(
    routine: Any, order: str, operands: list[Any], c: Array, k: int, alpha: complex, beta: complex
) -> None:
    ldc = storage(c)[1]
    if order == "row":  # in Fortran's order that is the transpose of C, which is B' A'
        operands, c = operands[::-1], c.T
    (op_a, a, lda), (op_b, b, ldb) = operands
    m, n, depth, lda, ldb, c_step = (
        ctypes.byref(ctypes.c_int64(size)) for size in (*c.shape, k, lda, ldb, ldc)
    )
    scale, keep = (ctypes.byref(blas_scalar(value, c)) for value in (alpha, beta))
    output = ctypes.c_void_p(c.ctypes.data), c_step
    lengths = ctypes.c_size_t(1), ctypes.c_size_t(1)  # of the two strings
    routine(
        op_a.encode(), op_b.encode(), m, n, depth, scale, a, lda, b, ldb, keep, *output, *lengths
    )


def blas_scalar(value: complex, like: Array) -> Any:
    """A real number, or an array of two, which ctypes passes by address."""
    real: Any = ctypes.c_float if like.real.itemsize == 4 else ctypes.c_double
    return (real * 2)(value.real, value.imag) if like.dtype.kind == "c" else real(value.real)
