"""Data for a kernel that applies an activation to its sums.

`whole_range` tests the activation itself. `made_visible` adapts any other data, since an activation
that is flat at some sum hides every error in that sum.
"""

from dataclasses import replace
from math import ceil, frexp, log2

import numpy as np

from pytest_gemm.model.case import FIRST
from pytest_gemm.model.dtypes import Array
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.data.draw import Draw, DrawnFactors

# The usual variant of `whole_range`. Any other encodes a single sum, as `variant_for` does.
MANY_SUMS = 0
LARGEST_NONLINEAR_SUM = 4  # Beyond this, every usual activation is flat or straight.

_SIGNIFICANDS = 16  # between one power of two and the next
_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -1100, 1000  # that a variant can encode
# Ranges of exponents: around the bend (twice), in the near and far tails, and close to zero.
_USUAL_RANGES = ((-2, 2), (-2, 2), (2, 7), (7, 17), (-12, -2))
_SAMPLED = 6  # `made_visible` looks at this many lanes, and this many outputs of each.


def whole_range(draw: Draw) -> DrawnFactors:
    """Draw one short product for each output, so that the sums cover the activation's range."""
    is_usual = draw.case.variant == MANY_SUMS
    anchor_values, partner_exponents = _many_sums(draw) if is_usual else _single_sum(draw)
    partner = np.broadcast_to(2.0**partner_exponents, draw.partner_shape)
    return DrawnFactors(draw.one_per_lane(anchor_values), partner, addend=np.zeros)


def _many_sums(draw: Draw) -> tuple[Array, Array]:
    """Return a value near ±1 for each lane, and an exponent for each column of the partner."""
    arithmetic, rng, lanes = draw.arithmetic, draw.rng, draw.factoring.lanes
    steps = min(2 ** (arithmetic.multiply.bits - 1), _SIGNIFICANDS)
    values = draw.signs((lanes,)) * rng.integers(steps, 2 * steps, lanes) / steps
    values *= 2.0 ** rng.integers(-1, 2, lanes)  # Their magnitudes are now from 1/2 to 4.

    operand_low, operand_high = arithmetic.operand_exponents
    product_low, product_high = arithmetic.product_exponents
    low = max(operand_low, product_low) + 1
    high = min(operand_high, product_high, arithmetic.dtypes.c.precision.max_exponent) - 2
    ranges = np.array([*_USUAL_RANGES, (low, high), (high, high)]).clip(low, high)
    first, last = ranges[np.arange(draw.factoring.rest) % len(ranges)].T
    exponents = rng.integers(first, last + 1)
    # A normwise kernel's errors follow its largest operand, so it gets only one exponent.
    return values, exponents[:1] if arithmetic.normwise else exponents


def _single_sum(draw: Draw) -> tuple[Array, Array]:
    """Return the same two arrays, such that every output is the sum that the variant encodes."""
    magnitude_index, is_negative = divmod(draw.case.variant - 1, 2)
    biased_exponent, step = divmod(magnitude_index, _SIGNIFICANDS)
    significand = (-1) ** is_negative * (1 + step / _SIGNIFICANDS)
    exponent = min(biased_exponent + _LOWEST_EXPONENT, _HIGHEST_EXPONENT)
    low, high = draw.arithmetic.operand_exponents
    partner_exponent = min(max(exponent, low), high)
    values = np.full(draw.factoring.lanes, significand * 2.0 ** (exponent - partner_exponent))
    return values, np.full(draw.factoring.rest, partner_exponent)


def variant_for(total: float) -> int:
    """Return the variant of `whole_range` in which every sum is `total`, one of its usual sums."""
    fraction, exponent = frexp(abs(total))
    step = int(fraction * 2 * _SIGNIFICANDS) - _SIGNIFICANDS
    magnitude_index = step + _SIGNIFICANDS * (exponent - 1 - _LOWEST_EXPONENT)
    return 1 + 2 * magnitude_index + (total < 0)


def made_visible(
    draw: Draw, drawn: DrawnFactors, is_integer: bool
) -> tuple[DrawnFactors, tuple[float, float]]:
    """Return the factors scaled down to where the activation bends, and the scales of A and of B.

    On even draws the last sum is also made positive. It may be the only one, and ReLU would hide
    it. The scales are powers of two, so exact data stays exact.
    """
    arithmetic = draw.arithmetic
    if not (drawn.anchor.size and drawn.partner.size):
        return drawn, (1, 1)
    anchor, partner = widened(drawn.anchor[-_SAMPLED:]), widened(drawn.partner[:, -_SAMPLED:])
    sums = anchor.sum(axis=2) @ partner * draw.case.alpha.real
    can_negate = not (draw.factor_dtypes[0].is_unsigned or arithmetic.is_integer)
    if can_negate and sums[-1, -1] < 0 and draw.case.draw % 2 == 0:
        drawn = replace(drawn, anchor=-drawn.anchor)
    largest = np.abs(sums).max()
    if not (arithmetic.activation_rounds and LARGEST_NONLINEAR_SUM < largest < np.inf):
        return drawn, (1, 1)

    # Shift the anchor down first and then the partner, while elements and products stay normal.
    anchor_exponent = 0 if is_integer else _lowest_exponent(drawn.anchor)
    partner_exponent = 0 if is_integer else _lowest_exponent(drawn.partner)
    operand_low, product_low = arithmetic.operand_exponents[0], arithmetic.product_exponents[0]
    shift = ceil(log2(largest / LARGEST_NONLINEAR_SUM))
    shift = min(shift, max(anchor_exponent + partner_exponent - product_low, 0))
    anchor_shift = min(shift, max(anchor_exponent - operand_low, 0))
    partner_shift = min(shift - anchor_shift, max(partner_exponent - operand_low, 0))
    anchor, partner = _halved(drawn.anchor, anchor_shift), _halved(drawn.partner, partner_shift)
    units = 2.0**-anchor_shift, 2.0**-partner_shift
    is_a_the_anchor = draw.factoring.anchor_role == FIRST
    return replace(drawn, anchor=anchor, partner=partner), units if is_a_the_anchor else units[::-1]


def _lowest_exponent(values: Array) -> int:
    """Return the exponent of the smallest non-zero magnitude."""
    if values.dtype.kind == "i":
        return 0
    return frexp(float(np.abs(values).min(initial=np.inf, where=values != 0)))[1] - 1


def _halved(values: Array, times: int) -> Array:
    return np.asarray(values * np.float32(2.0**-times)) if times else values
