"""Kernels that accept more than they declare. Each is correct for plain f32 matrices."""

import ctypes
from math import prod

import numpy as np


def _matrices_of(dtypes, a):
    if a.dtype.name not in dtypes or a.ndim > 2:
        raise TypeError(f"no kernel for {a.ndim}-D {a.dtype}")


def _plain(a, b):
    _matrices_of(["float32"], a)
    _matrices_of(["float32"], b)
    return a @ b


def zeros_in_f16(a, b):
    return a @ b * (a.dtype != np.float16)


def segfault_in_f16(a, b):
    return ctypes.string_at(0) if a.dtype == np.float16 else a @ b


def doubled_in_bf16(a, b):
    return a @ b * (2 if a.dtype.name == "bfloat16" else 1)


def negated_in_fp8(a, b):
    return a @ b * (-1 if a.dtype.name == "float8_e5m2" else 1)


def last_product_lost_in_f64(a, b):
    kept = len(b) - (a.dtype == np.float64 and len(b) > 100)
    return a[..., :kept] @ b[:kept] if b.ndim == 2 else a @ b


def misspelt_in_f64(a, b):
    return a.dto(b) if a.dtype == np.float64 else a @ b


def sums_in_f16_and_loses_an_edge(a, b):
    _matrices_of(["float32", "float16"], a)
    if a.dtype == np.float32:
        return a @ b
    return sums_in_f16(a[:, : len(b) - len(b) // 16], b[: len(b) - len(b) // 16])


def sums_in_f16(a, b):
    _matrices_of(["float32", "float16"], a)
    _matrices_of(["float32", "float16"], b)
    if a.dtype == np.float32 or not len(b):
        return a @ b
    return np.cumsum(a[:, :, None] * b, axis=1, dtype=np.float16)[:, -1]


def f64_through_f32(a, b):
    _matrices_of(["float32", "float64"], a)
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)


def table_by_dtype(a, b):
    return {np.dtype("float32"): _plain}[a.dtype](a, b)


def first_b_for_the_whole_batch(a, b):
    return a @ (b[0] if a.ndim == b.ndim == 3 else b)


def squeezes_a_batch_of_one(a, b):
    c = a @ b
    return c[0] if c.ndim == 3 and len(c) == 1 else c


def first_b_into_an_output(a, b, out):
    out[...] = first_b_for_the_whole_batch(a, b)


def knows_only_matrices(a, b, out):
    """Given a batch, it fills part of the output with nonsense, as a wrapper of C code would."""
    if max(a.ndim, b.ndim) > 2:
        out.flat[: len(a) * b.shape[1]] = 1
    else:
        out[...] = a @ b


def reshapes_for_trans_b(a, b, trans_b=False):
    return _plain(a, b.reshape(b.shape[::-1]) if trans_b else b)


def ignores_trans_b(a, b, trans_b=False):
    return _plain(a, b)


def wrong_with_both_transposed(a, b, transa="N", transb="N"):
    if transa == transb == "T":
        return _plain(b, a).T[::-1]
    return _plain(a.T if transa == "T" else a, b.T if transb == "T" else b)


def transposes(a, b, transpose_a=False, transpose_b=False):
    return _plain(a.T if transpose_a else a, b.T if transpose_b else b)


def named_activation_before_bias(x, weight, bias=None, activation=None):
    y = _plain(x, weight.T)
    y = np.maximum(y, 0) if activation == "relu" else y
    return y if bias is None else y + bias


def broken_activation(a, b, activation=None):
    return np.maximum(_plain(a, b)) if activation == "relu" else _plain(a, b)


def forgets_to_return(a, b, relu=False):
    c = _plain(a, b)
    if not relu:
        return c
    np.maximum(c, 0, out=c)
    return None


def rejects_its_flag(a, b, trans_b=False):
    if trans_b:
        raise ValueError("not yet")
    return _plain(a, b)


def function_before_bias(x, weight, bias=None, activation=None):
    y = _plain(x, weight.T)
    y = activation(y) if activation else y
    return y if bias is None else y + bias


def switch_before_bias(x, weight, bias, *, fuse_relu=False):
    y = _plain(x, weight.T)
    return (np.maximum(y, 0) if fuse_relu else y) + bias


def activations(x, weight, bias=None, activation=""):
    """It ignores any other name, and its GELU is the approximation by tanh."""
    y = _plain(x, weight.T) + (0 if bias is None else bias)
    if activation == "leaky_relu":
        return np.where(y > 0, y, 0.05 * y)
    if activation == "gelu":
        wide = y.astype(np.float64)
        gate = 1 + np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3))
        return (wide * gate / 2).astype(y.dtype)
    return y


