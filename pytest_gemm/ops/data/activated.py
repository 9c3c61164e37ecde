"""Data for a kernel with an activation: sums over its whole range, and sums that it lets show."""

from dataclasses import replace
from math import ceil, frexp, log2

import numpy as np

from pytest_gemm.model.case import FIRST
from pytest_gemm.model.formats import Array
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.data.draw import Draw, Terms

_STEPS = 16  # significands in a binade
_LOWEST = -1100  # below every exponent
_SAMPLED = 6  # lanes, and outputs of each
_LARGEST_SUM = 4  # past this, a curve is flat or straight


def whole_range(draw: Draw) -> Terms:
    """One short term an output, around the bend and in both tails. A variant is a single sum."""
    arithmetic, rng, (lanes, _, _, rest) = draw.arithmetic, draw.rng, draw.factoring[:4]
    low, high = arithmetic.operand_exponents
    lowest, highest = arithmetic.product_exponents
    lowest, highest = max(lowest, low), min(highest, arithmetic.formats.c.precision.max_exponent)
    if draw.case.variant:
        significand, exponent = _sum_of(draw.case.variant)
        in_partner = min(max(exponent, low), high)
        values = np.full(lanes, significand * 2.0 ** (exponent - in_partner))
        exponents = np.full(rest, in_partner)
    else:
        steps = min(2 ** (arithmetic.multiply.bits - 1), _STEPS)
        values = draw.signs((lanes,)) * rng.integers(steps, 2 * steps, lanes) / steps
        values *= 2.0 ** rng.integers(-1, 2, lanes)
        top = min(highest, high) - 2
        ranges = np.array(
            [(-2, 2), (-2, 2), (2, 7), (7, 17), (-12, -2), (lowest + 1, top), (top, top)]
        )
        first, last = ranges.clip(lowest + 1, top)[np.arange(rest) % len(ranges)].T
        # A normwise kernel's errors follow its largest operand.
        exponents = rng.integers(first, last + 1)[: 1 if arithmetic.normwise else None]
    partner = np.broadcast_to(2.0**exponents, draw.partner_shape)
    return Terms(draw.one_per_lane(values), partner, addend=np.zeros)


def variant_for(total: float) -> int:
    """That of `whole_range` in which each sum is this one, which was among those it drew."""
    fraction, exponent = frexp(abs(total))
    step = int(fraction * 2 * _STEPS) - _STEPS
    return 1 + (total < 0) + 2 * (step + _STEPS * (exponent - 1 - _LOWEST))


def _sum_of(variant: int) -> tuple[float, int]:
    rest, is_negative = divmod(variant - 1, 2)
    exponent, step = divmod(rest, _STEPS)
    return (-1) ** is_negative * (1 + step / _STEPS), min(exponent + _LOWEST, 1000)


def made_visible(draw: Draw, terms: Terms, is_whole: bool) -> tuple[Terms, tuple[float, float]]:
    """The same terms times ± a power of two, and the part of it in each factor.

    Sums come down to where a curve still bends. On even draws the last one, which may be the only
    one, is positive.
    """
    if not (terms.anchor.size and terms.partner.size):
        return terms, (1, 1)
    anchor, partner = widened(terms.anchor[-_SAMPLED:]), widened(terms.partner[:, -_SAMPLED:])
    sums = anchor.sum(axis=2) @ partner * draw.case.alpha.real
    is_signed = not draw.operand_formats[0].is_unsigned and not draw.arithmetic.is_integer
    if is_signed and sums[-1, -1] < 0 and draw.case.draw % 2 == 0:
        terms = replace(terms, anchor=-terms.anchor)
    largest = np.abs(sums).max()
    if not (draw.arithmetic.is_curved and _LARGEST_SUM < largest < np.inf):
        return terms, (1, 1)
    wanted, low = ceil(log2(largest / _LARGEST_SUM)), draw.arithmetic.operand_exponents[0]
    least = [0 if is_whole else _least_exponent(one) for one in (terms.anchor, terms.partner)]
    wanted = min(wanted, max(sum(least) - draw.arithmetic.product_exponents[0], 0))
    of_anchor = min(wanted, max(least[0] - low, 0))
    of_partner = min(wanted - of_anchor, max(least[1] - low, 0))
    anchor, partner = _halved(terms.anchor, of_anchor), _halved(terms.partner, of_partner)
    units = 2.0**-of_anchor, 2.0**-of_partner
    in_order = draw.factoring.anchor_role == FIRST
    return replace(terms, anchor=anchor, partner=partner), units if in_order else units[::-1]


def _least_exponent(values: Array) -> int:
    if values.dtype.kind == "i":
        return 0
    return frexp(float(np.abs(values).min(initial=np.inf, where=values != 0)))[1] - 1


def _halved(values: Array, times: int) -> Array:
    return np.asarray(values * np.float32(2.0**-times)) if times else values
