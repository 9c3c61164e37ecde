"""How far a right result may be from the exact one. docs/numerics.md derives each term."""

from math import ceil

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.formats import INNER_PRECISIONS, Array, Format

SELECTOR_ROUNDOFFS = 8  # for one term; three-term TF32 needs 2, or 6 if it truncates
SPLITTING_ROUNDOFFS = 32  # for each product of two operands that were split into parts
FLOAT64_ROUNDOFF = 2.0**-53
_SPLIT_PRODUCTS = 3  # high·high, high·low and low·high
_SMALLEST_BLOCK = 4  # a block adder rounds once more for each block
_SCALING_ROUNDINGS = 4  # alpha, beta, and adding C and the bias


def growth(roundings: Array | int, roundoff: float) -> Array:
    """(1 + 2u)ⁿ − 1: the relative error after n operations that may each truncate."""
    return np.asarray(np.expm1(np.minimum(roundings * np.log1p(2 * roundoff), 50)))


def of_selected(arithmetic: Arithmetic, terms: Array) -> Array:
    """Relative to Σ|a||b|, for exact operands and outputs with `terms` non-zero terms."""
    roundoff = arithmetic.accumulate.roundoff
    of_one = np.asarray(SELECTOR_ROUNDOFFS * roundoff)
    most = int(terms.max(initial=0))
    if most <= 1:
        return of_one
    of_several = _compounded(
        of_one, growth(_roundings(arithmetic, most), roundoff), growth(most, FLOAT64_ROUNDOFF)
    )
    return np.where(terms > 1, of_several, of_one)


def of_real_data(arithmetic: Arithmetic, terms: int, alpha: complex) -> float:
    """Relative to Σ|a||b|, for any operands and any order of summation."""
    roundoff = arithmetic.accumulate.roundoff
    shortened = [
        growth(1, 2.0 ** -arithmetic.multiplied_bits(stored))
        for stored in (arithmetic.formats.a, arithmetic.formats.b)
        if arithmetic.multiplied_bits(stored) < stored.bits
    ]
    return _compounded(
        *shortened,
        # Alpha may be rounded, folded into an operand, and that operand rounded again.
        growth(0 if alpha == 1 else 2, arithmetic.multiply.roundoff),
        SPLITTING_ROUNDOFFS * roundoff if _may_split(arithmetic) else 0,
        growth(_roundings(arithmetic, terms), roundoff),
        growth(2 if arithmetic.needs_exact_oracle else terms + 2, FLOAT64_ROUNDOFF),
    )


def of_output(arithmetic: Arithmetic, output: Format, roundings: Array | int) -> Array:
    """Relative to what is rounded, for that many roundings to the output format."""
    each = output.precision.roundoff * (1 if arithmetic.rounding == "nearest_even" else 2)
    return np.asarray(np.expm1(roundings * np.log1p(each)))


def of_underflow(arithmetic: Arithmetic, terms: int) -> float:
    """Any product or partial sum may be flushed to zero."""
    return 2 * _roundings(arithmetic, terms) * 2.0**arithmetic.accumulate.min_exponent


def fewest_operand_bits(arithmetic: Arithmetic) -> int:
    """The narrowest operands that the selector lets pass."""
    unseen = 0 if arithmetic.is_integer else SELECTOR_ROUNDOFFS.bit_length() - 1
    return min(arithmetic.multiply.bits, arithmetic.accumulate.bits - unseen)


def _may_split(arithmetic: Arithmetic) -> bool:
    """Operands no wider than TF32 fit a tensor core whole."""
    return arithmetic.multiply.bits > INNER_PRECISIONS["tf32"].bits


def _roundings(arithmetic: Arithmetic, terms: int) -> int:
    """The most times that the accumulator can round on the way to one output."""
    products = terms * _SPLIT_PRODUCTS if _may_split(arithmetic) else terms
    roundings = products + ceil(products / _SMALLEST_BLOCK) + _SCALING_ROUNDINGS
    return 2 * roundings if arithmetic.is_complex else roundings


def _compounded(*errors: Array | float) -> float:
    """∏(1 + e) − 1."""
    return float(np.expm1(sum(np.log1p(error) for error in errors)))
