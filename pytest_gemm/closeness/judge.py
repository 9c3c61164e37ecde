"""Judges a result on a user's own real data as close, wrong or undecided.

The proven bound grows with K² on such data, so that it soon admits a result of all zeros. The suite
avoids that by choosing its data; an assertion cannot. Here the proven bound only rejects. To be
accepted, an output must also be within a narrow tolerance of the exact sum, or of the sum that a
usual order of summation gives. docs/numerics.md states the rule and its assumptions.
"""

from dataclasses import replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from pytest_gemm.closeness.products import selected_factors
from pytest_gemm.closeness.replay import Replay, Replayer
from pytest_gemm.closeness.tolerance import Tolerances, tolerances_of
from pytest_gemm.model.dtypes import Array, DType
from pytest_gemm.numerics import bounds
from pytest_gemm.numerics.comparison import NOWHERE, Expectation
from pytest_gemm.numerics.rounding import magnitude, widened
from pytest_gemm.ops.epilogue.activation import Activate
from pytest_gemm.ops.oracle.sums import optional_addends
from pytest_gemm.ops.problem import Problem

_MOST_REPLAYED = 16  # outputs


class Verdict(Enum):
    CLOSE = "close"
    WRONG = "wrong"
    UNDECIDED = "undecided"


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str = ""


def judge(result: Array, problem: Problem, output: DType) -> Judgement:
    """Judge a floating-point result. The problem has no alpha, beta or quantised operands."""
    with np.errstate(all="ignore"):
        return _Comparison(result, problem, output).judgement()


