"""Real data with a long K, and correct kernels that add its products in the usual orders."""

import numpy as np

from pytest_gemm import assert_gemm_close
from tests.numerics import kernels


def _sorted_products(rng, shape):
    """The products climb from the most negative to the most positive, so the sum cancels late."""
    return np.sort(rng.standard_normal(shape[0]), axis=1), np.ones(shape[1]) * rng.uniform(0.5, 2)


def _with_outliers(rng, shape):
    """One channel in 500 is 100 times larger, as in the activations of a language model."""
    a, b = map(rng.standard_normal, shape)
    return a * np.where(rng.random(a.shape[1]) < 0.002, 100, 1), b / 50


def _scaled(rng, shape):
    a, b = map(rng.standard_normal, shape)
    return a * 2 ** rng.uniform(-3, 3, (len(a), 1)), b * 2 ** rng.uniform(-3, 3, b.shape[1])


# Each takes a generator and the shapes of A and B.
DATA = {
    "normal": lambda rng, shape: map(rng.standard_normal, shape),
    "uniform": lambda rng, shape: map(rng.random, shape),
    "constant": lambda rng, shape: (np.full(sizes, rng.uniform(0.05, 0.9)) for sizes in shape),
    "ramp": lambda rng, shape: (np.sort(rng.random(shape[0])), np.sort(rng.random(shape[1]), 0)),
    "sorted": _sorted_products,
    "relu": lambda rng, shape: (rng.standard_normal(sizes).clip(0) for sizes in shape),
    "outliers": _with_outliers,
    "scaled": _scaled,
}


def operands(data, length, dtype=np.float32, seed=0, outputs=(4, 4)):
    rng, shape = np.random.default_rng(seed), ((outputs[0], length), (length, outputs[1]))
    a, b = DATA[data](rng, shape)
    if np.dtype(dtype).kind == "c":
        imaginary_a, imaginary_b = DATA[data](rng, shape)
        a, b = a + 1j * imaginary_a, b + 1j * imaginary_b
    return a.astype(dtype), b.astype(dtype)


def split_k(count, order=kernels.sequential, tile=64):
    """Each part is a whole number of tiles, and the parts are added in turn."""

    def add(terms, rounding):
        size = -(-len(terms) // (count * tile)) * tile
        parts = order(kernels._in_rows(terms, size).swapaxes(0, 1), rounding)
        return kernels.sequential(parts, rounding)

    return add


# The arguments of `kernels.product`. Its products are exact, as in an FMA, unless `term` is given.
ORDERS = {
    "sequential": {"order": kernels.sequential, "term": kernels.single},
    "sequential-fma": {"order": kernels.sequential},
    "pairwise": {"order": kernels.pairwise},
    "blocks-of-8": {"order": kernels.blocked(8)},
    "blocks-of-256": {"order": kernels.blocked(256)},
    "blocks-of-1000": {"order": kernels.blocked(1000)},
    "8-lanes": {"order": kernels.interleaved(8)},
    "split-3": {"order": split_k(3)},
    "split-20": {"order": split_k(20)},
    "v100": {"order": kernels.tensor_core(4, 23)},
    "a100": {"order": kernels.tensor_core(8, 24)},
    "h100": {"order": kernels.tensor_core(16, 25)},
    "a100-split-5": {"order": split_k(5, kernels.tensor_core(8, 24))},
}


def exact(a, b, dtype=None):
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    return (a.astype(wide) @ b.astype(wide)).astype(dtype or a.dtype)


def verdict(c, a, b, **declaration):
    """Return "close", "wrong" or "cannot tell"."""
    try:
        assert_gemm_close(c, a, b, **declaration)
    except AssertionError as error:
        return next(word for word in ("wrong", "cannot tell") if str(error).startswith(word))
    return "close"
