"""Kernels that mishandle alpha, beta, or the old contents of the output."""

import numpy as np

from tests.faults.collection import faulty
from tests.faults.parts import TILES, slices, sums, update, whole


def _with_scalars(applied):
    return lambda a, b, c, alpha, beta: update(c, sums(a, b), *applied(alpha, beta))


@faulty("scaling")
def multiplies_c_by_a_zero_beta(rng):
    def gemm(a, b, c, alpha, beta):
        c[...] = alpha * sums(a, b) + beta * c

    return gemm


@faulty("scaling")
def reads_c_in_edge_tiles(rng):
    block = rng.choice(TILES)

    def gemm(a, b, c, alpha, beta):
        ab, full = sums(a, b), whole(c.shape[1], block) or c.shape[1]
        update(c[:, :full], ab[:, :full], alpha, beta)
        c[:, full:] = alpha * ab[:, full:] + beta * c[:, full:]

    return gemm


@faulty("scaling")
def applies_beta_to_every_k_block(rng):
    block = rng.choice((128, 256, 384, 640, 4800))

    def gemm(a, b, c, alpha, beta):
        for part in slices(len(b), block):
            update(c, sums(a[:, part], b[part]), alpha, beta if beta or not part.start else 1)

    return gemm


@faulty("scaling")
def applies_alpha_to_the_first_k_block_alone(rng):
    block = rng.choice((192, 256, 500))

    def gemm(a, b, c, alpha, beta):
        first, rest = sums(a[:, :block], b[:block]), sums(a[:, block:], b[block:])
        update(c, alpha * first + rest, 1, beta)

    return gemm


@faulty("scaling")
def shortcut_for_zero_beta_drops_alpha(rng):
    return _with_scalars(lambda alpha, beta: (alpha if beta else 1, beta))


@faulty("scaling")
def shortcut_for_unit_beta_drops_alpha(rng):
    return _with_scalars(lambda alpha, beta: (1 if beta == 1 else alpha, beta))


@faulty("scaling")
def shortcut_for_zero_alpha_drops_beta(rng):
    return _with_scalars(lambda alpha, beta: (alpha, beta if alpha else 1))


@faulty("scaling")
def shortcut_for_unit_alpha_drops_beta(rng):
    return _with_scalars(lambda alpha, beta: (alpha, bool(beta) if alpha == 1 else beta))


@faulty("scaling")
def scales_c_by_alpha_too(rng):
    return _with_scalars(lambda alpha, beta: (alpha, alpha * beta))


@faulty("scaling", dtypes="c64")
def drops_the_imaginary_part_of_beta(rng):
    return _with_scalars(lambda alpha, beta: (alpha, beta.real))


@faulty("scaling")
def vector_path_ignores_alpha(rng):
    axis = rng.randrange(2)
    return lambda a, b, c, alpha, beta: update(
        c, sums(a, b), 1 if c.shape[axis] == 1 else alpha, beta
    )


@faulty("scaling")
def accumulates_into_the_output(rng):
    def matmul(a, b, out):
        out += sums(a, b)

    return matmul


@faulty("scaling")
def clears_only_nan_from_the_output(rng):
    def matmul(a, b, out):
        out[...] = np.nan_to_num(out) + sums(a, b)

    return matmul
