"""What a right kernel returns for a problem, and the comparison with what one did return."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.formats import Array, Format
from pytest_gemm.numerics.allowance import allowance_for, parts_of
from pytest_gemm.numerics.oracle import Checksum, count_product, whole_product
from pytest_gemm.numerics.problem import Problem
from pytest_gemm.numerics.rounding import magnitude, widened

_NOWHERE, _NO_SLACK = np.zeros((), bool), np.zeros(())
_LEAST_FOR_A_CHECKSUM = 2**18  # multiply-adds


@dataclass(frozen=True)
class Expectation:
    """Each array broadcasts against `value`."""

    value: Array
    slack: Array  # 0 means equality
    non_finite: Array  # must be NaN or infinite
    maybe_non_finite: Array  # may be that, or else must be right
    unjudged: Array
    scale: Array | None = None  # Σ|a||b|, where the slack was derived from it
    modulus_bits: int = 0
    is_plain: bool = False  # every output must equal `value`, and nothing else applies

    def wrong(self, result: Array) -> Array:
        """A mask of the wrong elements. It is written so that NaN fails."""
        if self.is_plain:
            return np.asarray(result != self.value)
        got = widened(result)
        if self.modulus_bits:
            return np.asarray((got - self.value) << (64 - self.modulus_bits) != 0)
        with np.errstate(invalid="ignore", over="ignore"):
            right = self.error(got) <= self.slack if self.slack.any() else got == self.value
        if self.non_finite.any() or self.maybe_non_finite.any():
            lost = ~np.isfinite(got)
            right = np.where(self.non_finite, lost, right | (lost & self.maybe_non_finite))
        return np.asarray(~(right | self.unjudged))

    def error(self, result: Array) -> Array:
        difference = widened(result) - self.value
        if np.iscomplexobj(difference):
            return np.asarray(np.maximum(np.abs(difference.real), np.abs(difference.imag)))
        return np.asarray(np.abs(difference))

    def describe_first(self, result: Array, wrong: Array) -> str:
        """The first wrong element, as in "got 8, expected 9"."""
        index = tuple(map(int, np.argwhere(wrong)[0]))

        def at(values: Array) -> Any:
            return np.broadcast_to(values, result.shape)[index]

        got, slack = widened(result)[index], at(self.slack)
        expected = "NaN or Inf" if at(self.non_finite) else _number(at(self.value), got)
        text = f"got {_number(got, at(self.value))}, expected {expected}"
        if slack and not at(self.non_finite):
            text += f" ± {slack:.2g}"
        if result.size == 1:
            return text
        return f"{text} at {list(index)} ({np.count_nonzero(wrong):,} of {result.size:,} wrong)"

    @cached_property
    def could_fail(self) -> bool:
        """False when no output is judged, or the bound is as large as all the terms together."""
        if self.is_plain or self.value.size == 0:
            return True
        telling = True if self.scale is None else self.slack < self.scale
        return bool(np.any(telling & ~self.unjudged))


class _ByChecksum(Expectation):
    """For a large product of small whole numbers, which is worked out only if a result is wrong."""

    def __init__(self, a: Array, b: Array) -> None:
        nothing = dict.fromkeys(("non_finite", "maybe_non_finite", "unjudged"), _NOWHERE)
        vars(self).update(nothing, slack=_NO_SLACK, is_plain=True)
        self._factors, self._checksum = (a, b), Checksum(a, b)

    @cached_property
    def value(self) -> Array:
        return whole_product(*self._factors)

    def wrong(self, result: Array) -> Array:
        is_right = result.dtype.kind == "f" and self._checksum.fits(result)
        return _NOWHERE if is_right else super().wrong(result)


def _number(value: Any, beside: Any) -> str:
    """With as few digits as still tell it from the number beside it."""
    if isinstance(value, np.integer):
        return str(value)
    digits = next(
        (count for count in (7, 9, 12) if f"{value:.{count}g}" != f"{beside:.{count}g}"), 17
    )
    return f"{value:.{digits}g}"


def expect(problem: Problem, output: Format) -> Expectation:
    """What the result must be, given the format that it came in."""
    if output.name not in problem.answers:
        is_integer, non_finite = problem.arithmetic.is_integer, problem.has_non_finite
        work_out = _modular if is_integer else _with_non_finite if non_finite else _finite
        with np.errstate(over="ignore", invalid="ignore"):
            problem.answers[output.name] = work_out(problem, output)
    expectation: Expectation = problem.answers[output.name]
    return expectation


def _modular(problem: Problem, output: Format) -> Expectation:
    """Where sums cannot wrap, the data keeps them inside the accumulator, and every bit counts."""
    arithmetic = problem.arithmetic
    width = min(output.bits, arithmetic.accumulate.bits) if arithmetic.wraps else output.bits
    wrapped = parts_of(problem).total.astype(output.dtype).astype(np.int64)
    return Expectation(wrapped, _NO_SLACK, _NOWHERE, _NOWHERE, _NOWHERE, modulus_bits=width)


def _finite(problem: Problem, output: Format) -> Expectation:
    case = problem.case
    is_a_bare_product = case.alpha == 1 and not (case.beta or case.given)
    is_exact = problem.is_small_and_whole and not problem.arithmetic.normwise
    if is_a_bare_product and is_exact:  # most cases, with most of the elements
        (a, b), operation = problem.factors, problem.operation
        is_large = operation.work(case.shape) >= _LEAST_FOR_A_CHECKSUM
        is_wide = output.bits >= 24
        is_worth_it = is_large and is_wide and a.dtype == b.dtype == np.float32
        if is_worth_it and (matrices := operation.as_matrices(case.shape, a, b)):
            return _ByChecksum(*matrices)
        value = problem.contract(a, b, whole_product)
        if is_wide or _rounds_simply(problem, output, value):
            value = value if is_wide else value.astype(output.dtype).astype(np.float32)
            return Expectation(value, _NO_SLACK, _NOWHERE, _NOWHERE, _NOWHERE, is_plain=True)
    parts = parts_of(problem)
    allowed = allowance_for(problem, output, parts)
    unjudged = np.asarray(allowed.unjudged)
    expectation = Expectation(
        allowed.value, allowed.slack, _NOWHERE, _NOWHERE, unjudged, allowed.scale
    )
    return _with_overflow(problem, output, expectation, parts.size)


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
    cleaned = {
        role: np.where(marked[role], np.zeros((), values.dtype), values)
        for role, values in problem.operands.items()
    }
    expectation = _finite(replace(problem, operands=cleaned), output)

    a, b = problem.factors
    in_a, in_b = ~np.isfinite(a), ~np.isfinite(b)

    def reached(a_counts: Array, b_counts: Array) -> Array:
        pairs = (one for one in ((in_a, b_counts), (a_counts, in_b)) if all(map(np.any, one)))
        return np.asarray(sum(problem.contract(*pair, count_product) for pair in pairs) > 0)

    must = may = _NOWHERE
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
