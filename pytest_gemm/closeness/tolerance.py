"""How far an output may be from a reference value, while a missing product still shows."""

from typing import NamedTuple

import numpy as np

from pytest_gemm.model.dtypes import Array
from pytest_gemm.numerics import bounds
from pytest_gemm.numerics.products import count_product, plain_product
from pytest_gemm.numerics.rounding import magnitude, widened
from pytest_gemm.ops.oracle.sums import optional_addends
from pytest_gemm.ops.problem import Problem

_SHARE_OF_A_PRODUCT = 1 / 2
_SHARE_OF_THE_SIZE = 1 / 16
_SHARE_FOR_ANY_ORDER = 1 / 256  # of the size; a narrow accumulator's larger errors need a replay
_ACCUMULATION_ROUNDOFFS = 2  # times √K and the size of a partial sum: 5σ or more for random data
_OPERAND_ROUNDOFFS = 4  # times the 2-norm of the products


class Tolerances(NamedTuple):
    """Each array has one element for each output. None includes the output's own rounding."""

    narrow: Array  # an error that is accepted in any order of summation
    ceiling: Array  # a tolerance wider than this would say too little about the result
    size: Array  # of the result, as it would be without any chance cancellation

    def at(self, index: tuple[np.intp, ...]) -> "Tolerances":
        return Tolerances(*(np.asarray(values[index]) for values in self))


def tolerances_of(problem: Problem, sums: Array) -> Tolerances:
    """Derive the tolerances from the exact sums and from the operands, which must be finite."""
    arithmetic = problem.arithmetic
    a, b = (np.abs(widened(factor)) for factor in problem.factors)
    counts = problem.contract(a != 0, b != 0, count_product)
    typical, norm = _geometric_mean(problem, a, b, counts), _two_norm(problem, a, b)
    size = np.maximum(np.maximum(np.abs(sums), typical), _usual_ratio(sums, norm) * norm)

    addends = sum(magnitude(addend) for addend in optional_addends(problem))
    partial_sum = np.abs(sums) + norm + addends
    steps = np.sqrt(counts * (2 if arithmetic.is_complex else 1) + 4)
    random_error = _ACCUMULATION_ROUNDOFFS * arithmetic.accumulate.roundoff * steps * partial_sum
    random_error += bounds.of_underflow(arithmetic, int(counts.max(initial=0)))
    random_error = np.minimum(random_error, _SHARE_FOR_ANY_ORDER * size)
    stored_bits = max(arithmetic.dtypes.a.bits, arithmetic.dtypes.b.bits)
    if arithmetic.declared_multiply and arithmetic.multiply.bits < stored_bits:
        random_error += _OPERAND_ROUNDOFFS * arithmetic.multiply.roundoff * norm
    if arithmetic.normwise:  # its errors follow the largest elements, in every output
        largest_product = a.max(initial=0) * b.max(initial=0)
        length = problem.operation.counts.sum_length(problem.case.shape)
        random_error += arithmetic.normwise_roundoff * np.sqrt(length) * largest_product
        size = np.full_like(size, size.max(initial=0))

    part_of_a_product = _SHARE_OF_A_PRODUCT * typical
    ceiling = np.maximum(part_of_a_product, _SHARE_OF_THE_SIZE * size)
    return Tolerances(np.clip(random_error, part_of_a_product, ceiling), ceiling, size)


def _geometric_mean(problem: Problem, a: Array, b: Array, counts: Array) -> Array:
    """Average the non-zero products of each output, in a way that a few huge ones do not sway."""
    log_a, log_b = (np.log2(np.where(values == 0, 1, values)) for values in (a, b))
    of_a = problem.contract(log_a, b != 0, plain_product)
    of_b = problem.contract(a != 0, log_b, plain_product)
    return np.where(counts > 0, np.exp2((of_a + of_b) / np.maximum(counts, 1)), 0)


def _two_norm(problem: Problem, a: Array, b: Array) -> Array:
    """Return √Σ(a·b)² for each output. The operands are scaled so that no square overflows."""
    a_scale, b_scale = (values.max(initial=0) or 1.0 for values in (a, b))
    squares = problem.contract((a / a_scale) ** 2, (b / b_scale) ** 2, plain_product)
    return np.asarray(np.sqrt(squares) * a_scale * b_scale)


def _usual_ratio(sums: Array, norm: Array) -> float:
    """Return the median of |sum| / norm, at most 1. It is tiny if the data is made to cancel."""
    ratios = np.abs(sums[norm > 0]) / norm[norm > 0]
    return min(float(np.median(ratios)), 1.0) if ratios.size else 0.0
