"""Makes a complete problem from the factors that a generator has drawn."""

from collections.abc import Callable

import numpy as np

from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.dtypes import Array, DType
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.ops.data import activated, special
from pytest_gemm.ops.data.draw import Draw, DrawnFactors
from pytest_gemm.ops.operands import Operand
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.problem import Problem, Rule

_LARGEST_ADDEND = 2
_FINITE_VALUE, _INTEGER_POISON = 5, 0x55  # for an output whose old values must be ignored


def from_factors(draw: Draw, factors: DrawnFactors, keeps_magnitudes: bool = False) -> Problem:
    """Return the problem whose factors are an anchor and a partner.

    Unless it `keeps_magnitudes`, the data is scaled so that an activation lets the sums show.
    """
    operation, case, units = draw.operation, draw.case, (1.0, 1.0)
    if draw.arithmetic.activation and not keeps_magnitudes:
        is_integer = operation.generators[case.data].is_integer
        factors, units = activated.made_visible(draw, factors, is_integer)
    arrays = draw.factoring.to_operands(factors.anchor, factors.partner)
    drawn = dict(zip(operation.contraction.roles, arrays, strict=True))
    unit = units[0] * units[1] if factors.rule is Rule.EXACT else 1
    operands = complete_operands(draw, drawn, factors.addend, unit, factors.planted)
    return Problem(
        operation, draw.arithmetic, case, operands, factors.rule, bool(factors.planted), units
    )


def complete_operands(
    draw: Draw,
    drawn: dict[str, Array],
    draw_addend: Callable[[ArrayShape], Array] | None,
    unit: float,
    planted: tuple[str, float] | None,
) -> dict[str, Array]:
    """Add the output and the optional operands that the case uses, and give each its dtype.

    `planted` is a role, and a NaN or an infinity to put in that operand.
    """
    operation, case, dtypes = draw.operation, draw.case, draw.arithmetic.dtypes
    shapes = operation.counts.array_shapes(case.shape)

    def random_values(operand: Operand) -> Array:
        shape = shapes[operand.role]
        if operand.draw:
            return operand.draw(draw.rng, shape)
        if draw_addend:
            values = draw_addend(shape)
        else:
            values = draw.integers(shape, _LARGEST_ADDEND, operand.dtype(dtypes))
        if operand.neutral:  # A probe draws zeros where it wants the operand to have no effect.
            return np.where(values == 0, operand.neutral, values)
        return values if unit == 1 else values * unit

    for role in operation.operands.optional:
        if role in case.given:
            drawn[role] = random_values(operation.operands[role])
    if case.output != "absent" and case.beta:
        drawn[OUTPUT] = random_values(operation.operands[OUTPUT])
    elif case.output != "absent":
        drawn[OUTPUT] = ignored_output(operation, case, dtypes.c)
    operands = {
        role: values.astype(operation.operands[role].dtype(dtypes).numpy, "C", copy=False)
        for role, values in drawn.items()
    }
    if planted:
        role, value = planted
        target = operands.get(draw.addends[0].role if role == OUTPUT else role)
        if target is not None and target.size:
            target[special.planted_index(target.shape, case.variant, draw.rng)] = value
    return operands


def ignored_output(operation: Operation, case: Case, dtype: DType) -> Array:
    """Return what the output holds before a call whose result must not depend on it."""
    if dtype.is_integer:
        poison: float = _INTEGER_POISON
    else:
        poison = _FINITE_VALUE if operation.declaration.reads_c else np.nan
    value = {"poison": poison, "finite": _FINITE_VALUE, "zero": 0}[case.output]
    return np.full(operation.counts.array_shapes(case.shape)[OUTPUT], value, dtype.numpy)
