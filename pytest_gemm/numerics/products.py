"""Reference products that do not take NumPy's BLAS on trust: it may be the kernel under test.

Operands are cut into slices so short that every product of two slices is exact in float64
(Ozaki's scheme), and each of those products is confirmed by an integer checksum.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from pytest_gemm.model.dtypes import F32_INTEGER_LIMIT, Array
from pytest_gemm.model.errors import OracleError
from pytest_gemm.numerics.rounding import widened

_PIECE = 2**24  # elements of an operand that are widened at once
_CACHED = 2**16  # elements that stay in the cache from one pass to the next
_SMALL_WORK = 2**16  # multiply-adds, below which einsum is cheaper than BLAS and a checksum
_THREADED_WORK = 2**18  # multiply-adds, from which BLAS may start threads
_FLOAT64 = np.finfo(np.float64)


def exact_product(a: Array, b: Array) -> Array:
    """Return a @ b, modulo 2⁶⁴ for integers, and otherwise exact until it is rounded to float64.

    The slices are added in double-double, which also loses about 2⁻¹⁰⁰ of Σ|a||b|.
    """
    rows, length, columns = a.shape[-2], a.shape[-1], b.shape[-1]
    if a.size > _PIECE and rows > 1:
        return np.concatenate([exact_product(half, b) for half in np.array_split(a, 2, -2)], -2)
    if b.size > _PIECE and columns > 1:
        return np.concatenate([exact_product(a, half) for half in np.array_split(b, 2, -1)], -1)
    slice_bits = (53 - max(length - 1, 0).bit_length()) // 2
    # float32 is not widened yet, since it is scanned twice as fast as float64.
    a, b = (factor if factor.dtype == np.float32 else widened(factor) for factor in (a, b))
    largest = _largest_if_integers(a) * _largest_if_integers(b)
    if largest <= 4**slice_bits or (largest < math.inf and _largest_sum(a, b) < 2**52):
        return _confirmed_product(widened(a), widened(b))
    a, b = widened(a), widened(b)
    if np.iscomplexobj(a) or np.iscomplexobj(b):
        left = np.concatenate([a.real, a.imag], axis=-1)
        real = exact_product(left, np.concatenate([b.real, -b.imag], axis=-2))
        imaginary = exact_product(left, np.concatenate([b.imag, b.real], axis=-2))
        return np.asarray(real + 1j * imaginary)
    if a.dtype == np.int64:
        return _wrapped_product(a, b, slice_bits)
    return _sliced_product(a, b, slice_bits)


def small_integer_product(a: Array, b: Array) -> Array:
    """Return a @ b in float32, for integers whose Σ|a||b| is known to stay under 2²⁴."""
    if np.iscomplexobj(a) or np.iscomplexobj(b):  # Use a real product with twice the K and N.
        with_rotated = np.stack([b, 1j * b], axis=-2).reshape(
            *b.shape[:-2], 2 * b.shape[-2], b.shape[-1]
        )
        parts = (
            np.ascontiguousarray(factor, np.complex64).view(np.float32)
            for factor in (a, with_rotated)
        )
        return np.ascontiguousarray(small_integer_product(*parts)).view(np.complex64)
    a, b = a.astype(np.float32, copy=False), b.astype(np.float32, copy=False)
    if a.size * b.shape[-1] < _SMALL_WORK:
        return _without_blas("...ik,...kj->...ij", a, b)
    return _confirmed_product(a, b)


def checked_product(a: Array, b: Array) -> Array:
    """Return a @ b in float64, after a checksum that uses no BLAS.

    The result is rounded, so a bound that relies on it must allow for that error.
    """
    a, b = widened(a), widened(b)
    product = _blas(a, b)
    weights = np.arange(b.shape[-1]) % 7 + 1.0
    error = np.abs(_times(product, weights) - _times(a, _times(b, weights)))
    roundings = 4 * (a.shape[-1] + b.shape[-1] + 2)
    size = _times(np.abs(a), _times(np.abs(b), weights))
    tolerance = roundings * (size * _FLOAT64.eps + weights.sum() * _FLOAT64.tiny)
    if not (error <= tolerance)[size < _FLOAT64.max / 4].all():
        raise _wrong_blas(a, b)
    return product


def plain_product(a: Array, b: Array) -> Array:
    """Return a @ b in float64 with no checksum. It is for magnitudes, and not for results."""
    return _blas(widened(a), widened(b))


def count_product(a: Array, b: Array) -> Array:
    """Return, for two masks, at how many positions along K both are true."""
    counted_in = np.float32 if a.shape[-1] < F32_INTEGER_LIMIT else np.float64
    return _blas(a.astype(counted_in), b.astype(counted_in))


def _times(matrix: Array, vector: Array) -> Array:
    return _without_blas("...ij,...j->...i", matrix, vector)


def _without_blas(subscripts: str, a: Array, b: Array) -> Array:
    """Return `np.einsum` over the last axis of `a`, with zeros if that axis is empty.

    Where the summed axis has a stride of 0, einsum reads one element of that operand and
    multiplies it by the sum of the other. It does so even if the axis is empty, and then returns
    0 times whatever the memory holds, which may be NaN. An empty array can have any strides.
    """
    result = np.asarray(np.einsum(subscripts, a, b, optimize=False))
    return result if a.shape[-1] else np.zeros_like(result)


def _largest_if_integers(values: Array) -> float:
    """Return the largest magnitude, at least 1, if these floats are integers. Else return inf."""
    if values.dtype.kind != "f" or not (np.rint(values) == values).all():
        return math.inf
    return float(max(values.max(initial=1), -values.min(initial=0)))


def _largest_sum(a: Array, b: Array) -> float:
    """Return an upper bound on every Σ|a||b| and on every element."""
    of_a, of_b = np.abs(a).max(-2, initial=1), np.abs(b).max(-1, initial=1)
    with np.errstate(over="ignore"):
        return float((widened(of_a) * of_b).sum(-1).max(initial=0))


def _slices(values: Array, axis: int, bits: int) -> Iterator[tuple[Array, Array]]:
    """Yield slices that sum to `values`: integers, with an exponent for each row or column."""
    assert np.isfinite(values).all(), "no slices add up to NaN or infinity"
    while True:
        exponent = np.frexp(np.abs(values).max(axis, keepdims=True, initial=0))[1] - bits
        integers = np.rint(np.ldexp(values, -exponent))
        yield integers, exponent
        values = values - np.ldexp(integers, exponent)
        if not values.any():
            return


def _sliced_product(a: Array, b: Array, bits: int) -> Array:
    """Return a @ b as the double-double sum of the exact products of their slices."""
    b_slices = list(_slices(b, -2, bits))
    high = low = np.zeros(())
    for a_slice, a_exponent in _slices(a, -1, bits):
        for b_slice, b_exponent in b_slices:
            partial = np.ldexp(_confirmed_product(a_slice, b_slice), a_exponent + b_exponent)
            # Knuth's two-sum: `low` collects what each addition to `high` loses.
            total = high + partial
            kept = total - high
            low = low + ((high - (total - kept)) + (partial - kept))
            high = total
    return high + low


def _limbs(values: Array, bits: int) -> Iterator[tuple[Array, int]]:
    """Yield pieces of `bits` bits of each integer as floats, with their shifts, lowest first."""
    for shift in range(0, 64, bits):
        if max(int(values.max(initial=0)), -int(values.min(initial=0))) <= 2**bits:
            yield values.astype(np.float64), shift
            return
        yield (values & (2**bits - 1)).astype(np.float64), shift
        values = values >> bits


def _wrapped_product(a: Array, b: Array, bits: int) -> Array:
    """Return a @ b modulo 2⁶⁴, from the exact products of their limbs."""
    b_limbs = list(_limbs(b, bits))
    partials = (
        _confirmed_product(a_limb, b_limb).astype(np.int64) << (a_shift + b_shift)
        for a_limb, a_shift in _limbs(a, bits)
        for b_limb, b_shift in b_limbs
        if a_shift + b_shift < 64
    )
    return np.asarray(sum(partials))


def _confirmed_product(a: Array, b: Array) -> Array:
    """Return a @ b for integers held as floats. Raises `OracleError` if its checksum fails."""
    product = _blas(a, b)
    if not Checksum(a, b).fits(product):
        raise _wrong_blas(a, b)
    return product


class Checksum:
    """Freivalds' check of a product of integers, in integers that wrap and use no BLAS.

    The weights are random and odd, so one wrong element in a row always shows, and several hide
    each other about once in 2³¹.
    """

    def __init__(self, a: Array, b: Array) -> None:
        self._integer = np.dtype(f"i{a.itemsize}")
        self._weights = _odd_weights(b.shape[-1].bit_length(), self._integer)[: b.shape[-1]]
        self._sums = self._weighted(a, self._weighted(b, self._weights))

    def fits(self, product: Array) -> bool:
        limit, flat = 2 ** (8 * self._integer.itemsize - 2), product.reshape(-1)
        for start in range(0, flat.size, _CACHED):
            part = flat[start : start + _CACHED]
            if not (-limit < part.min() and part.max() < limit and (np.rint(part) == part).all()):
                return False
        return bool((self._weighted(product, self._weights) == self._sums).all())

    def _weighted(self, matrix: Array, weights: Array) -> Array:
        """Return matrix @ weights. einsum casts in small buffers, which saves a copy."""
        sums = np.einsum("...ij,...j->...i", matrix, weights, dtype=self._integer, casting="unsafe")
        return np.asarray(sums)


@lru_cache(maxsize=16)
def _odd_weights(power: int, integer: np.dtype[Any]) -> Array:
    return np.asarray(np.random.PCG64(0).random_raw(2**power) | np.uint64(1)).astype(integer)


def _wrong_blas(a: Array, b: Array) -> OracleError:
    return OracleError(
        f"NumPy's own {a.dtype} product of shapes {a.shape} and {b.shape} failed a checksum, so"
        " nothing can be judged with it. Its BLAS is wrong on this processor: upgrade NumPy, or"
        " choose other kernels, as with OPENBLAS_CORETYPE=Haswell"
    )


def _blas(a: Array, b: Array) -> Array:
    if a.size * b.shape[-1] < _THREADED_WORK:
        return np.asarray(a @ b)
    # Idle BLAS threads spin for a while, on cores that the kernel is about to need.
    with _thread_pools().limit(limits=1):
        return np.asarray(a @ b)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
