"""Kernels with stale caches, shared buffers or races, or that change floating-point modes."""

import ctypes
import platform
import random
import time

import numpy as np

from tests.faults.collection import faulty
from tests.faults.parts import product

_TOWARD_ZERO = 0xC00 if platform.machine() in ("x86_64", "AMD64") else 0xC00000


def _caching_b(key_of, least=0):
    cache = {}

    def matmul(a, b):
        if b.size < least:
            return product(a, b)
        if key_of(b) not in cache:
            cache.clear()
            cache[key_of(b)] = np.array(b)
        return product(a, cache[key_of(b)])

    return matmul


def _address_and_shape(matrix):
    return matrix.ctypes.data, matrix.shape, matrix.strides


@faulty("state")
def caches_b_by_address(rng):
    return _caching_b(_address_and_shape)


@faulty("state")
def caches_b_by_shape(rng):
    return _caching_b(np.shape)


@faulty("state")
def caches_a_large_b(rng):
    return _caching_b(_address_and_shape, least=rng.randrange(2000, 60_000))


@faulty("state")
def returns_a_buffer_kept_for_each_shape(rng):
    buffers = {}

    def matmul(a, b):
        c = product(a, b)
        buffer = buffers.setdefault(c.shape, c)
        buffer[...] = c
        return buffer

    return matmul


@faulty("state")
def returns_a_view_of_its_workspace(rng):
    workspace = np.empty(rng.randrange(500, 5000), np.float32)

    def matmul(a, b):
        c = product(a, b)
        if c.size > workspace.size:
            return c
        workspace[: c.size] = c.reshape(-1)
        return workspace[: c.size].reshape(c.shape)

    return matmul


@faulty("state")
def pads_with_what_the_last_call_left(rng):
    block = rng.choice((8, 16, 32))
    tail = np.zeros(block, np.float32)

    def matmul(a, b):
        c, used = product(a, b), len(b) % block
        if c.size and used:
            tail[:used] = a[0, -used:]
            c[0, 0] += tail[used:].sum()
        return c

    return matmul


@faulty("state")
def loses_an_update_now_and_then(rng):
    """It imitates a race, as that looks from outside."""
    chance, least, luck = rng.uniform(0.1, 0.4), rng.randrange(100, 2000), random.Random()

    def matmul(a, b):
        lost = len(a) * b.shape[1] > least and luck.random() < chance
        return product(a[:, 1:], b[1:]) if lost else product(a, b)

    return matmul


@faulty("state")
def leaves_the_rounding_mode_changed(rng):
    threshold = rng.randrange(0, 60)

    def matmul(a, b):
        c = product(a, b)
        if len(b) > threshold:
            ctypes.CDLL(None).fesetround(_TOWARD_ZERO)
        return c

    return matmul


@faulty("state", promises="deterministic")
def adds_in_a_new_order_each_time(rng):
    luck = np.random.default_rng(rng.randrange(100))

    def matmul(a, b):
        order = luck.permutation(len(b))
        return product(a[:, order], b[order])

    return matmul


@faulty("state", promises="thread_safe")
def shares_a_workspace_between_threads(rng):
    workspace = {}

    def matmul(a, b):
        workspace["b"] = np.array(b)
        time.sleep(1e-4)
        return product(a, workspace["b"])

    return matmul
