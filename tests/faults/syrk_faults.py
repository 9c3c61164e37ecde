"""Kernels for A·Aᵀ: first those with a bug, and then correct ones."""

import numpy as np

from tests.faults.collection import faulty, right
from tests.faults.form_parts import (
    full_significands,
    in_place_proof,
    integers,
    proof_by,
    scaled_sum,
    second_call_proof,
)
from tests.faults.parts import rounded, slices, sums, whole


def _gram(a):
    return sums(a, a.T)


def _lower(a):
    return np.tri(len(a), dtype=bool)


def _proof(n, k, dtype=np.float32):
    return proof_by(_gram, lambda: (integers(n, k, dtype=dtype),))


def _lower_proof(n, k):
    return in_place_proof(
        lambda a, c: np.where(_lower(a), _gram(a), c), lambda: (integers(n, k), integers(n, n))
    )


@faulty("memory", "4x4x3", _lower_proof(4, 3), op="syrk", triangle="lower")
def syrk_stores_whole_diagonal_tiles(rng):
    tile = rng.choice((4, 8, 16))

    def syrk(a, c):
        tile_of = np.arange(len(a)) // tile
        np.copyto(c, _gram(a), where=tile_of[:, None] >= tile_of)

    return syrk


@faulty("memory", "140x140x3", _lower_proof(140, 3), op="syrk", triangle="lower")
def syrk_falls_back_on_gemm_when_large(rng):
    threshold = rng.randrange(40, 130)

    def syrk(a, c):
        np.copyto(c, _gram(a), where=_lower(a) | (len(a) > threshold))

    return syrk


@faulty(
    "scaling",
    "3x3x2",
    in_place_proof(
        lambda alpha, a, beta, c: np.where(_lower(a), alpha * _gram(a) + beta * c, c),
        lambda: (1, integers(3, 2), 2, integers(3, 3)),
    ),
    op="syrk",
    triangle="lower",
)
def syrk_scales_all_of_c_by_beta(rng):
    def syrk(alpha, a, beta, c):
        if beta:
            c *= beta
        np.copyto(c, scaled_sum(alpha, _gram(a), bool(beta), c), where=_lower(a))

    return syrk


@faulty("edge", "40x40x3", _proof(40, 3), op="syrk")
def syrk_mirrors_only_its_diagonal_tiles(rng):
    tile = rng.choice((8, 16, 32))

    def syrk(a):
        tile_of = np.arange(len(a)) // tile
        return np.where(tile_of[:, None] >= tile_of, _gram(a), 0)

    return syrk


@faulty("edge", "35x35x3", _proof(35, 3), op="syrk")
def syrk_does_not_mirror_its_edge_tiles(rng):
    tile = rng.choice((8, 16, 32))

    def syrk(a):
        c = _gram(a)
        covered = whole(len(a), tile)
        c[:covered, covered:] = 0
        return c

    return syrk


@faulty("interface", "3x3x3", _proof(3, 3), op="syrk")
def syrk_doubles_the_diagonal_when_it_mirrors(rng):
    def syrk(a):
        lower = np.tril(_gram(a))
        return lower + lower.T

    return syrk


@faulty("edge", "3x3x35", _proof(3, 35), op="syrk")
def syrk_drops_the_k_remainder_on_the_diagonal(rng):
    """The diagonal has a loop of its own, which sums squares."""
    width = rng.choice((4, 8, 16))

    def syrk(a):
        c, k = _gram(a), a.shape[1]
        np.fill_diagonal(c, np.square(a[:, : whole(k, width) or k]).sum(axis=1))
        return c

    return syrk


@faulty(
    "precision",
    "4x4x1",
    proof_by(_gram, lambda: (np.float32([[4097], [1], [3], [2]]),)),
    op="syrk",
)
def syrk_hides_tf32(rng):
    return lambda a: _gram(rounded(a, 11))


@faulty("precision", "2x2x1", proof_by(_gram, lambda: (full_significands(2, 1),)), op="syrk")
def syrk_keeps_its_diagonal_in_bf16(rng):
    def syrk(a):
        c = _gram(a)
        np.fill_diagonal(c, rounded(c.diagonal(), 8))
        return c

    return syrk


@faulty(
    "interface",
    "3x3x2",
    proof_by(_gram, lambda: (integers(3, 2, dtype=np.complex64) + 1j,)),
    op="syrk",
    dtypes="c64",
)
def syrk_conjugates_as_herk_does(rng):
    return lambda a: sums(a, a.conj().T)


@faulty(
    "edge",
    "3x3x2",
    in_place_proof(
        lambda uplo, a, c: np.where(_lower(a).T, _gram(a), c),
        lambda: ("U", integers(3, 2), integers(3, 3)),
    ),
    op="syrk",
)
def syrk_ignores_uplo(rng):
    def syrk(uplo, a, c):
        np.copyto(c, _gram(a), where=_lower(a))

    return syrk


@faulty("state", "3x3x4", second_call_proof(_gram, lambda: (integers(3, 4),), changed=0), op="syrk")
def syrk_keeps_the_transpose_of_its_input(rng):
    transposes = {}

    def syrk(a):
        key = a.ctypes.data, a.shape, a.strides
        if key not in transposes:
            transposes.clear()
            transposes[key] = a.T.copy()
        return sums(a, transposes[key])

    return syrk


@right(op="syrk")
def syrk_mirrors_its_lower_triangle(rng):
    def syrk(alpha, a, beta, c):
        updated = scaled_sum(alpha, _gram(a), beta, c)
        c[...] = np.where(_lower(a), updated, updated.T)

    return syrk


@right(op="syrk")
def syrk_obeys_uplo(rng):
    def syrk(uplo, alpha, a, beta, c):
        triangle = _lower(a) if uplo == "L" else _lower(a).T
        np.copyto(c, scaled_sum(alpha, _gram(a), beta, c), where=triangle)

    return syrk


@right(op="syrk", transposed="a", triangle="upper", dtypes="f16")
def syrk_of_columns_with_split_k(rng):
    panel = rng.choice((64, 256, 1024))

    def syrk(a):
        return np.triu(sum(_gram(a[k].T) for k in slices(len(a), panel))).astype(np.float16)

    return syrk
