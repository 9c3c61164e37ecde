"""The value that each output should have, and how far from it a right kernel may land."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import frexp

import numpy as np

from pytest_gemm.model.case import FIRST, OUTPUT
from pytest_gemm.model.formats import Array, Format
from pytest_gemm.numerics import bounds
from pytest_gemm.numerics.data.draw import Rule
from pytest_gemm.numerics.oracle import (
    checked_product,
    count_product,
    exact_product,
    plain_product,
)
from pytest_gemm.numerics.problem import Problem
from pytest_gemm.numerics.rounding import magnitude, round_to, widened
from pytest_gemm.ops.operation import MatrixProduct

_UNDER_HALF = 0.49


@dataclass(frozen=True)
class Parts:
    """What a result is the sum of."""

    product: Array  # alpha·AB
    addends: list[Array]  # beta·C and the extras that add, where they are used

    @cached_property
    def total(self) -> Array:
        return sum(self.addends, self.product)

    @cached_property
    def size(self) -> Array:
        return sum(map(magnitude, self.addends), magnitude(self.product))


@dataclass(frozen=True)
class Allowance:
    """Each array broadcasts against `value`."""

    value: Array
    slack: Array  # 0 means equality
    unjudged: Array | bool = False
    scale: Array | None = None  # Σ|a||b|, where the slack was derived from it


def parts_of(problem: Problem) -> Parts:
    case, operands = problem.case, problem.operands
    if problem.is_small_and_whole:
        product = widened(problem.whole_product())
    else:
        product = widened(problem.contract(*problem.factors, _oracle_for(problem)))
    addends = [case.beta * widened(operands[OUTPUT])] if case.beta else []
    addends += map(widened, problem.added_extras(operands))
    return Parts(product if case.alpha == 1 else case.alpha * product, addends)


def allowance_for(problem: Problem, output: Format, parts: Parts) -> Allowance:
    allowed = _by_rule(problem, output, parts)
    if not (doubts := problem.doubts()):
        return allowed
    a, b = map(magnitude, problem.factors)
    more = np.zeros(())
    for role, doubt in doubts.items():
        pair = (doubt, b) if role == FIRST else (a, doubt)
        more = more + problem.contract(*pair, plain_product)
    rounded = bounds.of_output(problem.arithmetic, output, 2) * (parts.size + more) * (more > 0)
    return replace(allowed, slack=allowed.slack + abs(problem.case.alpha) * more + rounded)


def _by_rule(problem: Problem, output: Format, parts: Parts) -> Allowance:
    if problem.rule is Rule.SELECTED:
        return _selected(problem, output, parts)
    if problem.rule in (Rule.BOUNDED, Rule.SPARSE):
        length = problem.operation.length(problem.case.shape)
        if problem.rule is Rule.SPARSE:
            length = int(non_zero_terms(problem).max(initial=1))
        relative = bounds.of_real_data(problem.arithmetic, length, problem.case.alpha)
        return _bounded(problem, output, parts, relative, length)
    if problem.arithmetic.normwise:
        return _nearly_exact(problem, output, parts)
    return _exact(problem, output, parts)


def _oracle_for(problem: Problem) -> MatrixProduct:
    arithmetic = problem.arithmetic
    if arithmetic.is_integer or problem.rule is Rule.EXACT:
        return exact_product
    if problem.rule is not Rule.SELECTED and arithmetic.needs_exact_oracle:
        return exact_product
    return checked_product


def _exact(problem: Problem, output: Format, parts: Parts) -> Allowance:
    """Equality, except where several roundings to the output could each change the result."""
    total, precision = parts.total, output.precision
    pieces = [total, parts.product, *parts.addends] if parts.addends else [total]
    if all((piece.astype(output.dtype) == piece).all() for piece in pieces):
        return Allowance(total, np.zeros(()))
    roundings = _output_roundings(problem, parts)
    inexact = sum(round_to(piece, precision) != piece for piece in pieces) > 0
    loose = inexact & (roundings > 1)
    value = np.where(loose, total, round_to(total, precision, problem.arithmetic.rounding))
    slack = bounds.of_output(problem.arithmetic, output, roundings) * parts.size
    return Allowance(value, np.where(loose, slack, 0))


def _nearly_exact(problem: Problem, output: Format, parts: Parts) -> Allowance:
    """The data is so small that a normwise kernel's error is under half of the smallest term."""
    a, b = map(magnitude, problem.factors)
    smallest_a, smallest_b = (float(one.min(initial=np.inf, where=one > 0)) for one in (a, b))
    smallest_term = min(smallest_a * smallest_b, 1) * min(abs(problem.case.alpha) or 1, 1)
    of_output = bounds.of_output(problem.arithmetic, output, _output_roundings(problem, parts))
    slack = _UNDER_HALF * smallest_term
    return Allowance(parts.total, slack + of_output * (parts.size + slack))


