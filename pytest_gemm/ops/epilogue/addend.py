"""The stages that add an array: beta·C, a bias and a residual."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.dtypes import Array, DType
from pytest_gemm.model.shapes import Shape
from pytest_gemm.numerics import bounds
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.numerics.rounding import magnitude, widened
from pytest_gemm.ops.epilogue.stage import Stage
from pytest_gemm.ops.interface import Convention
from pytest_gemm.ops.operands import Operand
from pytest_gemm.ops.problem import Problem


@dataclass(frozen=True)
class Addend(Stage):
    """Adds an operand to each output.

    The addends at the start of an epilogue belong to the same sum as the products along K. The
    oracle judges that sum exactly, and calls `apply` only for an addend that follows another stage.
    """

    operand: Operand
    # Reshapes the operand so that it broadcasts against the output.
    broadcast: Callable[[Shape, Array], Array] = lambda shape, values: values
    alternative: Convention | None = None

    @property
    def operands(self) -> Sequence[Operand]:
        return () if self.operand.role == OUTPUT else (self.operand,)

    def is_used_by(self, case: Case) -> bool:
        return self.coefficient(case) != 0

    def coefficient(self, case: Case) -> complex:
        """Return what the operand is multiplied by, which is 0 if the case does not use it."""
        return case.beta if self.operand.role == OUTPUT else int(self.operand.role in case.given)

    def values(self, case: Case, arrays: Mapping[str, Array]) -> Array:
        """Return the operand, in a shape that broadcasts against the output."""
        return self.broadcast(case.shape, arrays[self.operand.role])

    def apply(self, before: Expectation, problem: Problem, dtype: DType) -> Expectation:
        addend = widened(self.values(problem.case, problem.operands))
        if problem.arithmetic.is_integer:
            return before.mapped(lambda values: values + addend, before.tolerance)
        is_finite = np.isfinite(addend)
        addend = np.where(is_finite, addend, 0)
        # A kernel may round to the output dtype before the addition, and must after it.
        size = magnitude(before.value) + before.tolerance + magnitude(addend)
        rounding = bounds.of_output(problem.arithmetic, dtype, 2) * size
        flushed = 2.0**dtype.precision.min_exponent
        return before.mapped(
            lambda values: values + addend,
            before.tolerance + rounding + flushed,
            non_finite=~is_finite,
            unjudged=size + rounding >= dtype.largest,
        )
