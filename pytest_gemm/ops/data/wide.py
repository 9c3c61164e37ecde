"""Data for large shapes, on which one exact result tests both the indexing and the precision.

A large call is too expensive to repeat with each probe. So this data is small integers, with three
pairs of positions along K that hold something else:

1. The anchor has an odd integer `v` with a full significand, and `1 - v`. Their sum is 1 only if
   the kernel keeps every bit of the anchor.
2. The partner has the same.
3. Two large powers of two cancel. A narrow accumulator loses what it adds between them.

All the sums stay small and exact.
"""

from math import isqrt, prod

import numpy as np

from pytest_gemm.model.dtypes import F32_INTEGER_LIMIT, Array
from pytest_gemm.model.shapes import ArrayShape, ceil_div
from pytest_gemm.ops.data import exact
from pytest_gemm.ops.data.draw import Draw, DrawnFactors

_PAIRS = 3
_SHORTEST_SUM = 4 * _PAIRS  # At least half of the positions keep their small integers.
_LARGEST_SMALL = 3
_PERIOD = 100_003  # It is prime, so no stride or wrapped index comes back to the same values.


def wide(draw: Draw) -> DrawnFactors:
    arithmetic, length = draw.arithmetic, draw.factoring.length
    largest_exact = isqrt(exact.sum_limit(draw) // (4 * length))  # The pairs get the rest.
    if arithmetic.is_integer or arithmetic.normwise or not largest_exact:
        return exact.integers(draw)
    largest_in_dtype = 2 ** (arithmetic.multiply.bits - 1)
    largest = min(_LARGEST_SMALL, largest_in_dtype, largest_exact, exact.largest_visible(draw))
    anchor = _small_integers(draw, draw.anchor_shape, max(largest, 1))
    partner = _small_integers(draw, draw.partner_shape, max(largest, 1))
    if exact.visible_length(draw) < length:
        exact.keep_sums_small(draw, anchor, partner)
    if draw.factoring.shared >= _SHORTEST_SUM:
        _plant_pairs(draw, anchor, partner)
    return DrawnFactors(anchor, partner)


def _small_integers(draw: Draw, shape: ArrayShape, largest: int) -> Array:
    """Fill an array by repeating a short random sequence, which is far cheaper than a long one."""
    size = prod(shape)
    values = draw.integers((min(size, _PERIOD),), largest, draw.arithmetic.dtypes.a)
    real_dtype = np.float32 if exact.sum_limit(draw) < F32_INTEGER_LIMIT else np.float64
    period = values.astype(np.promote_types(values.dtype, real_dtype))
    return np.tile(period, ceil_div(size, _PERIOD))[:size].reshape(shape)


def _plant_pairs(draw: Draw, anchor: Array, partner: Array) -> None:
    """Overwrite three pairs of shared positions in both factors."""
    arithmetic, (lanes, shared, inner, rest) = draw.arithmetic, draw.factoring[:4]
    operand_exponent = arithmetic.operand_exponents[1] - 1  # Alpha may be folded into an operand.
    # The six large products and the small ones must sum exactly, and without overflow.
    sum_bits = exact.sum_limit(draw).bit_length()
    product_exponent = min(sum_bits - 4, arithmetic.product_exponents[1] - 3)
    odd_bits = max(min(arithmetic.multiply.bits, operand_exponent, product_exponent), 1)
    anchor_exponent = max(min(product_exponent, operand_exponent), 0)
    partner_exponent = max(min(product_exponent - anchor_exponent, operand_exponent), 0)

    def pairs_that_sum_to_one(count: int) -> Array:
        odd = draw.rng.integers(2 ** (odd_bits - 1), 2**odd_bits, count) | 1
        return np.stack([odd, 1 - odd])

    # A pair has one position in each half of the sum, so that its products cancel late.
    halves = np.arange(shared // 2 * 2).reshape(2, -1)
    pairs = draw.rng.permuted(halves, axis=1)[:, :_PAIRS].T
    cancelling = np.array([[1], [-1]]) * 2.0**anchor_exponent
    anchor_values = pairs_that_sum_to_one(lanes), draw.signs((lanes,)), cancelling
    partner_values = draw.signs((rest,)), pairs_that_sum_to_one(rest), 2.0**partner_exponent
    taps = draw.rng.integers(0, inner, lanes)
    for positions, in_anchor, in_partner in zip(pairs, anchor_values, partner_values, strict=True):
        anchor[:, positions] = 0
        anchor[np.arange(lanes), positions[:, None], taps] = in_anchor
        partner[positions] = in_partner
