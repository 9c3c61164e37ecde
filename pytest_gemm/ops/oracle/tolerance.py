"""How far from the exact sum a correct kernel's result may be, under each `Rule`."""

from dataclasses import replace
from math import frexp

import numpy as np

from pytest_gemm.model.case import FIRST
from pytest_gemm.model.dtypes import Array, DType
from pytest_gemm.numerics import bounds
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.numerics.products import count_product, plain_product
from pytest_gemm.numerics.rounding import magnitude, round_to
from pytest_gemm.ops.oracle.sums import SumParts
from pytest_gemm.ops.problem import Problem, Rule

_UNDER_HALF = 0.49


def with_tolerance(problem: Problem, dtype: DType, parts: SumParts) -> Expectation:
    """Return the expected sum, with the tolerance of its rule and of any inexact decoding."""
    expectation = _by_rule(problem, dtype, parts)
    if not (errors := list(problem.decoding_errors())):
        return expectation
    a, b = map(magnitude, problem.factors)
    propagated = np.zeros(())
    for role, error in errors:
        pair = (error, b) if role == FIRST else (a, error)
        propagated = propagated + problem.contract(*pair, plain_product)
    roundoff = bounds.of_output(problem.arithmetic, dtype, 2)
    rounding = roundoff * (parts.size + propagated) * (propagated > 0)
    tolerance = expectation.tolerance + abs(problem.case.alpha) * propagated + rounding
    return replace(expectation, tolerance=tolerance)


def non_zero_products(problem: Problem) -> Array:
    """Return, for each output, how many of its products are not zero."""
    a, b = (factor != 0 for factor in problem.factors)
    return problem.contract(a, b, count_product)


def _by_rule(problem: Problem, dtype: DType, parts: SumParts) -> Expectation:
    if problem.rule is Rule.SELECTED:
        return _selected(problem, dtype, parts)
    if problem.rule in (Rule.BOUNDED, Rule.SPARSE):
        length = problem.operation.counts.sum_length(problem.case.shape)
        if problem.rule is Rule.SPARSE:
            length = int(non_zero_products(problem).max(initial=1))
        relative = bounds.of_real_data(problem.arithmetic, length, problem.case.alpha)
        return _bounded(problem, dtype, parts, relative, length)
    if problem.arithmetic.normwise:
        return _nearly_exact(problem, dtype, parts)
    return _exact(problem, dtype, parts)


def _exact(problem: Problem, dtype: DType, parts: SumParts) -> Expectation:
    """Require equality, except where several roundings to the output could change the result."""
    total, precision = parts.total, dtype.precision
    pieces = [total, parts.product, *parts.addends] if parts.addends else [total]
    if all((piece.astype(dtype.numpy) == piece).all() for piece in pieces):
        return Expectation(total)
    roundings = _output_roundings(problem, parts)
    is_inexact = sum(round_to(piece, precision) != piece for piece in pieces) > 0
    is_loose = is_inexact & (roundings > 1)
    value = np.where(is_loose, total, round_to(total, precision, problem.arithmetic.rounding))
    tolerance = bounds.of_output(problem.arithmetic, dtype, roundings) * parts.size
    return Expectation(value, np.where(is_loose, tolerance, 0))


def _nearly_exact(problem: Problem, dtype: DType, parts: SumParts) -> Expectation:
    """Allow a normwise kernel under half of the smallest product, which this data lets it meet."""
    smallest_a, smallest_b = (
        float(factor.min(initial=np.inf, where=factor > 0))
        for factor in map(magnitude, problem.factors)
    )
    smallest_product = min(smallest_a * smallest_b, 1) * min(abs(problem.case.alpha) or 1, 1)
    roundoff = bounds.of_output(problem.arithmetic, dtype, _output_roundings(problem, parts))
    tolerance = _UNDER_HALF * smallest_product
    return Expectation(parts.total, tolerance + roundoff * (parts.size + tolerance))


def _selected(problem: Problem, dtype: DType, parts: SumParts) -> Expectation:
    products = non_zero_products(problem)
    if problem.case.bits:  # A measurement asks whether exactly that many bits come back.
        return Expectation(parts.total, unjudged=products > 1)
    relative = bounds.of_selected(problem.arithmetic, products)
    return _bounded(problem, dtype, parts, relative, int(products.max(initial=1)))


def _bounded(
    problem: Problem, dtype: DType, parts: SumParts, relative: Array | float, length: int
) -> Expectation:
    """Allow an error of `relative` times Σ|a||b|, and what underflow and the output dtype add."""
    arithmetic, case = problem.arithmetic, problem.case
    a, b = (  # f32 is scanned twice as fast if it is not widened.
        np.abs(factor) if factor.dtype == np.float32 else magnitude(factor)
        for factor in problem.factors
    )
    alpha = abs(case.alpha.real) + abs(case.alpha.imag)
    if arithmetic.normwise:
        unscaled = np.asarray(length * float(a.max(initial=0)) * float(b.max(initial=0)))
        relative = relative + arithmetic.normwise_roundoff
    elif length == 1 and case.alpha == 1 and not arithmetic.is_complex:
        unscaled = magnitude(parts.product)
    else:
        unscaled = problem.contract(a, b, plain_product)
    scale = sum(map(magnitude, parts.addends), unscaled if alpha == 1 else alpha * unscaled)

    underflow = max(alpha, 1) * bounds.of_underflow(arithmetic, length)
    tolerance = relative * scale + (alpha * _flushed_inputs(problem, a, b) + underflow)
    if dtype.bits < arithmetic.accumulate.bits:
        roundoff = bounds.of_output(arithmetic, dtype, _output_roundings(problem, parts))
        tolerance = tolerance + roundoff * (parts.size + tolerance)
    tolerance = tolerance + _flushed_outputs(problem, dtype, parts, tolerance)
    may_overflow = np.maximum(scale, unscaled) + tolerance > 2.0**arithmetic.accumulate.max_exponent
    return Expectation(parts.total, tolerance, unjudged=np.asarray(may_overflow), scale=scale)


def _flushed_inputs(problem: Problem, a: Array, b: Array) -> Array | float:
    """Return what flushing subnormal inputs may lose. Only a user's own data has any."""
    normal = 2.0**problem.arithmetic.multiply.min_exponent
    tiny_a, tiny_b = ((values < normal) & (values > 0) for values in (a, b))
    if not (tiny_a.any() or tiny_b.any()):
        return 0.0
    of_a = problem.contract(tiny_a * normal, b, plain_product)
    return np.asarray(of_a + problem.contract(a, tiny_b * normal, plain_product))


def _flushed_outputs(problem: Problem, dtype: DType, parts: SumParts, tolerance: Array) -> Array:
    """Return what may be lost if values that are stored in the output dtype are flushed."""
    case, normal = problem.case, 2.0**dtype.precision.min_exponent
    if parts.addends or case.alpha != 1 or dtype.is_complex:
        # A·B and C may each be flushed before and after their scalars, and so may the sums.
        return np.asarray((2 * abs(case.alpha) + 2 * abs(case.beta) + 5) * normal)
    return np.where(np.abs(parts.product) - tolerance < normal, normal, 0)


def _output_roundings(problem: Problem, parts: SumParts) -> Array:
    """Count the roundings to the output dtype: of A·B, and of each step that can change bits."""
    alpha = problem.case.alpha
    only_shifts = not alpha.imag and abs(alpha) >= 1 and abs(frexp(alpha.real)[0]) == 0.5
    of_product = np.asarray(1 if only_shifts else 2)
    return sum((addend != 0 for addend in parts.addends), of_product)
