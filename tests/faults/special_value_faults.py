"""Kernels in which NaN and infinity vanish, or reach outputs where they do not belong."""

import numpy as np

from tests.faults.collection import faulty
from tests.faults.parts import TILES, product, sums, update, whole


def _finite(values):
    return np.where(np.isfinite(values), values, 0)


@faulty("special-values")
def skips_nan_as_if_it_were_zero(rng):
    return lambda a, b: product(np.where(np.abs(a) > 0, a, 0), b)


@faulty("special-values")
def clamps_infinity_in_b(rng):
    return lambda a, b: product(a, np.where(np.isinf(b), np.float32(1e30), b))


@faulty("special-values")
def swallows_nan_in_edge_tiles(rng):
    block = rng.choice(TILES)

    def matmul(a, b):
        c, full = product(a, b), whole(len(a), block)
        c[full:] = _finite(c[full:])
        return c

    return matmul


@faulty("special-values")
def swallows_nan_in_full_tiles(rng):
    block = rng.choice(TILES)

    def matmul(a, b):
        c, full = product(a, b), whole(len(a), block)
        c[:full] = _finite(c[:full])
        return c

    return matmul


@faulty("special-values")
def leaks_nan_into_the_row_above(rng):
    """It pads each row of A with the start of the next, and B with zeros."""
    block = rng.choice((4, 8, 16))

    def matmul(a, b):
        c = product(a, b)
        c[:-1] += (0 * a[1:, : -len(b) % block]).sum(axis=1, keepdims=True)
        return c

    return matmul


@faulty("special-values")
def swallows_nan_in_c(rng):
    def gemm(a, b, c, alpha, beta):
        c[...] = _finite(c)
        update(c, sums(a, b), alpha, beta)

    return gemm


@faulty("special-values", dtypes="f16")
def saturates_an_f16_output(rng):
    def matmul(a, b):
        c = sums(a, b)
        return np.where(np.isfinite(c), c.clip(-65504, 65504), c).astype(np.float16)

    return matmul


@faulty("special-values", promises="alpha_zero")
def multiplies_nan_by_a_zero_alpha(rng):
    return lambda a, b, c, alpha, beta: update(c, sums(a, b), alpha, beta)
