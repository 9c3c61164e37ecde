"""What is expected of an output that is divided by a scale, shifted, rounded and clamped."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pytest_gemm.model.formats import FORMATS, Array, Format
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.numerics.problem import Problem
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.quantised.product import OUT_SCALE, OUT_ZERO

_OF_THE_DIVISION = 4 * FORMATS["f32"].precision.roundoff


@dataclass(frozen=True, kw_only=True)
class _Requantised(Expectation):
    before: Expectation
    apply: Callable[[Array], Array]

    @property
    def sums(self) -> Array:
        return self.before.sums

    def finished(self, sums: Array) -> Array:
        return self.apply(self.before.finished(sums))


def requantised(problem: Problem, output: Format, real: Expectation) -> Expectation:
    """A tie may go either way, so a whole result lies within a half of the clamped value."""
    scale = widened(problem.operands[OUT_SCALE])
    zero = widened(problem.operands.get(OUT_ZERO, np.zeros(1)))

    def apply(values: Array) -> Array:
        return np.asarray(widened(values) / scale + zero).clip(output.least, output.largest)

    value, unjudged = apply(real.value), real.unjudged
    slack = real.slack / scale + _OF_THE_DIVISION * np.abs(value)
    if output.is_integer:
        slack = slack + 0.5
    else:  # which may overflow, and need not saturate
        precision = output.precision
        slack = slack + precision.roundoff * (np.abs(value) + slack) + 2.0**precision.min_exponent
        unjudged = unjudged | (np.abs(value) + slack >= output.largest)
    return _Requantised(
        value,
        slack,
        real.non_finite,
        real.maybe_non_finite,
        unjudged,
        before=real,
        apply=lambda values: np.rint(apply(values)) if output.is_integer else apply(values),
    )
