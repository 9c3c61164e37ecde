"""Kernels that ignore strides, assume alignment, or take shortcuts for shared buffers."""

import numpy as np

from tests.faults.collection import faulty
from tests.faults.parts import TILES, is_dense, product, steps, with_strides


def _is_column_major(matrix):
    return matrix.flags.f_contiguous and not matrix.flags.c_contiguous


def _as_row_major(matrix):
    return with_strides(matrix, matrix.shape[1], 1)


def _misreading_a(applies, misread):
    return lambda a, b: product(misread(a) if a.size and applies(a) else a, b)


@faulty("layout")
def takes_a_as_row_major(rng):
    return _misreading_a(_is_column_major, _as_row_major)


@faulty("layout")
def takes_every_operand_as_dense(rng):
    return lambda a, b: product(_as_row_major(a), _as_row_major(b))


@faulty("layout", dtypes="i8:i32")
def takes_int8_b_as_row_major(rng):
    return lambda a, b: product(a, _as_row_major(b) if _is_column_major(b) else b)


@faulty("layout")
def ignores_the_leading_dimension(rng):
    return _misreading_a(lambda a: steps(a)[1] == 1 and steps(a)[0] > 0, _as_row_major)


@faulty("layout")
def ignores_the_inner_step(rng):
    return _misreading_a(
        lambda a: steps(a)[1] == 2 < steps(a)[0], lambda a: with_strides(a, steps(a)[0], 1)
    )


@faulty("layout")
def walks_reversed_rows_forwards(rng):
    return _misreading_a(lambda a: a.strides[0] < 0, lambda a: a[::-1])


@faulty("layout")
def takes_a_zero_stride_for_dense(rng):
    return _misreading_a(lambda a: a.strides[0] == 0, _as_row_major)


@faulty("layout")
def forgets_the_stride_between_tiles(rng):
    block = rng.choice((32, 48, 64, 128))

    def matmul(a, b):
        packed = np.array(b)
        if _is_column_major(b):
            packed[block:] = _as_row_major(b)[block:]
        return product(a, packed)

    return matmul


@faulty("layout")
def writes_the_output_as_row_major(rng):
    def matmul(a, b, out):
        (_as_row_major(out) if _is_column_major(out) else out)[...] = product(a, b)

    return matmul


@faulty("layout")
def wrong_when_both_are_transposed(rng):
    return lambda a, b: product(
        _as_row_major(a) if _is_column_major(a) and _is_column_major(b) else a, b
    )


@faulty("layout")
def vector_path_ignores_the_increment(rng):
    def matmul(a, b):
        is_spaced_column = b.shape[1] == 1 and b.strides[0] > 0
        return product(a, with_strides(b, 1, 1) if is_spaced_column else b)

    return matmul


@faulty("layout")
def transposed_path_drops_the_remainder(rng):
    block = rng.choice(TILES)

    def matmul(a, b):
        ragged = _is_column_major(b) and len(b) > block and len(b) % block
        return product(a[:, :-1], b[:-1]) if ragged else product(a, b)

    return matmul


@faulty("layout")
def assumes_an_aligned_operand(rng):
    alignment = rng.choice((16, 32, 64))

    def matmul(a, b):
        early = b.ctypes.data % alignment // b.itemsize
        return product(a, np.roll(b, early) if is_dense(b) else b)

    return matmul


@faulty("layout")
def takes_a_times_a_for_symmetric(rng):
    def matmul(a, b):
        shared = a.ctypes.data == b.ctypes.data and a.shape == b.shape[::-1]
        return product(a, a.T if shared else b)

    return matmul


@faulty("layout")
def symmetric_shortcut_fills_one_triangle(rng):
    threshold = rng.randrange(2, 200)

    def matmul(a, b):
        gram = a.ctypes.data == b.ctypes.data and a.strides == b.strides[::-1]
        return np.triu(product(a, b)) if gram and len(a) > threshold else product(a, b)

    return matmul


@faulty("layout", batched=True)
def uses_the_first_b_for_the_whole_batch(rng):
    def matmul(a, b):
        first = b[..., :1, :, :] if b.ndim > 2 else b
        return product(a, np.broadcast_to(first, b.shape))

    return matmul


@faulty("layout", batched=True)
def does_not_broadcast_a_batch_of_one(rng):
    def matmul(a, b):
        c = product(a, b)
        if a.ndim == 3 and len(a) == 1:
            c[1:] = 0
        return c

    return matmul
