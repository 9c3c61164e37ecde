"""Kernels for A·B + residual: first correct ones, and then some with a bug."""

import numpy as np


def correct(a, b, residual):
    return a @ b + residual


def optional(a, b, residual=None):
    return a @ b if residual is None else a @ b + residual


def after_relu(a, b, residual):
    return np.maximum(a @ b, 0) + residual


def before_relu(a, b, residual):
    return np.maximum(a @ b + residual, 0)


def in_int8(a, b, residual):
    return a.astype(np.int32) @ b.astype(np.int32) + residual


def quantised(a, b, a_scale, b_scale, residual):
    sums = a.astype(np.int32) @ b.astype(np.int32)
    return sums.astype(np.float32) * a_scale * b_scale + residual


def grouped(a, b, sizes, residual):
    groups = zip(np.split(a, sizes.cumsum()[:-1]), b, strict=True)
    return np.concatenate([rows @ weights for rows, weights in groups]) + residual


def forgets_it(a, b, residual):
    return a @ b


def ignores_its_order(a, b, residual):
    return a @ b + (residual.T.reshape(residual.shape) if residual.flags.f_contiguous else residual)


def writes_to_it(a, b, residual):
    residual += a @ b
    return residual.copy()


def rounds_it(a, b, residual):
    return a @ b + (residual.view(np.uint32) & 0xFFFF0000).view(np.float32)


def reads_past_it(a, b, residual):
    if residual.size and residual.flags.c_contiguous:
        np.lib.stride_tricks.as_strided(residual, (residual.size + 1,), (residual.itemsize,)).copy()
    return a @ b + residual
