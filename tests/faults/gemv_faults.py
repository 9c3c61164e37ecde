"""Matrix-vector kernels: first those with a bug, and then correct ones."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tests.faults.collection import faulty, right
from tests.faults.form_parts import (
    full_significands,
    in_place_proof,
    integers,
    proof_by,
    scaled_sum,
    second_call_proof,
)
from tests.faults.parts import slices, sums, truncated, whole


def _proof(m, k, dtype=np.float32):
    return proof_by(np.matmul, lambda: (integers(m, k, dtype=dtype), integers(k, dtype=dtype)))


def _blas_result(alpha, a, x, beta, y):
    return scaled_sum(alpha, a @ x, beta, y)


def _proof_with_a_step_in_y(kernel):
    a, x, y = integers(3, 4), integers(4), np.zeros(5, np.float32)
    kernel(3, 4, a, x, 1, y, 2)
    return y[::2], a @ x


@faulty("edge", "3x1x35", _proof(3, 35), op="gemv")
def gemv_drops_the_tail_of_its_vector_loop(rng):
    width = rng.choice((4, 8, 16))

    def gemv(a, x):
        covered = whole(len(x), width) or len(x)
        return sums(a[:, :covered], x[:covered])

    return gemv


@faulty("edge", "35x1x3", _proof(35, 3), op="gemv")
def gemv_reuses_a_row_in_its_last_block(rng):
    """The last block of rows is moved back to stay in bounds, but its stores are not."""
    block = rng.choice((4, 8, 16))

    def gemv(a, x):
        y = sums(a, x)
        if len(y) > block and (left := len(y) % block):
            y[-left:] = y[-block:][:left].copy()
        return y

    return gemv


@faulty(
    "layout",
    "3x1x4",
    proof_by(np.matmul, lambda: (integers(3, 4), integers(8)[::2])),
    op="gemv",
    layouts="row,col,padded,strided",
)
def gemv_ignores_the_stride_of_x(rng):
    return lambda a, x: sums(a, as_strided(x, strides=(x.itemsize,)))


@faulty(
    "memory",
    "3x1x4",
    _proof_with_a_step_in_y,
    op="gemv",
)
def gemv_ignores_incy(rng):
    def gemv(m, n, a, x, incx, y, incy):
        y[:m] = sums(a, x[::incx])

    return gemv


@faulty(
    "scaling",
    "3x1x2100",
    in_place_proof(_blas_result, lambda: (1, integers(3, 2100), integers(2100), 2, integers(3))),
    op="gemv",
)
def gemv_applies_beta_in_each_panel(rng):
    panel = rng.choice((256, 512, 2048))

    def gemv(alpha, a, x, beta, y):
        for index, k in enumerate(slices(len(x), panel)):
            y[...] = scaled_sum(alpha, sums(a[:, k], x[k]), beta or min(index, 1), y)

    return gemv


@faulty(
    "scaling",
    "3x1x4",
    in_place_proof(
        _blas_result, lambda: (1, integers(3, 4), integers(4), 0, np.full(3, np.nan, np.float32))
    ),
    op="gemv",
)
def gemv_reads_y_at_beta_zero(rng):
    def gemv(alpha, a, x, beta, y):
        y[...] = alpha * sums(a, x) + beta * y

    return gemv


@faulty(
    "precision",
    "3x1x2",
    proof_by(np.matmul, lambda: (integers(3, 2), full_significands(2))),
    op="gemv",
)
def gemv_stages_x_in_bf16(rng):
    return lambda a, x: sums(a, truncated(x, 8))


@faulty(
    "precision",
    "2x1x5000",
    proof_by(sums, lambda: (np.ones((2, 5000), np.float16), np.ones(5000, np.float16))),
    op="gemv",
    dtypes="f16",
)
def gemv_accumulates_in_f16(rng):
    def gemv(a, x):
        products = np.ascontiguousarray(a) * x
        return products.cumsum(axis=1)[:, -1] if len(x) else np.zeros(len(a), np.float16)

    return gemv


@faulty(
    "state",
    "3x1x4",
    second_call_proof(np.matmul, lambda: (integers(3, 4), integers(4)), changed=0),
    op="gemv",
)
def gemv_keeps_a_packed_copy_of_its_matrix(rng):
    packed = {}

    def gemv(a, x):
        key = a.ctypes.data, a.shape, a.strides
        if key not in packed:
            packed.clear()
            packed[key] = np.array(a)
        return sums(packed[key], x)

    return gemv


@right(op="gemv")
def gemv_splits_k_and_adds_the_parts(rng):
    panel = rng.choice((64, 256, 1024))

    def gemv(alpha, a, x, beta, y):
        product = sum(sums(a[:, k], x[k]) for k in slices(len(x), panel))
        y[...] = scaled_sum(alpha, product, beta, y)

    return gemv


@right(op="gemv")
def gemv_follows_its_increments(rng):
    def gemv(m, n, a, x, incx, y, incy):
        y[::incy] = sums(a, x[::incx])

    return gemv


@right(op="gemv", transposed="a", dtypes="i8")
def gemv_of_a_transposed_int8_matrix(rng):
    return lambda a, x: sums(a.T, x).astype(np.int32)
