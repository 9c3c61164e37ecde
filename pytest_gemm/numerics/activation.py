"""What is expected after an activation, given what is expected of the sums."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pytest_gemm.model.activations import Activation, activation_named
from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.formats import Array, Format
from pytest_gemm.numerics import bounds
from pytest_gemm.numerics.comparison import NOWHERE, Expectation
from pytest_gemm.numerics.data import ACTIVATION, FAMILIES
from pytest_gemm.numerics.problem import Problem
from pytest_gemm.numerics.rounding import widened

_IN_OUTPUT = 3  # roundoffs, for a kernel that does each step in the output's format
_IN_ACCUMULATOR = 32  # for a library's exp, erf or tanh, and what they amplify
_FEWEST_TELLING = 8  # outputs at which two lookalikes differ


@dataclass(frozen=True, kw_only=True)
class _Activated(Expectation):
    before: Expectation
    apply: Callable[[Array], Array]
    needs_a_sum: bool  # it could fail only if some output differs from that of a zero sum
    # The values of a lookalike, and the slack of a kernel that rounds only its sum and its result.
    rival: tuple[Array, Array] | None = field(default=None, repr=False)

    @property
    def sums(self) -> Array:
        return self.before.value

    def finished(self, sums: Array) -> Array:
        return self.apply(widened(sums))

    def wrong(self, result: Array) -> Array:
        wrong = super().wrong(result)
        if self.rival is None or wrong.any():
            return wrong
        values, tight = self.rival
        apart = (np.abs(values - self.value) > 2 * tight) & ~self.unjudged
        is_the_rival = (np.abs(widened(result) - values) <= tight)[apart].all()
        return np.asarray(apart) if is_the_rival and apart.sum() >= _FEWEST_TELLING else wrong

    @cached_property
    def could_fail(self) -> bool:
        if self.value.size == 0 or not self.needs_a_sum:
            return self.before.could_fail
        shows = np.abs(self.value - self.apply(np.zeros(1))) > self.slack
        return self.before.could_fail and bool((shows & ~self.unjudged).any())


def activated(problem: Problem, output: Format, sums: Expectation) -> Expectation:
    """What it makes of NaN and infinity is its own affair: fmaxf(NaN, 0) is 0."""
    arithmetic, case = problem.arithmetic, problem.case
    assert arithmetic.activation
    curve = activation_named(arithmetic.activation)
    unjudged = sums.unjudged | sums.non_finite | sums.maybe_non_finite
    scale, rival = sums.scale, None
    if not arithmetic.is_curved:
        value = curve.apply(sums.value)
        slack = (
            np.where(sums.value > -sums.slack, sums.slack, 0) if sums.slack.any() else sums.slack
        )
    elif few := _few_sums(problem, sums):
        table, places = few
        # The slack is many times what this rounding loses.
        held_in = np.float32 if max(output.bits, arithmetic.accumulate.bits) <= 24 else np.float64
        tables = _through(curve, arithmetic, output, table, sums.slack)
        value, slack = (one.astype(held_in).take(places) for one in tables)
    else:
        value, slack = _through(curve, arithmetic, output, widened(sums.value), sums.slack)
        scale = np.maximum(scale, 1) if scale is not None and curve.slope is None else scale
    if arithmetic.is_curved and curve.slope is None and not curve.is_bounded:
        unjudged = unjudged | ~(np.abs(value) + slack < output.largest)
    if case.data == ACTIVATION and curve.lookalike and not arithmetic.normwise:
        x = widened(sums.value)
        tight = 2 * output.precision.roundoff * np.abs(value) + _of_functions(arithmetic, output, x)
        rival = activation_named(curve.lookalike).apply(x), tight
    return _Activated(
        value,
        slack,
        NOWHERE,
        NOWHERE,
        unjudged,
        scale,
        sums.modulus_bits,
        sums.is_plain and not arithmetic.is_curved,
        before=sums,
        apply=curve.apply,
        needs_a_sum=not (FAMILIES[case.data].is_whole or problem.operation.is_empty(case.shape)),
        rival=rival,
    )


def _few_sums(problem: Problem, sums: Expectation) -> tuple[Array, Array] | None:
    """Each whole number of units between the sums' ends, and each sum's place among those."""
    if sums.slack.ndim or not sums.value.size or not FAMILIES[problem.case.data].is_whole:
        return None
    unit = problem.unit / 4  # the scalars have two bits after the point
    lowest, highest = sums.value.min() / unit, sums.value.max() / unit
    if not highest - lowest < sums.value.size / 4:
        return None
    counts = sums.value / unit
    places = counts.astype(np.intp)
    if not (sums.is_plain or np.array_equal(places, counts)):
        return None
    places -= int(lowest)
    return np.arange(int(lowest), int(highest) + 1) * unit, places


def _through(
    curve: Activation, arithmetic: Arithmetic, output: Format, sums: Array, slack: Array
) -> tuple[Array, Array]:
    """The values, and their slack. The sum may be rounded to the output before the curve."""
    value, each = curve.apply(sums), bounds.of_output(arithmetic, output, 1)
    doubt = slack + (each + 4 * arithmetic.accumulate.roundoff) * np.abs(sums)
    if curve.slope:
        moved, gated = curve.slope * doubt, np.abs(sums)
    else:
        moved = np.maximum(*(np.abs(curve.apply(sums + step) - value) for step in (doubt, -doubt)))
        # A user's function may dip between the two ends, and may be a gate on the sum.
        moved = moved if curve.is_bounded else 2 * moved
        gated = np.ones(()) if curve.is_bounded else np.maximum(np.abs(sums), 1)
    own = _IN_OUTPUT * each * (np.abs(value) + gated) + curve.leeway
    return value, moved + own + _of_functions(arithmetic, output, np.maximum(gated, np.abs(value)))


def _of_functions(arithmetic: Arithmetic, output: Format, size: Array) -> Array:
    """Near its tails a gate is 1 plus a function that is nearly -1, so errors follow the sum."""
    flushed = 2.0**output.precision.min_exponent
    return np.asarray(_IN_ACCUMULATOR * arithmetic.accumulate.roundoff * np.abs(size) + flushed)
