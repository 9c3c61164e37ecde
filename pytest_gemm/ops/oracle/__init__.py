"""The oracle for operations that are sums of products: what a correct kernel may return.

It first works out the *sum*: alpha times the contraction, plus the addends at the start of the
epilogue. On exact data that has one correct value. Each later stage then transforms it.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pytest_gemm.model.dtypes import F32_BITS, Array, DType
from pytest_gemm.numerics.comparison import NO_TOLERANCE, NOWHERE, Expectation
from pytest_gemm.numerics.products import Checksum, count_product, small_integer_product
from pytest_gemm.numerics.rounding import magnitude
from pytest_gemm.ops.oracle.sums import addends_in_use, integer_product, later_stages, parts_of
from pytest_gemm.ops.oracle.tolerance import with_tolerance
from pytest_gemm.ops.problem import Problem

_SMALL_SCALARS = frozenset((0, 1, 2, 3))
_LEAST_FOR_A_CHECKSUM = 2**18  # multiply-adds


def exact_oracle(problem: Problem, dtype: DType) -> Expectation:
    """Return what the result of a problem must be, given the dtype that it came in."""
    stages, dtypes = later_stages(problem), [dtype]
    for stage in reversed(stages):
        dtypes.insert(0, stage.input_dtype(dtypes[0]))
    with np.errstate(over="ignore", invalid="ignore"):
        if problem.arithmetic.is_integer:
            expectation = _integer_sum(problem, dtypes[0])
        elif problem.has_non_finite:
            expectation = _sum_with_non_finite(problem, dtypes[0])
        else:
            expectation = _finite_sum(problem, dtypes[0])
        for stage, stage_dtype in zip(stages, dtypes[1:], strict=True):
            expectation = stage.apply(expectation, problem, stage_dtype)
    return expectation


class _ByChecksum(Expectation):
    """A large product of small integers, which is computed in full only if a checksum differs."""

    def __init__(self, a: Array, b: Array) -> None:
        masks = dict.fromkeys(("non_finite", "maybe_non_finite", "unjudged"), NOWHERE)
        vars(self).update(masks, tolerance=NO_TOLERANCE, is_plain=True)
        self._factors, self._checksum = (a, b), Checksum(a, b)

    @cached_property
    def value(self) -> Array:
        return small_integer_product(*self._factors)

    def wrong(self, result: Array) -> Array:
        is_correct = result.dtype.kind == "f" and self._checksum.fits(result)
        return NOWHERE if is_correct else super().wrong(result)


def _integer_sum(problem: Problem, dtype: DType) -> Expectation:
    """Sums wrap if the accumulator is wide enough. If it is not, the data keeps them inside it."""
    arithmetic = problem.arithmetic
    width = min(dtype.bits, arithmetic.accumulate.bits) if arithmetic.wraps else dtype.bits
    total = parts_of(problem).total
    wrapped = (total if arithmetic.activation else total.astype(dtype.numpy)).astype(np.int64)
    return Expectation(wrapped, modulus_bits=width)


def _finite_sum(problem: Problem, dtype: DType) -> Expectation:
    is_exact = problem.has_small_integers and not problem.arithmetic.normwise
    if is_exact and (expectation := _sum_of_small_integers(problem, dtype)):
        return expectation
    parts = parts_of(problem)
    return _with_overflow(problem, dtype, with_tolerance(problem, dtype, parts), parts.size)


def _sum_of_small_integers(problem: Problem, dtype: DType) -> Expectation | None:
    """Return the expectation quickly, in f32, if no rounding can differ. Most cases come here."""
    case, addends, is_wide = problem.case, addends_in_use(problem), dtype.bits >= F32_BITS
    if case.alpha == 1 and not addends:
        if is_wide and (matrices := _matrices_for_a_checksum(problem)):
            return _ByChecksum(*matrices)
        value = integer_product(problem)
        if is_wide:
            return Expectation(value, is_plain=True)
        largest = max(value.max(initial=0), -value.min(initial=0))
        if problem.arithmetic.rounding == "nearest_even" and largest < dtype.largest / 2:
            return Expectation(value.astype(dtype.numpy).astype(np.float32), is_plain=True)
    if not (is_wide and _SMALL_SCALARS.issuperset((case.alpha, case.beta))):
        return None
    # The data leaves room for these scalars and addends, so the output's own dtype is exact.
    total = integer_product(problem).astype(dtype.numpy, copy=False)
    if case.alpha != 1:
        total *= case.alpha.real
    for addend in addends:
        values = addend.values(case, problem.operands).astype(dtype.numpy, copy=False)
        total += addend.coefficient(case).real * values
    return Expectation(total, is_plain=True)


def _matrices_for_a_checksum(problem: Problem) -> tuple[Array, Array] | None:
    (a, b), operation, shape = problem.factors, problem.operation, problem.case.shape
    is_large = operation.counts.multiply_adds(shape) >= _LEAST_FOR_A_CHECKSUM
    is_plain = a.dtype == b.dtype == np.float32 and problem.unit == 1
    if is_large and is_plain and not later_stages(problem):
        return operation.contraction.as_matrices(shape, a, b)
    return None


def _with_overflow(
    problem: Problem, dtype: DType, expectation: Expectation, size: Array
) -> Expectation:
    """Require a 16-bit output to overflow to infinity. Narrower dtypes may saturate instead."""
    arithmetic, tolerance = problem.arithmetic, expectation.tolerance
    accumulate = arithmetic.accumulate
    largest_sum = 2.0**accumulate.max_exponent * (2 - 2 * accumulate.roundoff)
    alpha = abs(problem.case.alpha)
    unscaled = size / alpha if 0 < alpha < 1 else size  # A·B may be stored before it is scaled.
    may_overflow = unscaled + tolerance > min(dtype.largest, largest_sum)
    if not may_overflow.any():
        return expectation
    is_required = dtype.numpy.itemsize == 2 and arithmetic.rounding == "nearest_even"
    least = magnitude(expectation.value) - tolerance
    must_overflow = (least >= 2 * 2.0**dtype.precision.max_exponent) & is_required
    unjudged = (expectation.unjudged | may_overflow) & ~must_overflow
    return replace(expectation, non_finite=must_overflow, unjudged=unjudged)


def _sum_with_non_finite(problem: Problem, dtype: DType) -> Expectation:
    """Judge the finite part as usual, and trace which outputs each NaN or infinity reaches."""
    case, operation = problem.case, problem.operation
    marked = {role: ~np.isfinite(values) for role, values in problem.operands.items()}
    cleaned = {}
    for role, values in problem.operands.items():
        neutral = np.array(operation.operands[role].neutral).astype(values.dtype)
        cleaned[role] = np.where(marked[role], neutral, values) if marked[role].any() else values
    expectation = _finite_sum(replace(problem, operands=cleaned), dtype)

    a, b = problem.factors
    in_a, in_b = ~np.isfinite(a), ~np.isfinite(b)

    def reached(of_a: Array, of_b: Array) -> Array:
        """Return the outputs in which a marked element meets one of these in the other factor."""
        pairs = (pair for pair in ((in_a, of_b), (of_a, in_b)) if all(map(np.any, pair)))
        return np.asarray(sum(problem.contract(*pair, count_product) for pair in pairs) > 0)

    must = may = NOWHERE
    if case.alpha != 0:
        may = reached(np.ones(a.shape, bool), np.ones(b.shape, bool))
        # A kernel may skip a product whose other factor is zero, unless it promises not to.
        must = may if case.data == "zero-times-nan" else reached(a != 0, b != 0)
        may = may | operation.contraction.may_meet_padding(case.shape, in_a, in_b)
        may = may | problem.arithmetic.normwise
    for addend in addends_in_use(problem):
        must = must | addend.values(case, marked)
    return replace(expectation, non_finite=expectation.non_finite | must, maybe_non_finite=may)
