"""Data with NaN, infinity, overflow and subnormal numbers."""

from dataclasses import replace
from math import prod

import numpy as np

from pytest_gemm.model.case import FIRST, SECOND
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.ops.data.draw import Draw, DrawnFactors
from pytest_gemm.ops.data.exact import integers, ones

# The variants of "nan-a", "inf-b" and the like say which elements get that value.
SINGLE_ELEMENTS = LAST_ELEMENT, FIRST_ELEMENT, RANDOM_ELEMENT = range(3)
WHOLE_ROW, WHOLE_COLUMN = 3, 4
# The variants of "zero-times-nan".
NAN_FACTORS = NAN_IN_A, NAN_IN_B = range(2)
# The variants of "subnormal-inputs".
SUBNORMAL_FACTORS = SUBNORMAL_ANCHOR, SUBNORMAL_PARTNER = range(2)

_OVERFLOWING_PRODUCTS = 4  # Each is the output dtype's largest power of two.
_HIGHEST_EXPONENT = 100  # of the value that multiplies a subnormal input


def non_finite(draw: Draw, role: str, value: float) -> DrawnFactors | None:
    """Draw integers, and ask for a NaN or an infinity of either sign in one operand."""
    dtypes = draw.arithmetic.dtypes
    if np.isinf(value) and not (getattr(dtypes, role).has_infinity and dtypes.c.has_infinity):
        return None
    return replace(integers(draw), planted=(role, value * draw.rng.choice([-1, 1])))


def planted_index(
    shape: ArrayShape, variant: int, rng: np.random.Generator
) -> tuple[int | slice, ...]:
    """Return the index of the elements that become NaN or infinite in an array of this shape.

    In a convolution, a `WHOLE_COLUMN` is the channels of one pixel.
    """
    size = prod(shape)
    flat_index = {LAST_ELEMENT: size - 1, FIRST_ELEMENT: 0}.get(variant, rng.integers(size))
    index: list[int | slice] = list(map(int, np.unravel_index(flat_index, shape)))
    if variant == WHOLE_ROW:
        index[-1] = slice(None)
    elif variant == WHOLE_COLUMN:
        index[min(len(shape) - 2, 1)] = slice(None)
    return tuple(index)


def zero_times_nan(draw: Draw) -> DrawnFactors:
    """Draw one factor with a NaN, and make the other factor all zeros."""
    role = FIRST if draw.case.variant % 2 == NAN_IN_A else SECOND
    drawn = replace(ones(draw), planted=(role, np.nan))
    if role == draw.factoring.anchor_role:
        return replace(drawn, partner=drawn.partner * 0)
    return replace(drawn, anchor=drawn.anchor * 0)


def overflow(draw: Draw) -> DrawnFactors | None:
    """Draw finite products whose sum overflows the output in every second lane, and is ±1 else."""
    arithmetic, lanes = draw.arithmetic, draw.factoring.lanes
    output_exponent = arithmetic.dtypes.c.precision.max_exponent
    partner_exponent = output_exponent // 2
    anchor_exponent = output_exponent - partner_exponent
    if anchor_exponent > arithmetic.multiply.max_exponent or draw.factoring.length < 2:
        return None
    anchor = draw.one_per_lane(draw.signs((lanes,)) / 2.0**partner_exponent)
    overflowing = anchor.reshape(lanes, -1)[::2]  # a view
    signs = draw.signs((len(overflowing), 1))
    overflowing[:] = 0
    overflowing[:, -_OVERFLOWING_PRODUCTS:] = signs * 2.0**anchor_exponent
    return DrawnFactors(anchor, np.full(draw.partner_shape, 2.0**partner_exponent), addend=np.zeros)


def subnormal_inputs(draw: Draw) -> DrawnFactors:
    """Draw one product for each output, of a subnormal value and a large one. It is normal."""
    precision = draw.arithmetic.stored
    subnormal = 2.0 ** (precision.min_exponent - 1)
    large = 2.0 ** min(precision.max_exponent, _HIGHEST_EXPONENT)
    if draw.case.variant % 2 == SUBNORMAL_ANCHOR:
        return _single_products(draw, subnormal, large)
    return _single_products(draw, large, subnormal)


def subnormal_outputs(draw: Draw) -> DrawnFactors | None:
    """Draw one product for each output, of two normal values. It is subnormal in the output."""
    exponent = draw.arithmetic.dtypes.c.precision.min_exponent - 1
    if exponent // 2 < draw.arithmetic.multiply.min_exponent:
        return None
    return _single_products(draw, 2.0 ** (exponent // 2), 2.0 ** (exponent - exponent // 2))


def _single_products(draw: Draw, anchor_value: float, partner_value: float) -> DrawnFactors:
    anchor = draw.one_per_lane(draw.signs((draw.factoring.lanes,)) * anchor_value)
    return DrawnFactors(anchor, np.full(draw.partner_shape, partner_value), addend=np.zeros)
