"""Operands whose product is exact, in any layout and flush against protected pages."""

import ctypes
import mmap
from importlib import import_module

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)
DTYPES = ["float32", "float64", "bfloat16", "float16", "int8"]
LAYOUTS = ["row", "col", "padded", "stepped", "reversed"]

_LIBC = ctypes.CDLL(None)
_LIBC.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def load(module_name):
    return import_module(f"reference_kernels.cpu.{module_name}").matmul


def output_dtype(dtype):
    return np.dtype("int32" if dtype == "int8" else dtype)


def small_integers(shape, dtype, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def guarded(size, dtype, at_end=True):
    """Return a vector with a protected page directly after it, or directly before it."""
    page, nbytes = mmap.PAGESIZE, size * np.dtype(dtype).itemsize
    usable = nbytes + -nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * page), np.uint8)
    for offset in (0, page + usable):
        assert _LIBC.mprotect(memory.ctypes.data + offset, page, 0) == 0
    start = page + (usable - nbytes if at_end else 0)
    return memory[start : start + nbytes].view(dtype)


def laid_out(values, layout, at_end=True):
    """Return a copy of `values` in the given layout, and the guarded memory that it spans."""
    m, n = values.shape
    steps = {"col": (1, m), "padded": (n + 3, 1), "stepped": (4 * n, 2)}.get(layout, (n, 1))
    span = (m - 1) * steps[0] + (n - 1) * steps[1] + 1 if values.size else 0
    memory = guarded(span, values.dtype, at_end)
    memory[:] = 77
    strides = [step * values.itemsize for step in steps]
    array = np.ndarray((m, n), values.dtype, memory, strides=strides if span else None)
    if layout == "reversed":
        array = array[::-1, ::-1]
    array[...] = values
    return array, memory


def check_product(matmul, dtype, shape, layouts=("row",) * 3, alpha=2, beta=-1, at_end=True):
    """Assert that the result is the exact one rounded once, and that C's gaps are intact."""
    m, n, k = shape
    a, _ = laid_out(small_integers((m, k), dtype, 1), layouts[0], at_end)
    b, _ = laid_out(small_integers((k, n), dtype, 2), layouts[1], at_end)
    c, memory = laid_out(small_integers((m, n), output_dtype(dtype), 3), layouts[2], at_end)
    exact = alpha * (a.astype(float) @ b.astype(float)) + beta * c.astype(float)
    if beta == 0 and dtype != "int8":
        c[...] = np.nan
    a.flags.writeable = b.flags.writeable = False

    assert matmul(a, b, c, alpha, beta) is c

    case = f"{dtype} {shape} {layouts} alpha={alpha} beta={beta}"
    assert np.array_equal(c, exact.astype(c.dtype)), case
    c[...] = 77
    assert (memory == 77).all(), case