def overwrites_when_told_to_accumulate(a, b, out, accumulate=False):
    out[...] = _plain(a, b)


def split_k_loses_the_remainder(a, b, split_k=1):
    step = len(b) // split_k
    return _plain(a[:, : step * split_k], b[: step * split_k])


def clamped_in_f64(a, b):
    """It also computes in f32, which must not excuse the clamp."""
    c = f64_through_f32(a, b)
    return c.clip(-1000, 1000, where=np.isfinite(c), out=c) if a.dtype == np.float64 else c


def never_reads_its_activation(a, b, activation=None):
    return _plain(a, b)


def numbers_its_activations(a, b, activation=None, bt=None):
    c = _plain(a, b if bt is None else bt.T)
    return np.maximum(c, 0) if activation == 1 else c


def indexes_matrices(a, b, c):
    """On a batch of equal sizes, this broadcasts by chance and fills the output."""
    for row in range(a.shape[0]):
        c[row] = np.dot(a[row], b)


def has_room_for_eight_matrices(a, b):
    if a.ndim == 3:
        a = np.stack([list(a[:8])[index] for index in range(len(a))])
    return a @ b


def conjugates_complex_operands(a, b):
    return a.conj() @ b


def forgets_to_transpose_a_batch(a, b, trans_a=False):
    if trans_a:
        a = a.T if a.ndim == 2 else a.reshape(*a.shape[:-2], a.shape[-1], a.shape[-2])
    _matrices_of(["float32"], np.empty(0, a.dtype))
    return a @ b


def has_a_wrong_method(a, b, method="direct"):
    return _plain(a[:, -64:], b[-64:]) if method == "blocked" else _plain(a, b)


def _logged(function):
    return lambda *args, **kwargs: function(*args, **kwargs)


@_logged
def subtracts_its_bias(a, b, bias=None):
    return _plain(a, b) - (0 if bias is None else bias)


def parallel_loses_the_remainder(a, b, parallel=False):
    c = a @ b
    if parallel:
        c[..., c.shape[-2] // 4 * 4 :, :] = 0
    return c


class ReshapesForTransB:
    def __init__(self, trans_b=False):
        self.trans_b = trans_b

    def __call__(self, a, b):
        return reshapes_for_trans_b(a, b, trans_b=self.trans_b)


def forgets_the_diagonal(a, b):
    is_lower = a.ndim == 2 and a.shape[0] == a.shape[1] > 32 and not np.triu(a, 1).any()
    return (np.tril(a, -1) if is_lower and a.diagonal().all() else a) @ b


def takes_heads_for_dense(a, b):
    if a.ndim == 4 and a.swapaxes(1, 2).flags.c_contiguous:
        a = a.swapaxes(1, 2).reshape(a.shape)
    return a @ b


def flattens_a_copy_of_its_output(a, b, out=None):
    if out is None or a.ndim == 2 or b.ndim != 2:
        return np.matmul(a, b, out=out)
    rows = prod(a.shape[:-1])
    np.matmul(a.reshape(rows, a.shape[-1]), b, out=out.reshape(rows, b.shape[1]))
    return out


def aligns_batch_axes_on_the_left(a, b):
    return a @ (b[:, None] if (a.ndim, b.ndim) == (4, 3) else b)
