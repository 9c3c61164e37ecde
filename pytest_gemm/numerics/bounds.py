"""Bounds on how far a correct result may be from the exact one. docs/numerics.md derives them.

u is the unit roundoff, and a *product* is one a·b in the sum along K.
"""

from math import ceil

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.dtypes import INNER_PRECISIONS, Array, DType

SELECTOR_ROUNDOFFS = 8  # for a single product; 3×TF32 needs 2, or 6 if it truncates
SPLITTING_ROUNDOFFS = 32  # for each product of two operands that were split into parts
FLOAT64_ROUNDOFF = 2.0**-53
_SPLIT_PRODUCTS = 3  # high·high, high·low and low·high
_SMALLEST_BLOCK = 4  # A tensor core rounds once more for each block of products.
_LARGEST_LOG = 50  # A larger bound allows any result, and could overflow.
_SCALING_ROUNDINGS = 4  # alpha, beta, and adding C and the bias


def growth(roundings: Array | int, roundoff: float) -> Array:
    """Return (1 + 2u)ⁿ − 1, the relative error after n operations that may each truncate."""
    return np.asarray(np.expm1(np.minimum(roundings * np.log1p(2 * roundoff), _LARGEST_LOG)))


def of_selected(arithmetic: Arithmetic, products: Array) -> Array:
    """Return the bound relative to Σ|a||b|, given the number of non-zero products of each output.

    It holds for operands that the kernel multiplies without rounding them.
    """
    roundoff = arithmetic.accumulate.roundoff
    single = np.asarray(SELECTOR_ROUNDOFFS * roundoff)
    most = int(products.max(initial=0))
    if most <= 1:
        return single
    several = _compounded(
        single, growth(_roundings(arithmetic, most), roundoff), growth(most, FLOAT64_ROUNDOFF)
    )
    return np.where(products > 1, several, single)


def of_real_data(arithmetic: Arithmetic, length: int, alpha: complex) -> float:
    """Return the bound relative to Σ|a||b|, for any operands and any order of summation."""
    roundoff = arithmetic.accumulate.roundoff
    shortened = [
        growth(1, 2.0 ** -arithmetic.multiplied_bits(dtype))
        for dtype in (arithmetic.dtypes.a, arithmetic.dtypes.b)
        if arithmetic.multiplied_bits(dtype) < dtype.bits
    ]
    return _compounded(
        *shortened,
        # Alpha may be rounded, folded into an operand, and that operand rounded again.
        growth(0 if alpha == 1 else 2, arithmetic.multiply.roundoff),
        SPLITTING_ROUNDOFFS * roundoff if _may_split(arithmetic) else 0,
        growth(_roundings(arithmetic, length), roundoff),
        growth(2 if arithmetic.needs_exact_oracle else length + 2, FLOAT64_ROUNDOFF),
    )


def of_output(arithmetic: Arithmetic, output: DType, roundings: Array | int) -> Array:
    """Return the relative error of that many roundings to the output dtype."""
    per_rounding = output.precision.roundoff * (1 if arithmetic.rounding == "nearest_even" else 2)
    return np.asarray(np.expm1(roundings * np.log1p(per_rounding)))


def of_underflow(arithmetic: Arithmetic, length: int) -> float:
    """Return the absolute error if every product and partial sum may be flushed to zero."""
    return 2 * _roundings(arithmetic, length) * 2.0**arithmetic.accumulate.min_exponent


def fewest_operand_bits(arithmetic: Arithmetic) -> int:
    """Return the fewest bits that a kernel may keep of its inputs and still pass the selectors."""
    hidden_bits = 0 if arithmetic.is_integer else SELECTOR_ROUNDOFFS.bit_length() - 1
    return min(arithmetic.multiply.bits, arithmetic.accumulate.bits - hidden_bits)


def _may_split(arithmetic: Arithmetic) -> bool:
    """Return whether inputs are wider than TF32, so that a kernel may split them in two."""
    return arithmetic.multiply.bits > INNER_PRECISIONS["tf32"].bits


def _roundings(arithmetic: Arithmetic, length: int) -> int:
    """Return the most times that the accumulator can round on the way to one output."""
    products = length * _SPLIT_PRODUCTS if _may_split(arithmetic) else length
    roundings = products + ceil(products / _SMALLEST_BLOCK) + _SCALING_ROUNDINGS
    return 2 * roundings if arithmetic.is_complex else roundings


def _compounded(*errors: Array | float) -> float:
    """Return ∏(1 + e) − 1, the relative error of several steps in a row."""
    return float(np.expm1(sum(np.log1p(error) for error in errors)))
