"""Turns a case into the arrays that the kernel is given."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import Case
from pytest_gemm.model.formats import Array, Format
from pytest_gemm.model.layouts import Layout
from pytest_gemm.numerics.data import FAMILIES, SPECIAL, exact
from pytest_gemm.numerics.data.draw import Draw, Rule, Terms
from pytest_gemm.operations import Operation
from pytest_gemm.operations.interface import Factoring, MatrixProduct


@dataclass(frozen=True)
class Problem:
    operation: Operation
    arithmetic: Arithmetic
    case: Case
    operands: dict[str, Array]  # `a` and `b`, and `c` and `bias` if they are passed
    rule: Rule
    has_non_finite: bool = False

    def contract(self, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        """The same operation on other arrays of the operands' shapes."""
        return self.operation.contract(self.case.shape, a, b, multiply)


def factoring_for(operation: Operation, case: Case) -> Factoring:
    """The one with most lanes, since each lane is one more placement of a probe."""
    return max(operation.factorings(case.shape), key=lambda factoring: factoring.lanes)


def build(operation: Operation, arithmetic: Arithmetic, case: Case, seed: int) -> Problem | None:
    """The problem for a case, or None if its data cannot be had at this shape and format."""
    problem = drawn(operation, arithmetic, values_of(case), seed)
    return problem and arranged(problem, case)


def values_of(case: Case) -> Case:
    """The part of a case that decides its random values, without the way they are passed."""
    output = case.output if case.beta or case.data in SPECIAL else "absent"
    plain = Layout()
    return case.but(a=plain, b=plain, c=plain, output=output, gaps="poison", mode="once", route="")


def drawn(operation: Operation, arithmetic: Arithmetic, case: Case, seed: int) -> Problem | None:
    # Data, layouts and scalars stay out of the seed, so that diagnosis can vary them alone.
    rng = np.random.default_rng([seed, case.draw, zlib.crc32(str(case.shape).encode())])
    draw = Draw(case, arithmetic, factoring_for(operation, case), rng)
    if operation.is_empty(case.shape):
        terms: Terms | None = exact.integers(draw)
    else:
        terms = FAMILIES[case.data](draw)
    return None if terms is None else from_terms(operation, draw, terms)


def arranged(problem: Problem, case: Case) -> Problem | None:
    """The problem that was drawn for a case's values, made to suit the whole case."""
    operation, arithmetic = problem.operation, problem.arithmetic
    operands = dict(problem.operands)
    if case.output != "absent" and "c" not in operands:
        shape = operation.operand_shapes(case.shape)["c"]
        operands["c"] = _ignored_output(case, shape, arithmetic.formats.c)
    repeats = _repeats(case, operands)
    if repeats and factoring_for(operation, case).length > exact.room_in(case, arithmetic):
        return None  # repeating thinned data could overfill a sum
    return replace(problem, case=case, operands=operands | repeats)


def from_terms(operation: Operation, draw: Draw, terms: Terms) -> Problem:
    case, formats = draw.case, draw.arithmetic.formats
    a, b = draw.factoring.to_operands(terms.anchor, terms.partner)
    operands = {"a": _cast(a, formats.a), "b": _cast(b, formats.b)}
    shapes = operation.operand_shapes(case.shape)

    def addend(role: str, stored_as: Format) -> Array:
        if terms.addend:
            return _cast(terms.addend(shapes[role]), stored_as)
        return _cast(draw.whole(shapes[role], 2, stored_as), stored_as)

    if case.bias:
        operands["bias"] = addend("bias", formats.c if formats.a.is_integer else formats.a)
    if case.output != "absent":
        old = _ignored_output(case, shapes["c"], formats.c)
        operands["c"] = addend("c", formats.c) if case.beta else old
    if terms.planted:
        role, value = terms.planted
        target = operands.get("bias" if role == "c" and case.bias else role)
        if target is not None and target.size:
            places = (target.size - 1, 0, draw.rng.integers(target.size))
            target.flat[places[min(case.variant, 2)]] = value
    return Problem(operation, draw.arithmetic, case, operands, terms.rule, bool(terms.planted))


def _cast(values: Array, stored_as: Format) -> Array:
    return np.ascontiguousarray(values).astype(stored_as.dtype, copy=False)


def _ignored_output(case: Case, shape: tuple[int, ...], stored_as: Format) -> Array:
    poison = 85 if stored_as.is_integer else np.nan
    value = {"poison": poison, "finite": 5, "zero": 0}[case.output]
    return np.full(shape, value, stored_as.dtype)


def _repeats(case: Case, drawn: dict[str, Array]) -> dict[str, Array]:
    """The operands whose values change to agree with zero strides, or with shared memory."""
    operands = dict(drawn)
    for role in "ab":
        values = operands[role]
        axis = case.layouts[role].repeated_axis(values.ndim)
        if axis is not None and values.size:
            operands[role] = np.broadcast_to(values.take([0], axis), values.shape)
    if case.mode == "a-times-a":
        operands["b"] = operands["a"]
    elif case.mode == "a-times-a-transposed":
        operands["b"] = operands["a"].T
    elif case.mode in ("output-is-a", "output-is-b"):
        operands["c"] = operands[case.mode[-1]]
    return {role: values for role, values in operands.items() if values is not drawn.get(role)}
