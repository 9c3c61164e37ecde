"""Whole numbers whose sums are exact in any order: is every term there, once, in its place?"""

from dataclasses import replace
from math import isqrt

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import Case
from pytest_gemm.model.formats import Array
from pytest_gemm.ops.data.draw import Draw, Terms

LARGEST = 7  # three bits, which every format holds


def room(draw: Draw) -> int:
    return room_in(draw.case, draw.arithmetic)


def room_in(case: Case, arithmetic: Arithmetic) -> int:
    """How large Σ|a||b| may be, once the scalars and C have had their share."""
    limit = arithmetic.exact_sum_limit // (4 if arithmetic.is_complex else 1)
    if case.alpha == 1 and case.beta == 0 and not case.given:
        return max(limit, 1)
    return max(limit // 8, 1)


def typical_terms(draw: Draw) -> int:
    """How many terms of ±1 nearly always have a sum that the output holds exactly."""
    return max(int(4**draw.arithmetic.result_bits // 9), 4)


def integers(draw: Draw) -> Terms:
    arithmetic, length = draw.arithmetic, max(draw.factoring.length, 1)
    largest = min(LARGEST, 2 ** (arithmetic.multiply.bits - 1), isqrt(room(draw) // length))
    if not arithmetic.is_integer:
        largest = min(largest, isqrt(isqrt(typical_terms(draw) // length)))
    anchor_format, partner_format = draw.operand_formats
    anchor = draw.whole(draw.anchor_shape, max(largest, 1), anchor_format)
    partner = draw.whole(draw.partner_shape, max(largest, 1), partner_format)
    if not arithmetic.is_integer and typical_terms(draw) < length <= room(draw):
        keep_sums_small(draw, anchor, partner)
    most = room(draw) if length <= room(draw) else min(room(draw), typical_terms(draw))
    return Terms(draw.thinned(anchor, most), partner)


def keep_sums_small(draw: Draw, anchor: Array, partner: Array) -> None:
    """Keep sums so small that a narrow output's rounding cannot hide a lost term."""
    left_over = max(typical_terms(draw) // (4 * draw.factoring.inner), 1)
    draw.cancel_in_pairs(anchor, partner, draw.rng.permutation(draw.factoring.shared)[left_over:])


def signs(draw: Draw) -> Terms:
    """Nothing but ±1, which even a kernel with one scale for a whole matrix keeps."""
    anchor = draw.thinned(draw.signs(draw.anchor_shape), room(draw))
    return Terms(anchor, draw.signs(draw.partner_shape), addend=np.zeros)


def ones(draw: Draw) -> Terms:
    anchor = draw.thinned(np.ones(draw.anchor_shape, np.int8), room(draw))
    return Terms(anchor, np.ones(draw.partner_shape, np.int8), addend=np.ones)


def halves(draw: Draw) -> Terms | None:
    """A sum that climbs for half its length, and then cancels down to a small number."""
    lanes, length = draw.factoring.lanes, draw.factoring.length
    if draw.operand_formats[0].is_unsigned or length > room(draw):
        return None
    largest = min(room(draw) // length, 2 ** min(draw.arithmetic.multiply.bits - 1, 7) - 1)
    climb = draw.rng.integers(1, max(largest, 1) + 1, (lanes, length // 2), np.int8)
    descent = -draw.rng.permuted(climb, axis=1)
    anchor = np.hstack([climb, np.ones((lanes, length % 2), np.int8), descent])
    return Terms(anchor.reshape(draw.anchor_shape), np.ones(draw.partner_shape, np.int8))


def scaled(draw: Draw) -> Terms:
    """Integers scaled far apart by powers of two: by output, or (variant 1) along the sum."""
    terms = replace(integers(draw), addend=np.zeros)
    low, high = draw.arithmetic.operand_exponents
    if draw.case.variant:
        spread = min(-low, high - 3, 20)
        powers = 2.0 ** draw.rng.integers(-spread, spread + 1, draw.factoring.shared)
        anchor, partner = terms.anchor * powers[:, None], terms.partner / powers[:, None]
        return replace(terms, anchor=anchor, partner=partner)
    by_lane, by_column = draw.output_scales(*shared_exponents(draw))
    return replace(terms, anchor=terms.anchor * by_lane, partner=terms.partner * by_column)


def shared_exponents(draw: Draw) -> tuple[int, int]:
    """The least and greatest powers of two by which both factors' integers may be scaled."""
    low, high = draw.arithmetic.operand_exponents
    lowest, highest = draw.arithmetic.product_exponents
    highest = min(highest, draw.arithmetic.formats.c.precision.max_exponent)
    headroom = (draw.factoring.length * LARGEST**2).bit_length()
    return max(low, -(-lowest // 2)), max(min(high - 3, (highest - headroom) // 2), 0)


def extremes(draw: Draw) -> Terms:
    """Integers over the whole range (variant 0), at its top (1), bottom (2), and both (3)."""
    arithmetic, case = draw.arithmetic, draw.case
    sum_bits = case.bits or arithmetic.accumulate.bits - 1  # one is the sign
    unlimited = arithmetic.wraps and not case.bits
    cap = 2**63 if unlimited else isqrt(2**sum_bits - 1)
    operands = []
    for index, shape in enumerate((draw.anchor_shape, draw.partner_shape)):
        stored = draw.operand_formats[index]
        unsigned, bits = stored.is_unsigned, arithmetic.multiplied_bits(stored)
        top = min(2 ** (bits if unsigned else bits - 1), cap)
        bottom, top = (0 if unsigned else -top), top - 1
        if case.variant == 0:
            operands.append(draw.rng.integers(bottom, top, shape, endpoint=True))
        elif not unsigned and (case.variant == 2 or (case.variant == 3 and index)):
            operands.append(np.full(shape, bottom))
        else:
            operands.append(top - (draw.rng.random(shape) < 0.1))
    anchor, partner = operands
    if unlimited:
        return Terms(anchor, partner)
    largest_term = max(int(np.abs(anchor).max()) * int(np.abs(partner).max()), 1)
    return Terms(draw.thinned(anchor, (2**sum_bits - 1) // largest_term), partner, addend=np.zeros)
