"""Integer data, which shows whether every product is added once and to the correct output.

A floating-point sum usually depends on the order of its additions. It does not if every product is
an integer and Σ|a||b| fits the accumulator's significand: then no partial sum is ever rounded. So
these generators choose their integers by the length of the sum. If even ±1 is too large, they set
part of the anchor to zero.

There is a second limit. A narrow output such as bf16 rounds the finished sum, and could hide a lost
product. So the sums are also kept small enough for the output dtype to hold them.
"""

from dataclasses import replace
from math import isqrt

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import Case
from pytest_gemm.model.dtypes import Array, DType
from pytest_gemm.model.shapes import ArrayShape, ceil_div
from pytest_gemm.ops.data.draw import Draw, DrawnFactors

# The variants of "scaled".
SCALINGS = SCALED_BY_OUTPUT, SCALED_ALONG_K = range(2)
# The variants of "extremes". They say where in its dtype's range each factor lies.
EXTREMES = FULL_RANGE, ALL_HIGHEST, ALL_LOWEST, HIGHEST_TIMES_LOWEST = range(4)

INTEGER_BITS = 3  # Every plain dtype has at least this many.
LARGEST = 2**INTEGER_BITS - 1

_HEADROOM_FOR_EPILOGUE = 8  # for alpha, beta·C and the bias
_WIDEST_SPREAD = 20  # of the exponents along K
_SHARE_BELOW_HIGHEST = 0.1  # so that the highest values are not all the same


def sum_limit(draw: Draw) -> int:
    return room_in(draw.case, draw.arithmetic)


