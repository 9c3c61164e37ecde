"""Buggy kernels, each named after the kind of finding that it causes."""

import os
import time

import numpy as np

_products = {}


def interface(a, b):
    return (a @ b).ravel()


def crash(a, b):
    return os._exit(3) if len(a) == 1 else a @ b


def hang(a, b):
    return time.sleep(600) if a.shape == b.shape == (1, 1) else a @ b


def memory(a, b):
    c = a @ b
    if a.size and a.shape[1] % 2 == 0:
        a[0, 0] += 1
    return c


def state(a, b):
    key = a.ctypes.data, a.shape, a.strides, b.shape, b.strides
    return _products.setdefault(key, a @ b).copy()


def edge(a, b):
    kept = len(b) // 8 * 8 or len(b)
    return a[:, :kept] @ b[:kept]


def geometry(x, w, stride):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    y = np.einsum("nchwrs,kcrs->nkhw", windows[:, :, :: stride[0], :: stride[1]], w)
    return y + (stride[0] > 1)


def size(a, b):
    return a[:, :16384] @ b[:16384]


def empty(a, b):
    return a @ b + (len(b) == 0)


def layout(a, b):
    return np.ravel(a, "K").reshape(a.shape) @ b


def scaling(alpha, a, b, beta, c):
    c[...] = alpha * (a @ b) + (c if beta else 0)


def precision(a, b):
    return (a.view(np.uint32) & 0xFFFFE000).view(np.float32) @ b


def special_values(a, b):
    return np.nan_to_num(a @ b)


def last_column(a, b):
    """Its errors form a pattern, which a finding shows as a map."""
    c = a @ b
    c[:, 16:] = 0
    return c
