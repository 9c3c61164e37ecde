"""The stage that divides the output by a scale, adds a zero point, rounds and clamps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_gemm.model.dtypes import DTYPES, Array, DType
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.epilogue.stage import Stage
from pytest_gemm.ops.operands import Operand, OperandKind
from pytest_gemm.ops.problem import Problem

OUT_SCALE, OUT_ZERO = "out_scale", "out_zero"
PARAMETER_NAMES = {
    OUT_SCALE: (OUT_SCALE, "y_scale", "c_scale", "output_scale", "scale_out", "scale_c"),
    OUT_ZERO: (OUT_ZERO, "y_zero_point", "y_zero", "c_zero", "output_zero_point", "out_zp"),
}
_DIVISION_ERROR = 4 * DTYPES["f32"].precision.roundoff


@dataclass(frozen=True)
class Requantise(Stage):
    """Stores round(x / out_scale) + out_zero, clamped to the range of the output dtype."""

    scale_dtype: DType
    zero_dtype: DType | None  # None if the output has no zero point

    @property
    def operands(self) -> Sequence[Operand]:
        scale = _scalar_operand(OUT_SCALE, "the output's scale", self.scale_dtype)
        if self.zero_dtype is None:
            return [scale]
        return [scale, _scalar_operand(OUT_ZERO, "the output's zero", self.zero_dtype)]

    def input_dtype(self, output_dtype: DType) -> DType:
        return DTYPES["f32"]

    def apply(self, before: Expectation, problem: Problem, dtype: DType) -> Expectation:
        scale = widened(problem.operands[OUT_SCALE])
        zero = widened(problem.operands.get(OUT_ZERO, np.zeros(1)))

        def clamped(values: Array) -> Array:
            return np.asarray(widened(values) / scale + zero).clip(dtype.least, dtype.largest)

        size = np.abs(clamped(before.value))
        tolerance = before.tolerance / scale + _DIVISION_ERROR * size
        if dtype.is_integer:  # A tie may go either way.
            return before.mapped(clamped, tolerance + 0.5, is_rounded_to_integers=True)
        precision = dtype.precision
        tolerance += precision.roundoff * (size + tolerance) + 2.0**precision.min_exponent
        # A floating-point output may overflow, and need not saturate.
        return before.mapped(clamped, tolerance, unjudged=size + tolerance >= dtype.largest)


def _scalar_operand(role: str, label: str, dtype: DType) -> Operand:
    return Operand(
        role,
        OperandKind.SCALE,
        label,
        PARAMETER_NAMES[role],
        shape=lambda shape: (1,),
        dtype=lambda dtypes: dtype,
        is_strided=False,
        neutral=1,
    )