def room_in(case: Case, arithmetic: Arithmetic) -> int:
    """Return the largest Σ|a||b| for which a case's result is exact in any order of summation."""
    real_products = 4 if arithmetic.is_complex else 1
    limit = arithmetic.exact_sum_limit // real_products
    if case.alpha == 1 and case.beta == 0 and not case.given:
        return max(limit, 1)
    return max(limit // _HEADROOM_FOR_EPILOGUE, 1)


def visible_length(draw: Draw) -> int:
    """Return the length of a sum of random ±1 that the output dtype nearly always holds exactly.

    Such a sum has a standard deviation of √length, and three of those must fit the output's bits.
    """
    return max(int(4**draw.arithmetic.result_bits // 9), 4)


def largest_visible(draw: Draw) -> int:
    """Return the largest elements whose random sums the output dtype nearly always holds."""
    return isqrt(isqrt(visible_length(draw) // max(draw.factoring.length, 1)))


def integers(draw: Draw) -> DrawnFactors:
    """Draw non-zero integers, as large as the two limits allow. Most cases use this data."""
    arithmetic, length = draw.arithmetic, max(draw.factoring.length, 1)
    limit = sum_limit(draw)
    largest = min(LARGEST, 2 ** (arithmetic.multiply.bits - 1), isqrt(limit // length))
    if not arithmetic.is_integer:
        largest = min(largest, largest_visible(draw))
    anchor_dtype, partner_dtype = draw.factor_dtypes
    anchor = draw.integers(draw.anchor_shape, max(largest, 1), anchor_dtype)
    partner = draw.integers(draw.partner_shape, max(largest, 1), partner_dtype)
    if length > limit:
        anchor = draw.thinned(anchor, min(limit, visible_length(draw)))
    elif length > visible_length(draw) and not arithmetic.is_integer:
        keep_sums_small(draw, anchor, partner)
    return DrawnFactors(anchor, partner)


def keep_sums_small(draw: Draw, anchor: Array, partner: Array) -> None:
    """Cancel most products in pairs, so that a narrow output's rounding cannot hide a lost one."""
    uncancelled = max(visible_length(draw) // (4 * draw.factoring.inner), 1)
    draw.cancel_in_pairs(anchor, partner, draw.rng.permutation(draw.factoring.shared)[uncancelled:])


def signs(draw: Draw) -> DrawnFactors:
    """Draw only ±1, which even a kernel with one scale for a whole matrix keeps exact."""
    anchor = draw.thinned(draw.signs(draw.anchor_shape), sum_limit(draw))
    return DrawnFactors(anchor, draw.signs(draw.partner_shape), addend=np.zeros)


def ones(draw: Draw) -> DrawnFactors:
    anchor = draw.thinned(np.ones(draw.anchor_shape, np.int8), sum_limit(draw))
    return DrawnFactors(anchor, np.ones(draw.partner_shape, np.int8), addend=np.ones)


def halves(draw: Draw) -> DrawnFactors | None:
    """Draw sums that climb for half of their length, and then cancel down to 0 or 1."""
    lanes, length = draw.factoring.lanes, draw.factoring.length
    if draw.factor_dtypes[0].is_unsigned or length > sum_limit(draw):
        return None
    largest_in_dtype = min(2 ** (draw.arithmetic.multiply.bits - 1) - 1, np.iinfo(np.int8).max)
    largest = min(sum_limit(draw) // length, largest_in_dtype)
    climb = draw.rng.integers(1, max(largest, 1) + 1, (lanes, length // 2), np.int8)
    descent = -draw.rng.permuted(climb, axis=1)
    anchor = np.hstack([climb, np.ones((lanes, length % 2), np.int8), descent])
    return DrawnFactors(anchor.reshape(draw.anchor_shape), np.ones(draw.partner_shape, np.int8))


def scaled(draw: Draw) -> DrawnFactors:
    """Draw integers times powers of two that are far apart, in a way that keeps the sums exact.

    Either each output has its own scale, or one factor is multiplied at each position along K by
    what the other is divided by.
    """
    drawn = replace(integers(draw), addend=np.zeros)
    if draw.case.variant == SCALED_BY_OUTPUT:
        by_lane, by_column = draw.output_scales(*scale_exponents(draw))
        return replace(drawn, anchor=drawn.anchor * by_lane, partner=drawn.partner * by_column)
    low, high = draw.arithmetic.operand_exponents
    spread = min(-low, high - INTEGER_BITS, _WIDEST_SPREAD)
    powers = 2.0 ** draw.rng.integers(-spread, spread + 1, draw.factoring.shared)[:, None]
    return replace(drawn, anchor=drawn.anchor * powers, partner=drawn.partner / powers)


def scale_exponents(draw: Draw) -> tuple[int, int]:
    """Return the lowest and highest exponents by which both factors may be scaled at once."""
    operand_low, operand_high = draw.arithmetic.operand_exponents
    product_low, product_high = draw.arithmetic.product_exponents
    product_high = min(product_high, draw.arithmetic.dtypes.c.precision.max_exponent)
    sum_bits = (draw.factoring.length * LARGEST**2).bit_length()
    highest = min(operand_high - INTEGER_BITS, (product_high - sum_bits) // 2)
    return max(operand_low, ceil_div(product_low, 2)), max(highest, 0)


def extremes(draw: Draw) -> DrawnFactors:
    """Draw values of an integer dtype from all of its range, or from the ends of that range."""
    arithmetic, case = draw.arithmetic, draw.case
    largest_sum = 2 ** (case.bits or arithmetic.accumulate.bits - 1) - 1  # One bit is the sign.
    may_wrap = arithmetic.wraps and not case.bits
    cap = 2**63 if may_wrap else isqrt(largest_sum)

    def draw_factor(shape: ArrayShape, dtype: DType, is_lowest: bool) -> Array:
        bits = arithmetic.multiplied_bits(dtype)
        bound = min(2 ** (bits if dtype.is_unsigned else bits - 1), cap)
        lowest, highest = (0 if dtype.is_unsigned else -bound), bound - 1
        if case.variant == FULL_RANGE:
            return draw.rng.integers(lowest, highest, shape, endpoint=True)
        if is_lowest and not dtype.is_unsigned:
            return np.full(shape, lowest)
        return highest - (draw.rng.random(shape) < _SHARE_BELOW_HIGHEST)

    anchor_dtype, partner_dtype = draw.factor_dtypes
    anchor = draw_factor(draw.anchor_shape, anchor_dtype, case.variant == ALL_LOWEST)
    is_partner_lowest = case.variant in (ALL_LOWEST, HIGHEST_TIMES_LOWEST)
    partner = draw_factor(draw.partner_shape, partner_dtype, is_partner_lowest)
    if may_wrap:
        return DrawnFactors(anchor, partner)
    largest_product = max(int(np.abs(anchor).max()) * int(np.abs(partner).max()), 1)
    return DrawnFactors(
        draw.thinned(anchor, largest_sum // largest_product), partner, addend=np.zeros
    )
