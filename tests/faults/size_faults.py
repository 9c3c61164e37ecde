"""Kernels with bugs at the limits of grids and offsets, or in a path for large shapes."""

import numpy as np

from tests.faults.collection import faulty
from tests.faults.parts import product, slices, sums, update, whole


@faulty("size")
def grid_of_16_bits_loses_rows(rng):
    limit = rng.choice((1, 4, 16, 32)) * 65_535

    def matmul(a, b):
        c = product(a, b)
        c[limit:] = 0
        return c

    return matmul


@faulty("size")
def column_index_wraps(rng):
    limit = rng.choice((2**14, 2**15, 2**16))
    return lambda a, b: product(a, b[:, np.arange(b.shape[1]) % limit])


@faulty("size")
def k_counter_wraps(rng):
    limit = rng.choice((2**15, 2**16, 2**21))
    return lambda a, b: product(a[:, : len(b) % limit], b[: len(b) % limit])


@faulty("size")
def output_offset_wraps(rng):
    """It imitates the overflow of a 32-bit offset, at a scale that needs no gigabytes."""
    limit = 2 ** rng.choice((20, 21, 22))

    def matmul(a, b):
        c = product(a, b)
        c.reshape(-1)[limit:] = 0
        return c

    return matmul


@faulty("size")
def split_k_loses_the_uneven_part(rng):
    threshold, parts = rng.randrange(9000, 30_000), rng.choice((3, 4, 7, 8))

    def matmul(a, b):
        kept = whole(len(b), parts) if len(b) > threshold else len(b)
        return product(a[:, :kept], b[:kept])

    return matmul


@faulty("size")
def threads_lose_the_uneven_rows(rng):
    threshold, threads = rng.randrange(8, 60) * 10**6, rng.choice((2, 4, 6, 8))

    def matmul(a, b):
        c = product(a, b)
        if c.size * len(b) > threshold:
            c[whole(len(c), threads) :] = 0
        return c

    return matmul


@faulty("size")
def wrong_when_every_axis_is_large(rng):
    threshold = rng.randrange(270, 500)

    def matmul(a, b):
        large = min(*a.shape, *b.shape) > threshold
        return product(a[:, 1:], b[1:]) if large else product(a, b)

    return matmul


@faulty("size")
def wrong_when_two_axes_are_large(rng):
    threshold = rng.randrange(700, 1025)

    def matmul(a, b):
        c = product(a, b)
        if min(b.shape) > threshold:
            c[:, threshold:] *= 2
        return c

    return matmul


@faulty("layout")  # It is correct in the base layout.
def long_transposed_operand_wraps(rng):
    limit = rng.choice((2**15, 2**16))

    def matmul(a, b):
        transposed = a.strides[0] < a.strides[1]
        return product(a[np.arange(len(a)) % limit] if transposed else a, b)

    return matmul


@faulty("scaling")  # It is correct with beta = 0.
def split_k_applies_beta_to_each_part(rng):
    threshold = rng.randrange(11_000, 60_000)

    def gemm(a, b, c, alpha, beta):
        for part in slices(len(b), threshold):
            update(c, sums(a[:, part], b[part]), alpha, beta if beta or not part.start else 1)

    return gemm
