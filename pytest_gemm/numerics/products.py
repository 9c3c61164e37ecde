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

from pytest_gemm.model.errors import OracleError
from pytest_gemm.model.formats import Array
from pytest_gemm.numerics.rounding import widened

_PIECE = 2**24  # elements of an operand that are widened at once
_CACHED = 2**16  # elements that stay in the cache from one pass to the next
_SMALL_WORK = 2**16
_THREADED_WORK = 2**18
_FLOAT64 = np.finfo(np.float64)


def exact_product(a: Array, b: Array) -> Array:
    """a @ b: modulo 2⁶⁴ for integers, else exact but for its rounding to float64.

    The slices are added in double-double, which loses about 2⁻¹⁰⁰ of Σ|a||b| besides.
    """
    rows, length, columns = a.shape[-2], a.shape[-1], b.shape[-1]
    if a.size > _PIECE and rows > 1:
        return np.concatenate([exact_product(half, b) for half in np.array_split(a, 2, -2)], -2)
    if b.size > _PIECE and columns > 1:
        return np.concatenate([exact_product(a, half) for half in np.array_split(b, 2, -1)], -1)
    slice_bits = (53 - max(length - 1, 0).bit_length()) // 2
    # float32 is scanned twice as fast as it stands.
    a, b = (one if one.dtype == np.float32 else widened(one) for one in (a, b))
    largest = _largest_if_whole(a) * _largest_if_whole(b)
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


def whole_product(a: Array, b: Array) -> Array:
    """a @ b in float32, for whole numbers whose Σ|a||b| is known to stay under 2²⁴."""
    if np.iscomplexobj(a) or np.iscomplexobj(b):  # as a real product of twice the length and width
        turned = np.stack([b, 1j * b], axis=-2).reshape(*b.shape[:-2], 2 * b.shape[-2], b.shape[-1])
        parts = (np.ascontiguousarray(one, np.complex64).view(np.float32) for one in (a, turned))
        return np.ascontiguousarray(whole_product(*parts)).view(np.complex64)
    a, b = a.astype(np.float32, copy=False), b.astype(np.float32, copy=False)
    if a.size * b.shape[-1] < _SMALL_WORK:
        return _without_blas("...ik,...kj->...ij", a, b)
    return _confirmed_product(a, b)


def checked_product(a: Array, b: Array) -> Array:
    """a @ b in float64, held to a checksum that uses no BLAS. A bound on it adds its error."""
    a, b = widened(a), widened(b)
    product = _blas(a, b)
    weights = np.arange(b.shape[-1]) % 7 + 1.0
    error = np.abs(_times(product, weights) - _times(a, _times(b, weights)))
    roundings = 4 * (a.shape[-1] + b.shape[-1] + 2)
    size = _times(np.abs(a), _times(np.abs(b), weights))
    allowed = roundings * (size * _FLOAT64.eps + weights.sum() * _FLOAT64.tiny)
    if not (error <= allowed)[size < _FLOAT64.max / 4].all():
        raise _wrong_blas(a, b)
    return product


def plain_product(a: Array, b: Array) -> Array:
    """a @ b in float64, for counts and magnitudes beside a product that is checked."""
    return _blas(widened(a), widened(b))


def count_product(a: Array, b: Array) -> Array:
    """For masks: how many terms of each sum are true in both. Past 2²⁴ it needs float64."""
    counted_in = np.float32 if a.shape[-1] < 2**24 else np.float64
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


def _largest_if_whole(values: Array) -> float:
    """At least 1. It is infinite for anything but whole numbers in a real format."""
    if values.dtype.kind != "f" or not (np.rint(values) == values).all():
        return math.inf
    return float(max(values.max(initial=1), -values.min(initial=0)))


def _largest_sum(a: Array, b: Array) -> float:
    """At least any Σ|a||b|, and any element."""
    of_a, of_b = np.abs(a).max(-2, initial=1), np.abs(b).max(-1, initial=1)
    with np.errstate(over="ignore"):
        return float((widened(of_a) * of_b).sum(-1).max(initial=0))


def _slices(values: Array, axis: int, bits: int) -> Iterator[tuple[Array, Array]]:
    """Whole numbers and exponents, one for each row or column, that add up to `values`."""
    assert np.isfinite(values).all(), "no slices add up to NaN or infinity"
    while True:
        exponent = np.frexp(np.abs(values).max(axis, keepdims=True, initial=0))[1] - bits
        whole = np.rint(np.ldexp(values, -exponent))
        yield whole, exponent
        values = values - np.ldexp(whole, exponent)
        if not values.any():
            return


def _sliced_product(a: Array, b: Array, bits: int) -> Array:
    b_slices = list(_slices(b, -2, bits))
    high = low = np.zeros(())
    for a_slice, a_exponent in _slices(a, -1, bits):
        for b_slice, b_exponent in b_slices:
            term = np.ldexp(_confirmed_product(a_slice, b_slice), a_exponent + b_exponent)
            # Knuth's two-sum: `low` collects what each addition to `high` loses.
            total = high + term
            kept = total - high
            low = low + ((high - (total - kept)) + (term - kept))
            high = total
    return high + low


def _limbs(values: Array, bits: int) -> Iterator[tuple[Array, int]]:
    for shift in range(0, 64, bits):
        if max(int(values.max(initial=0)), -int(values.min(initial=0))) <= 2**bits:
            yield values.astype(np.float64), shift
            return
        yield (values & (2**bits - 1)).astype(np.float64), shift
        values = values >> bits


def _wrapped_product(a: Array, b: Array, bits: int) -> Array:
    b_limbs = list(_limbs(b, bits))
    terms = (
        _confirmed_product(a_limb, b_limb).astype(np.int64) << (a_shift + b_shift)
        for a_limb, a_shift in _limbs(a, bits)
        for b_limb, b_shift in b_limbs
        if a_shift + b_shift < 64
    )
    return np.asarray(sum(terms))


def _confirmed_product(a: Array, b: Array) -> Array:
    product = _blas(a, b)
    if not Checksum(a, b).fits(product):
        raise _wrong_blas(a, b)
    return product


class Checksum:
    """Freivalds' check of a product of whole numbers, in integers that wrap and use no BLAS.

    The weights are random and odd, so one wrong element in a row always shows, and several hide
    each other about once in 2³¹.
    """

    def __init__(self, a: Array, b: Array) -> None:
        self._integer = np.dtype(f"i{a.itemsize}")
        self._weights = _odd_words(b.shape[-1].bit_length(), self._integer)[: b.shape[-1]]
        self._sums = self._weighted(a, self._weighted(b, self._weights))

    def fits(self, product: Array) -> bool:
        most, flat = 2 ** (8 * self._integer.itemsize - 2), product.reshape(-1)
        for start in range(0, flat.size, _CACHED):
            part = flat[start : start + _CACHED]
            if not (-most < part.min() and part.max() < most and (np.rint(part) == part).all()):
                return False
        return bool((self._weighted(product, self._weights) == self._sums).all())

    def _weighted(self, matrix: Array, weights: Array) -> Array:
        """It converts a little at a time, which spares it fresh memory."""
        sums = np.einsum("...ij,...j->...i", matrix, weights, dtype=self._integer, casting="unsafe")
        return np.asarray(sums)


@lru_cache(maxsize=16)
def _odd_words(power: int, integer: np.dtype[Any]) -> Array:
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