def non_zero_terms(problem: Problem) -> Array:
    a, b = (factor != 0 for factor in problem.factors)
    return problem.contract(a, b, count_product)


def _selected(problem: Problem, output: Format, parts: Parts) -> Allowance:
    terms = non_zero_terms(problem)
    if problem.case.bits:  # a measurement asks whether just that many bits come back
        return Allowance(parts.total, np.zeros(()), unjudged=terms > 1)
    relative = bounds.of_selected(problem.arithmetic, terms)
    return _bounded(problem, output, parts, relative, int(terms.max(initial=1)))


def _bounded(
    problem: Problem, output: Format, parts: Parts, relative: Array | float, length: int
) -> Allowance:
    arithmetic, case = problem.arithmetic, problem.case
    # float32 is scanned twice as fast as it stands.
    a, b = (np.abs(one) if one.dtype == np.float32 else magnitude(one) for one in problem.factors)
    alpha = abs(case.alpha.real) + abs(case.alpha.imag)
    if arithmetic.normwise:
        unscaled = np.asarray(length * float(a.max(initial=0)) * float(b.max(initial=0)))
        relative = relative + arithmetic.normwise_roundoff
    elif length == 1 and case.alpha == 1 and not arithmetic.is_complex:
        unscaled = magnitude(parts.product)  # of its one term
    else:
        unscaled = problem.contract(a, b, plain_product)
    scale = sum(map(magnitude, parts.addends), unscaled if alpha == 1 else alpha * unscaled)
    of_underflow = max(alpha, 1) * bounds.of_underflow(arithmetic, length)
    slack = relative * scale + (alpha * _of_subnormal_operands(problem, a, b) + of_underflow)
    if output.bits < arithmetic.accumulate.bits:
        of_output = bounds.of_output(arithmetic, output, _output_roundings(problem, parts))
        slack = slack + of_output * (parts.size + slack)
    slack = slack + _of_output_underflow(problem, output, parts, slack)
    sums_overflow = np.maximum(scale, unscaled) + slack > 2.0**arithmetic.accumulate.max_exponent
    return Allowance(parts.total, slack, sums_overflow, scale)


def _of_subnormal_operands(problem: Problem, a: Array, b: Array) -> Array | float:
    """The terms that flushing may lose. The suite's own data has none; a user's may."""
    normal = 2.0**problem.arithmetic.multiply.min_exponent
    tiny_a, tiny_b = ((values < normal) & (values > 0) for values in (a, b))
    if not (tiny_a.any() or tiny_b.any()):
        return 0.0
    of_a = problem.contract(tiny_a * normal, b, plain_product)
    return np.asarray(of_a + problem.contract(a, tiny_b * normal, plain_product))


def _of_output_underflow(problem: Problem, output: Format, parts: Parts, slack: Array) -> Array:
    """Whatever is stored in the output format may be flushed, if it can be that small."""
    case, normal = problem.case, 2.0**output.precision.min_exponent
    if parts.addends or case.alpha != 1 or output.is_complex:
        # AB and C, each before and after its scalar, and the sums.
        return np.asarray((2 * abs(case.alpha) + 2 * abs(case.beta) + 5) * normal)
    return np.where(np.abs(parts.product) - slack < normal, normal, 0)


def _output_roundings(problem: Problem, parts: Parts) -> Array:
    """AB may be rounded to the output, and again at each step that can change its bits."""
    alpha = problem.case.alpha
    only_shifts = not alpha.imag and abs(alpha) >= 1 and abs(frexp(alpha.real)[0]) == 0.5
    of_product = np.asarray(1 if only_shifts else 2)
    return sum((addend != 0 for addend in parts.addends), of_product)
