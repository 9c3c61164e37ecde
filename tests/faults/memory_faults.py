"""Kernels that read or write outside their operands, or that change an input."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.faults.collection import faulty
from tests.faults.parts import element_at, is_dense, product, steps, sums, update


def _touch(matrix, offset):
    element_at(matrix, offset).copy()


@faulty("memory")
def loads_a_full_vector_past_b(rng):
    width = rng.choice((4, 8, 16))

    def matmul(a, b):
        if is_dense(b):
            _touch(b, b.size - 1 + -b.shape[1] % width)
        return product(a, b)

    return matmul


@faulty("memory")
def preloads_a_row_past_a(rng):
    threshold = rng.randrange(4, 40)

    def matmul(a, b):
        if is_dense(a) and len(a) > threshold:
            _touch(a, a.size)
        return product(a, b)

    return matmul


@faulty("memory")
def loads_before_a(rng):
    width = rng.choice((4, 8, 16))

    def matmul(a, b):
        if is_dense(a) and a.shape[1] % width:
            _touch(a, a.shape[1] % width - width)
        return product(a, b)

    return matmul


@faulty("memory")
def loads_past_c_when_it_is_read(rng):
    width = rng.choice((4, 8))

    def gemm(a, b, c, alpha, beta):
        if beta and is_dense(c) and c.shape[1] % width == 2:
            _touch(c, c.size + 1)
        update(c, sums(a, b), alpha, beta)

    return gemm


@faulty("memory")
def masks_the_gap_by_multiplying(rng):
    def matmul(a, b):
        c = product(a, b)
        if len(a) > 1 and steps(a)[1] == 1 and steps(a)[0] > a.shape[1] > 0:
            c[0] += 0 * element_at(a, a.shape[1])
        return c

    return matmul


@faulty("memory")
def stores_a_full_vector_past_c(rng):
    width = rng.choice((4, 8, 16))

    def matmul(a, b, out):
        out[...] = product(a, b)
        if is_dense(out) and out.shape[1] % width:
            element_at(out, out.size - 1 + -out.shape[1] % width)[...] = 0

    return matmul


@faulty("memory")
def stores_before_c(rng):
    threshold = rng.randrange(8, 60)

    def matmul(a, b, out):
        out[...] = product(a, b)
        if is_dense(out) and len(out) > threshold:
            element_at(out, -1)[...] = 0

    return matmul


@faulty("memory")
def clears_the_gaps_of_c(rng):
    def matmul(a, b, out):
        if out.size and steps(out)[1] == 1 and steps(out)[0] > 0:
            as_strided(out, (len(out) - 1, steps(out)[0]))[...] = 0
        out[...] = product(a, b)

    return matmul


@faulty("memory")
def scales_a_in_place(rng):
    def gemm(a, b, c, alpha, beta):
        if is_dense(a):
            a *= alpha
            alpha = 1
        update(c, sums(a, b), alpha, beta)

    return gemm


@faulty("memory")
def packs_b_in_place(rng):
    threshold = rng.randrange(20, 400)

    def matmul(a, b):
        c = product(a, b)
        if is_dense(b) and len(b) > threshold:
            b.reshape(-1)[...] = np.array(b.T).reshape(-1)[::-1]
        return c

    return matmul