class _Comparison:
    def __init__(self, result: Array, problem: Problem, output: DType) -> None:
        self._result, self._problem, self._output = widened(result), problem, output
        self._proven_sums = problem.with_activation(None).expect(output)
        self._sums = widened(self._proven_sums.value)

    def judgement(self) -> Judgement:
        result, proven = self._result, self._after_activation(self._proven_sums)
        if (wrong := proven.wrong(result)).any():
            return Judgement(Verdict.WRONG, proven.describe_first(result, wrong))
        finite = _with_finite_operands(self._problem)
        tolerances = tolerances_of(finite, self._sums)
        proven_tolerance = self._proven_sums.tolerance
        tolerances = tolerances._replace(narrow=np.minimum(tolerances.narrow, proven_tolerance))
        narrow = self._within(self._sums, tolerances.narrow)
        saturates = self._overflows(narrow) & ~self._proven_sums.non_finite
        if self._admits_anything(tolerances, saturates):
            reason = "the sums are too small, or too large, for their dtypes: any result would pass"
            return Judgement(Verdict.UNDECIDED, reason)
        outside = narrow.wrong(result) & ~self._correctly_non_finite(narrow)
        if not outside.any():
            return Judgement(Verdict.CLOSE)
        return self._after_replay(finite, tolerances, narrow, outside)

    def _after_replay(
        self, finite: Problem, tolerances: Tolerances, narrow: Expectation, outside: Array
    ) -> Judgement:
        """Ask whether a usual order of summation explains the outputs that are `outside`."""
        indices = _representatives(self._result - narrow.value, narrow.tolerance, outside)
        addend = sum(optional_addends(finite), np.zeros(()))
        addends = np.broadcast_to(addend, self._sums.shape)
        replayer = Replayer(finite.arithmetic)
        for flat_index, (row, column) in zip(
            indices, selected_factors(finite, indices), strict=True
        ):
            index = np.unravel_index(flat_index, self._sums.shape)
            replay = Replay(finite.arithmetic, row, column, addends[index].item())
            exact, local = self._sums[index].item(), tolerances.at(index)
            widest = self._within(np.array([exact]), replay.error_bound() + local.narrow)
            is_beyond_rounding = bool(widest.wrong(self._result[index][None]).any())
            if not is_beyond_rounding and any(
                self._accepts(index, exact + error, tolerance)
                for error, tolerance in replayer.predictions(replay, local)
            ):
                continue
            return self._rejection(index, narrow, outside, widest if is_beyond_rounding else None)
        return Judgement(Verdict.CLOSE)

    def _rejection(
        self,
        index: tuple[np.intp, ...],
        narrow: Expectation,
        outside: Array,
        exceeded: Expectation | None,
    ) -> Judgement:
        """Return the verdict on an output that no usual order of summation explains.

        `exceeded` is the bound for those orders, if the output at `index` is beyond it.
        """
        found = (
            f"{narrow.describe_element(self._result, index)} at {list(map(int, index))}"
            f" ({np.count_nonzero(outside):,} of {outside.size:,} are outside the tolerance)"
        )
        may_have_overflowed = not np.isfinite(self._result[index])
        if exceeded and not (self._problem.arithmetic.normwise or may_have_overflowed):
            limit = f"no usual order of summation errs by more than {exceeded.tolerance.max():.2g}"
            return Judgement(Verdict.WRONG, f"{found}; {limit}")
        return Judgement(
            Verdict.UNDECIDED,
            f"{found}. Rounding could cause such an error, but so could a bug. To decide, use"
            " small integers or a shorter sum, or run the kernel through pytest_gemm.check",
        )

    def _accepts(self, index: tuple[np.intp, ...], center: complex, tolerance: float) -> bool:
        expectation = self._within(np.array([center]), np.asarray(tolerance))
        return not expectation.wrong(self._result[index][None]).any()

    def _within(self, sums: Array, tolerance: Array) -> Expectation:
        """Return what is expected of sums with this tolerance, once they have been stored."""
        stored = self._stored_tolerance(sums, tolerance)
        return self._after_activation(Expectation(sums, stored, NOWHERE, NOWHERE, NOWHERE))

    def _stored_tolerance(self, sums: Array, tolerance: Array) -> Array:
        """Add the rounding to the output dtype, which may flush a subnormal result to zero."""
        rounding = bounds.of_output(self._problem.arithmetic, self._output, 1)
        smallest_normal = 2.0**self._output.precision.min_exponent
        parts = (sums.real, sums.imag) if np.iscomplexobj(sums) else (sums,)
        may_flush = np.abs(parts).min(axis=0) - tolerance < smallest_normal
        flushed = np.where(may_flush, smallest_normal, 0)
        largest = np.abs(parts).max(axis=0) + tolerance
        binade = np.where(largest > 0, np.ldexp(0.5, np.frexp(largest)[1]), 0)
        return np.asarray(tolerance + rounding * binade + flushed)

    def _after_activation(self, sums: Expectation) -> Expectation:
        name = self._problem.arithmetic.activation
        return Activate(name).apply(sums, self._problem, self._output) if name else sums

    def _overflows(self, narrow: Expectation) -> Array:
        return np.asarray(magnitude(narrow.value) + narrow.tolerance > self._output.largest)

    def _correctly_non_finite(self, narrow: Expectation) -> Array:
        """Mark the outputs that a NaN or Inf operand reaches, and those that overflow correctly."""
        is_non_finite, proven = ~np.isfinite(self._result), self._proven_sums
        reached = proven.non_finite | proven.maybe_non_finite
        if not self._problem.arithmetic.activation:  # which may turn NaN into any number
            reached = reached & is_non_finite
        is_saturated = self._result == np.sign(narrow.value) * self._output.largest
        return np.asarray(reached | (self._overflows(narrow) & (is_non_finite | is_saturated)))

    def _admits_anything(self, tolerances: Tolerances, saturates: Array) -> bool:
        """Return whether there are products, but no output could show that they were left out."""
        stored = self._stored_tolerance(self._sums, tolerances.narrow)
        is_informative = (stored < tolerances.size) & ~saturates
        return bool(tolerances.size.any() and not is_informative.any())


def _with_finite_operands(problem: Problem) -> Problem:
    if not problem.has_non_finite:
        return problem
    operands = {
        role: np.where(np.isfinite(values), values, np.zeros((), values.dtype))
        for role, values in problem.operands.items()
    }
    return replace(problem, operands=operands, has_non_finite=False)


def _representatives(errors: Array, tolerance: Array, outside: Array) -> Array:
    """Return flat indices of outputs that span the signed errors, with the largest error first.

    Both extremes are among them, so a few outputs that stand out from the others are not missed.
    """
    indices = np.flatnonzero(outside)
    ratios = np.nan_to_num((errors / tolerance).flat[indices], nan=np.inf)
    parts = (ratios.real, ratios.imag) if np.iscomplexobj(ratios) else (ratios,)
    ranks = np.linspace(0, len(indices) - 1, _MOST_REPLAYED // len(parts)).round().astype(int)
    chosen = np.unique([np.argsort(part)[ranks] for part in parts])
    return np.asarray(indices[chosen[np.argsort(-np.abs(ratios[chosen]))]])
