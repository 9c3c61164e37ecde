"""NaN, infinity, overflow and subnormal numbers."""

from dataclasses import replace
from math import prod

import numpy as np

from pytest_gemm.model.case import FACTORS
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.ops.data.draw import Draw, Terms
from pytest_gemm.ops.data.exact import integers, ones

ROW, COLUMN = 3, 4


def non_finite(draw: Draw, role: str, value: float) -> Terms | None:
    """Such a value among integers, at `place_in` its operand."""
    formats = draw.arithmetic.formats
    if np.isinf(value) and not (getattr(formats, role).has_infinity and formats.c.has_infinity):
        return None
    return replace(integers(draw), planted=(role, value * draw.rng.choice([-1, 1])))


def place_in(shape: ArrayShape, variant: int, rng: np.random.Generator) -> tuple[int | slice, ...]:
    """The last element, the first (variant 1), any (2), or a whole row (3) or column (4).

    In a convolution, that column is one pixel's channels.
    """
    flat = (prod(shape) - 1, 0, rng.integers(prod(shape)))[min(variant, 2)]
    place: list[int | slice] = list(map(int, np.unravel_index(flat, shape)))
    if variant in (ROW, COLUMN):
        place[-1 if variant == ROW else min(len(shape) - 2, 1)] = slice(None)
    return tuple(place)


def zero_times_nan(draw: Draw) -> Terms:
    """NaN in `a` (variant 0) or `b`, and nothing but zeros in the other."""
    role = FACTORS[draw.case.variant % 2]
    terms = replace(ones(draw), planted=(role, np.nan))
    if role == draw.factoring.anchor_role:
        return replace(terms, partner=terms.partner * 0)
    return replace(terms, anchor=terms.anchor * 0)


def overflow(draw: Draw) -> Terms | None:
    """Finite terms whose sum is past the output's range, in every other lane."""
    arithmetic = draw.arithmetic
    top = arithmetic.formats.c.precision.max_exponent
    if top - top // 2 > arithmetic.multiply.max_exponent or draw.factoring.length < 2:
        return None
    anchor = draw.one_per_lane(draw.signs((draw.factoring.lanes,)) / 2.0 ** (top // 2))
    terms = anchor.reshape(draw.factoring.lanes, -1)
    terms[::2] = 0
    terms[::2, -4:] = draw.signs((len(terms[::2]), 1)) * 2.0 ** (top - top // 2)
    return Terms(anchor, np.full(draw.partner_shape, 2.0 ** (top // 2)), addend=np.zeros)


def subnormal_inputs(draw: Draw) -> Terms:
    """A subnormal anchor (variant 0) or partner, with a normal product."""
    stored = draw.arithmetic.stored
    pair = 2.0 ** (stored.min_exponent - 1), 2.0 ** min(stored.max_exponent, 100)
    return _single_terms(draw, *(pair[::-1] if draw.case.variant % 2 else pair))


def subnormal_outputs(draw: Draw) -> Terms | None:
    exponent = draw.arithmetic.formats.c.precision.min_exponent - 1
    if exponent // 2 < draw.arithmetic.multiply.min_exponent:
        return None
    return _single_terms(draw, 2.0 ** (exponent // 2), 2.0 ** (exponent - exponent // 2))


def _single_terms(draw: Draw, in_anchor: float, in_partner: float) -> Terms:
    anchor = draw.one_per_lane(draw.signs((draw.factoring.lanes,)) * in_anchor)
    return Terms(anchor, np.full(draw.partner_shape, in_partner), addend=np.zeros)
