"""Helpers from which the GEMM kernels of the collection are built."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

TILES = (4, 6, 8, 12, 16, 24, 32)


def bfloat16():
    from ml_dtypes import bfloat16  # The import takes a second in every worker.

    return bfloat16


def sums(a, b):
    """Return A·B unrounded: in f32 for narrow floats, and exactly for 8-bit integers."""
    if a.dtype.kind in "iu":
        return (np.array(a, np.float64) @ np.array(b, np.float64)).astype(np.int64)
    wide = np.float32 if a.itemsize < 4 else a.dtype
    return np.array(a, wide, order="C") @ np.array(b, wide, order="C")


def product(a, b):
    return sums(a, b).astype(np.int32 if a.dtype.kind in "iu" else a.dtype)


def update(c, ab, alpha, beta):
    c[...] = alpha * ab + beta * c if beta else alpha * ab


def whole(size, block):
    """Return how much of an axis its full blocks cover."""
    return size // block * block


def slices(size, block):
    return [slice(start, start + block) for start in range(0, max(size, 1), block)]


def with_strides(matrix, row_step, column_step):
    """Return the memory from a matrix's first element on, read with these strides in elements."""
    return as_strided(matrix, strides=(row_step * matrix.itemsize, column_step * matrix.itemsize))


def steps(matrix):
    return [stride // matrix.itemsize for stride in matrix.strides]


def element_at(matrix, offset):
    """Return a view of the element that lies `offset` elements after the matrix's first."""
    return as_strided(matrix, (2, 1), (offset * matrix.itemsize, 0))[1]


def is_dense(*matrices):
    return all(matrix.size and matrix.flags.c_contiguous for matrix in matrices)


def truncated(values, bits):
    """Return f32 values with only their leading bits."""
    mask = np.uint32(2**32 - 2 ** (24 - bits))
    return (np.array(values, np.float32).view(np.uint32) & mask).view(np.float32)


def rounded(values, bits):
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)
