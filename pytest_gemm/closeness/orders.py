"""The usual orders of summation, and the rounding error that each makes on given products.

An order divides the products among one or more chains, sums each chain with an adder, and then adds
the chains' totals. The error is predicted without a loop over K: an accumulator holds a multiple of
its own ulp, so each addition only rounds the addend to that ulp, and a cumulative sum
gives every such ulp at once. The prediction is off by about an ulp in each chain.
"""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from pytest_gemm.model.dtypes import Array, Precision
from pytest_gemm.numerics.rounding import round_to

_SPLITS = (*range(2, 17), 24, 32, 48, 64)
_LANES = (2, 4, 8, 16, 32, 64)
_BLOCKS = (*(2**power for power in range(1, 14)), 192, 320, 384, 768)
_TILE = 32  # split-K cuts at a multiple of this

# The margin around a prediction is the sum of these three.
_STANDARD_DEVIATIONS = 5  # of the part of the error that is random
_SHARE_OF_THE_ERROR = 0.002  # a kernel may cut K at slightly different places
_ROUNDOFFS_PER_CHAIN = 8

_MOST_PASSES = 8


class AdderModel(NamedTuple):
    """How one step adds products to the accumulator."""

    is_fused: bool = True  # otherwise each product is rounded first
    truncates: bool = False
    width: int = 1  # products in a step; several are aligned to the largest, and truncated
    extra_bits: int = 0  # that the alignment keeps beyond the accumulator's


_ROUNDING_ADDERS = (AdderModel(is_fused=False), AdderModel())
# A scalar adder, then the tensor cores of V100, A100 (TF32, f16) and H100 (TF32, f16, fp8).
_TRUNCATING_ADDERS = tuple(
    AdderModel(truncates=True, width=width, extra_bits=extra_bits)
    for width, extra_bits in ((1, 0), (4, 0), (4, 1), (8, 1), (8, 2), (16, 2), (32, 0))
)


class SummationOrder(NamedTuple):
    adder: AdderModel
    chain_length: int
    is_interleaved: bool = False  # as SIMD lanes are; otherwise a chain has consecutive products


class Prediction(NamedTuple):
    error: Array  # for each row of products
    margin: float


def usual_orders(length: int, fits_a_tensor_core: bool) -> list[SummationOrder]:
    """List the orders for a sum of this many products, with the sequential ones first.

    Each order that is listed may hide a bug. So truncating adders are combined with split-K only
    for operands that a tensor core can take whole.
    """
    splits = [ceil(length / (count * _TILE)) * _TILE for count in _SPLITS]
    consecutive = [size for size in dict.fromkeys([*splits, *_BLOCKS]) if size < length]
    orders = [
        SummationOrder(adder, size)
        for size in (length, *consecutive)
        for adder in (*_ROUNDING_ADDERS, *_TRUNCATING_ADDERS)
        if size == length or not adder.truncates or (fits_a_tensor_core and size >= _TILE)
    ]
    lanes = [ceil(length / count) for count in _LANES if count < length]
    return orders + [
        SummationOrder(adder, size, True) for size in lanes for adder in _ROUNDING_ADDERS
    ]


def with_two_accumulators(products: Array) -> Array:
    """Regroup as MKL does in edge tiles, where the last four of every eight are summed first."""
    runs = _in_runs(products, 8)
    regrouped = np.concatenate([runs[..., :4], runs[..., 4:].sum(axis=-1, keepdims=True)], axis=-1)
    return regrouped.reshape(len(products), -1)


def largest_partial_sum(products: Array) -> float:
    """Bound the partial sums of each row, over consecutive runs and over interleaved lanes."""
    largest = 0.0
    for lanes in (1, *_LANES):
        sums = _in_runs(products, lanes).cumsum(axis=-2)
        spans = sums.max(axis=-2, initial=0) - sums.min(axis=-2, initial=0)
        largest = max(largest, float(spans.sum(axis=-1).max()))
    return largest


def predictions(
    products: Array, order: SummationOrder, accumulator: Precision
) -> Iterator[Prediction]:
    """Predict each row's error, with the chains' totals added accurately and then in turn."""
    if order.is_interleaved:
        chains = _in_runs(products, ceil(products.shape[-1] / order.chain_length)).mT
    else:
        chains = _in_runs(products, order.chain_length)
    errors, margin = _chain_errors(chains, order.adder, accumulator)
    yield Prediction(errors.sum(axis=-1), margin)
    if chains.shape[-2] > 1:
        totals = round_to(chains.sum(axis=-1) + errors, accumulator)
        last_errors, last_margin = _chain_errors(totals[:, None], AdderModel(), accumulator)
        yield Prediction(errors.sum(axis=-1) + last_errors[:, 0], margin + last_margin)


def _in_runs(values: Array, size: int) -> Array:
    """Cut the last axis into runs of this size, and fill the last run with zeros."""
    *leading, length = values.shape
    if length % size:
        values = np.concatenate([values, np.zeros((*leading, -length % size))], axis=-1)
    return values.reshape(*leading, -1, size)


def _chain_errors(chains: Array, adder: AdderModel, accumulator: Precision) -> tuple[Array, float]:
    """Return the error of each chain, and one margin for their sum."""
    steps = _in_runs(chains, adder.width)
    exact = added = steps.sum(axis=-1)
    if not adder.is_fused:
        steps = round_to(steps, accumulator)
    sums = exact.cumsum(axis=-1)
    # The errors move the partial sums, and so the ulps: repeat until they move by
    # less than a quarter of an average step.
    for _ in range(_MOST_PASSES):
        added = _added(steps, sums - added, adder, accumulator)
        previous, sums = sums, added.cumsum(axis=-1)
        peaks = np.abs(sums).max(axis=-1)
        if np.abs(sums[..., -1] - previous[..., -1]).sum() <= peaks.sum() / (4 * sums.shape[-1]):
            break
    errors = added - exact
    # Differences between neighbours leave out a steady bias, and all of it on constant data.
    deviation = np.sqrt((np.diff(errors, axis=-1) ** 2).sum(axis=(-2, -1)).max() / 2)
    margin = (
        _STANDARD_DEVIATIONS * deviation
        + _SHARE_OF_THE_ERROR * np.abs(errors.sum(axis=(-2, -1))).max()
        + _ROUNDOFFS_PER_CHAIN * accumulator.roundoff * peaks.sum(axis=-1).max()
    )
    return errors.sum(axis=-1), float(margin)


def _added(steps: Array, before: Array, adder: AdderModel, accumulator: Precision) -> Array:
    """Return how much each step really adds to an accumulator that holds `before`."""
    if adder.width > 1:
        largest = np.maximum(np.abs(before), np.abs(steps).max(axis=-1))
        aligned_ulp = _ulp(largest, accumulator)[..., None] / 2**adder.extra_bits
        steps = np.trunc(steps / aligned_ulp) * aligned_ulp
    addends = steps.sum(axis=-1)
    after = before + addends
    ulp = _ulp(after, accumulator)
    if not adder.truncates:
        return np.asarray(np.rint(addends / ulp) * ulp)
    signed_ulp = np.copysign(ulp, after)
    return np.asarray(np.floor(addends / signed_ulp) * signed_ulp)


def _ulp(values: Array, precision: Precision) -> Array:
    exponents = np.maximum(np.frexp(values)[1], precision.min_exponent + 1)
    return np.asarray(np.ldexp(1.0, exponents - precision.bits))
