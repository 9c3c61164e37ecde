"""What a right kernel returns for a problem."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.formats import FORMATS, Array, Format
from pytest_gemm.numerics.activation import activated
from pytest_gemm.numerics.allowance import allowance_for, parts_of
from pytest_gemm.numerics.comparison import NO_SLACK, NOWHERE, Expectation
from pytest_gemm.numerics.oracle import Checksum, count_product, whole_product
from pytest_gemm.numerics.problem import Problem
from pytest_gemm.numerics.requantising import requantised
from pytest_gemm.numerics.rounding import magnitude
from pytest_gemm.ops.quantised.product import OUT_SCALE

_SHORT_SCALARS = frozenset((0, 1, 2, 3))
_LEAST_FOR_A_CHECKSUM = 2**18  # multiply-adds


class _ByChecksum(Expectation):
    """For a large product of small whole numbers, which is worked out only if a result is wrong."""

    def __init__(self, a: Array, b: Array) -> None:
        nothing = dict.fromkeys(("non_finite", "maybe_non_finite", "unjudged"), NOWHERE)
        vars(self).update(nothing, slack=NO_SLACK, is_plain=True)
        self._factors, self._checksum = (a, b), Checksum(a, b)

    @cached_property
    def value(self) -> Array:
        return whole_product(*self._factors)

    def wrong(self, result: Array) -> Array:
        is_right = result.dtype.kind == "f" and self._checksum.fits(result)
        return NOWHERE if is_right else super().wrong(result)


def expect(problem: Problem, output: Format) -> Expectation:
    """What the result must be, given the format that it came in."""
    if output.name not in problem.answers:
        is_integer, non_finite = problem.arithmetic.is_integer, problem.has_non_finite
        work_out = _modular if is_integer else _with_non_finite if non_finite else _finite
        with np.errstate(over="ignore", invalid="ignore"):
            requantises = OUT_SCALE in problem.operands
            real = FORMATS["f32"] if requantises else output
            answer = work_out(problem, real)
            answer = activated(problem, real, answer) if problem.arithmetic.activation else answer
            problem.answers[output.name] = (
                requantised(problem, output, answer) if requantises else answer
            )
    expectation: Expectation = problem.answers[output.name]
    return expectation


def _modular(problem: Problem, output: Format) -> Expectation:
    """Where sums cannot wrap, the data keeps them inside the accumulator, and every bit counts."""
    arithmetic = problem.arithmetic
    width = min(output.bits, arithmetic.accumulate.bits) if arithmetic.wraps else output.bits
    total = parts_of(problem).total
    wrapped = (total if arithmetic.activation else total.astype(output.dtype)).astype(np.int64)
    return Expectation(wrapped, NO_SLACK, NOWHERE, NOWHERE, NOWHERE, modulus_bits=width)


def _finite(problem: Problem, output: Format) -> Expectation:
    case = problem.case
    is_a_bare_product = case.alpha == 1 and not (
        case.beta or problem.added_extras(problem.operands)
    )
    is_exact = problem.is_small_and_whole and not problem.arithmetic.normwise
    if is_a_bare_product and is_exact:  # most cases, with most of the elements
        (a, b), operation = problem.factors, problem.operation
        is_large = operation.work(case.shape) >= _LEAST_FOR_A_CHECKSUM
        is_wide = output.bits >= 24
        is_worth_it = is_large and is_wide and a.dtype == b.dtype == np.float32
        is_worth_it &= problem.unit == 1 and not problem.arithmetic.activation
        if is_worth_it and (matrices := operation.as_matrices(case.shape, a, b)):
            return _ByChecksum(*matrices)
        value = problem.whole_product()
        if is_wide or _rounds_simply(problem, output, value):
            value = value if is_wide else value.astype(output.dtype).astype(np.float32)
            return Expectation(value, NO_SLACK, NOWHERE, NOWHERE, NOWHERE, is_plain=True)
    if is_exact and output.bits >= 24 and _SHORT_SCALARS.issuperset((case.alpha, case.beta)):
        total = _short_total(problem, output)
        return Expectation(total, NO_SLACK, NOWHERE, NOWHERE, NOWHERE, is_plain=True)
    parts = parts_of(problem)
    allowed = allowance_for(problem, output, parts)
    unjudged = np.asarray(allowed.unjudged)
    expectation = Expectation(
        allowed.value, allowed.slack, NOWHERE, NOWHERE, unjudged, allowed.scale
    )
    return _with_overflow(problem, output, expectation, parts.size)


def _short_total(problem: Problem, output: Format) -> Array:
    """Whole data leaves room for the scalars and addends, so the output's own format is exact."""
    case, total = problem.case, problem.whole_product().astype(output.dtype, copy=False)
    if case.alpha != 1:
        total *= case.alpha.real
    if case.beta:
        total += case.beta.real * problem.operands[OUTPUT].astype(output.dtype, copy=False)
    for extra in problem.added_extras(problem.operands):
        total += extra.astype(output.dtype)
    return total


def _rounds_simply(problem: Problem, output: Format, value: Array) -> bool:
    largest = max(value.max(initial=0), -value.min(initial=0))
    return problem.arithmetic.rounding == "nearest_even" and bool(largest < output.largest / 2)


def _with_overflow(
    problem: Problem, output: Format, expectation: Expectation, parts_size: Array
) -> Expectation:
    """A 16-bit output must overflow to infinity. Narrower ones may saturate."""
    arithmetic, slack = problem.arithmetic, expectation.slack
    accumulate = arithmetic.accumulate
    in_sums = 2.0**accumulate.max_exponent * (2 - 2 * accumulate.roundoff)
    alpha = abs(problem.case.alpha)
    unscaled = parts_size / alpha if 0 < alpha < 1 else parts_size  # AB may be stored first
    near = unscaled + slack > min(output.largest, in_sums)
    if not near.any():
        return expectation
    must_overflow = output.dtype.itemsize == 2 and arithmetic.rounding == "nearest_even"
    least = magnitude(expectation.value) - slack
    past = (least >= 2 * 2.0**output.precision.max_exponent) & must_overflow
    return replace(expectation, non_finite=past, unjudged=(expectation.unjudged | near) & ~past)


def _with_non_finite(problem: Problem, output: Format) -> Expectation:
    case, operation = problem.case, problem.operation
    marked = {role: ~np.isfinite(values) for role, values in problem.operands.items()}
    cleaned = {  # a scale becomes 1, since some formats of scales have no 0
        role: np.where(
            marked[role], np.array(role in operation.companions).astype(values.dtype), values
        )
        for role, values in problem.operands.items()
    }
    expectation = _finite(replace(problem, operands=cleaned), output)

    a, b = problem.factors
    in_a, in_b = ~np.isfinite(a), ~np.isfinite(b)

    def reached(a_counts: Array, b_counts: Array) -> Array:
        pairs = (one for one in ((in_a, b_counts), (a_counts, in_b)) if all(map(np.any, one)))
        return np.asarray(sum(problem.contract(*pair, count_product) for pair in pairs) > 0)

    must = may = NOWHERE
    if case.alpha != 0:
        may = reached(np.ones(a.shape, bool), np.ones(b.shape, bool))
        must = may if case.data == "zero-times-nan" else reached(a != 0, b != 0)
        may = may | operation.may_be_touched(case.shape, in_a, in_b)
        may = may | problem.arithmetic.normwise
    if case.beta:
        must = must | marked[OUTPUT]
    for extra in problem.added_extras(marked):
        must = must | extra
    return replace(expectation, non_finite=expectation.non_finite | must, maybe_non_finite=may)
