"""Kernels that crash, hang, or compute something other than the product."""

import ctypes
import os
import sys
import time

import numpy as np

from tests.faults.collection import faulty
from tests.faults.parts import TILES, product


def _on_ragged_rows(block, mishap):
    def matmul(a, b):
        if len(a) > block and len(a) % block:
            mishap()
        return product(a, b)

    return matmul


def _wait_for_ever():
    while True:
        time.sleep(1)


@faulty("crash")
def follows_a_null_pointer(rng):
    return _on_ragged_rows(rng.choice(TILES), lambda: ctypes.string_at(0))


@faulty("crash")
def aborts_on_long_sums(rng):
    threshold = rng.randrange(100, 3000)
    return lambda a, b: os.abort() if len(b) > threshold else product(a, b)


@faulty("crash")
def exits_with_code_zero(rng):
    return _on_ragged_rows(rng.choice(TILES), lambda: os._exit(0))


@faulty("crash")
def calls_sys_exit(rng):
    return _on_ragged_rows(rng.choice(TILES), lambda: sys.exit(2))


@faulty("crash")
def raises_on_a_vector(rng):
    return lambda a, b: product(a, b.squeeze()[:, :])


@faulty("crash")
def asserts_whole_tiles(rng):
    block = rng.choice((8, 16, 32))

    def matmul(a, b):
        assert len(b) % block == 0
        return product(a, b)

    return matmul


@faulty("hang")
def waits_for_a_missing_tile(rng):
    return _on_ragged_rows(rng.choice(TILES), _wait_for_ever)


@faulty("interface")
def returns_the_transpose(rng):
    return lambda a, b: product(a, b).T


@faulty("interface", transposed="none")
def multiplies_by_b_transposed(rng):
    return lambda a, b: product(a, b.T)


@faulty("interface")
def multiplies_b_by_a(rng):
    return lambda a, b: product(b, a)


@faulty("interface")
def returns_a_flat_array(rng):
    return lambda a, b: product(a, b).reshape(-1)


@faulty("interface", dtypes="f32")
def answers_in_f16(rng):
    return lambda a, b: product(a, b).astype(np.float16)


@faulty("interface")
def never_writes_the_output(rng):
    def matmul(a, b, out):
        out = product(a, b)  # noqa: F841

    return matmul


@faulty("interface")
def forgets_to_return(rng):
    def matmul(a, b):
        product(a, b)

    return matmul
