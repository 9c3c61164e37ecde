"""Turns a case into the arrays that the kernel is given."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from pytest_gemm.model.activations import RELU
from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import FACTORS, MODES, OUTPUT, Case
from pytest_gemm.model.formats import Array, Format
from pytest_gemm.model.layouts import Layout, corner
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.numerics.data import (
    FAMILIES,
    PLAIN,
    SIZED,
    SPECIAL,
    activated,
    exact,
    quantised,
    special,
)
from pytest_gemm.numerics.data.draw import Draw, Rule, Terms
from pytest_gemm.numerics.oracle import whole_product
from pytest_gemm.ops.operation import Factoring, MatrixProduct, Operand, Operation

# Room for a few of the largest problems, so that memory does not grow with their number.
_LARGEST_KEPT = 2
_ROOM_BYTES = (64 * 2**20, 160 * 2**20)  # at least, at most
_LARGEST_CODED_TERM = 2**14
_LEAST_BYTES = 2**13  # so that tiny problems do not pile up


@dataclass(frozen=True)
class Problem:
    operation: Operation
    arithmetic: Arithmetic
    case: Case
    operands: dict[str, Array]  # those that are in use, by role
    rule: Rule
    has_non_finite: bool = False
    units: tuple[float, float] = (1, 1)  # powers of two, by which the factors were scaled
    # These two hold only for the operands as they were drawn, so `replace` resets them.
    is_small_and_whole: bool = field(default=False, init=False)  # Σ|a||b| < 2²⁴, in floats
    answers: dict[str, Any] = field(default_factory=dict, init=False, repr=False)  # by format

    @cached_property
    def factors(self) -> tuple[Array, Array]:
        return self.operation.multiplied(self.case.shape, self.operands)

    @property
    def unit(self) -> float:
        return self.units[0] * self.units[1]

    def whole_product(self) -> Array:
        """Of a problem that `is_small_and_whole`, in its units."""
        if self.unit == 1:
            return self.contract(*self.factors, whole_product)
        a, b = (
            one if unit == 1 else one.astype(np.float32, copy=False) / np.float32(unit)
            for one, unit in zip(self.factors, self.units, strict=True)
        )
        return np.asarray(self.contract(a, b, whole_product) * np.float32(self.unit))

    def contract(self, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        """The same operation on other arrays of the factors' shapes."""
        return self.operation.contract(self.case.shape, a, b, multiply)

    def added_extras(self, arrays: Mapping[str, Array]) -> list[Array]:
        """Of these arrays by role, those that add to the output, shaped to do so."""
        operation, given = self.operation, self.case.given
        roles = (row.role for row in operation.operands.values() if row.adds and row.role in given)
        return [operation.added(role, self.case.shape, arrays[role]) for role in roles]

    def doubts(self) -> dict[str, Array]:
        """By factor, how far a right kernel's own may be off."""
        return self.operation.doubts(self.case, self.operands, self.rule is Rule.EXACT)


class Problems:
    """Draws problems, and keeps recent ones: most cases differ from another in layout alone."""

    def __init__(self, operation: Operation, arithmetic: Arithmetic, seed: int) -> None:
        self._operation, self._arithmetic, self._seed = operation, arithmetic, seed
        self._kept: dict[Case, Problem] = {}  # the longest unused first
        self._size = 0

    def of(self, case: Case) -> Problem | None:
        """None if the case's data cannot be had at its shape and in this format."""
        values = values_of(case)
        if (drawn := self._kept.pop(values, None) or self._draw(values)) is None:
            return None
        self._kept[values] = drawn
        return _arranged(drawn, case)

    def forget(self) -> None:
        self._kept.clear()
        self._size = 0

    def _draw(self, case: Case) -> Problem | None:
        operation, size = self._operation, self._bytes_for(case)
        least, most = _ROOM_BYTES
        while self._kept and self._size + size > min(max(_LARGEST_KEPT * size, least), most):
            self._size -= self._bytes_for(self._kept.pop(next(iter(self._kept))).case)
        # Data, layouts and scalars stay out of the seed, so that diagnosis can vary them alone.
        rng = np.random.default_rng([self._seed, case.draw, zlib.crc32(str(case.shape).encode())])
        draw = Draw(operation, case, self._arithmetic, _factoring(operation, case), rng)
        family = FAMILIES["integers" if operation.is_empty(case.shape) else case.data]
        is_allowed = operation.data_families is None or case.data in operation.data_families
        if not is_allowed:
            return None
        if operation.is_quantised:
            problem = _of_codes(draw)
        else:
            problem = from_terms(draw, terms) if (terms := family.make(draw)) else None
        if problem is None:
            return None
        self._size += size
        arithmetic = self._arithmetic
        is_inexact = operation.has_doubts or operation.declaration.quantises
        if family.is_whole and not (arithmetic.is_integer or is_inexact):
            most = arithmetic.exact_sum_limit
            if case.data in PLAIN and not operation.is_quantised:
                length = draw.factoring.length * (4 if arithmetic.is_complex else 1)
                most = min(exact.LARGEST**2 * length, most)
            vars(problem)["is_small_and_whole"] = most < 2**24
        for values in problem.operands.values():
            values.flags.writeable = False
        return problem

    def _bytes_for(self, case: Case) -> int:
        """Of the operands, and of what is expected of each output."""
        operands = self._operation.elements(case.shape) * self._arithmetic.formats.input.itemsize
        return _LEAST_BYTES + operands + 16 * self._operation.outputs(case.shape)


def values_of(case: Case) -> Case:
    """The part of a case that decides its random values, without the way they are passed."""
    output = case.output if case.beta or case.data in SPECIAL else "absent"
    return Case(*case[:5], alpha=case.alpha, beta=case.beta, output=output, given=case.given)


def from_terms(draw: Draw, terms: Terms) -> Problem:
    operation, case, units = draw.operation, draw.case, (1.0, 1.0)
    if draw.arithmetic.activation and case.data not in SIZED:
        terms, units = activated.made_visible(draw, terms, FAMILIES[case.data].is_whole)
    drawn = dict(zip(FACTORS, draw.factoring.to_operands(terms.anchor, terms.partner), strict=True))
    unit = units[0] * units[1] if terms.rule is Rule.EXACT else 1
    operands = _completed(draw, drawn, terms.addend, unit, terms.planted)
    is_curved = operation.has_doubts and operation.forward.declaration.activation != RELU
    rule = Rule.BOUNDED if is_curved else terms.rule
    return Problem(operation, draw.arithmetic, case, operands, rule, bool(terms.planted), units)


def _of_codes(draw: Draw) -> Problem | None:
    planted = quantised.planted(draw)
    if (planted and not planted[0]) or (drawn := quantised.quantised(draw)) is None:
        return None
    operands = _completed(draw, drawn.operands, None, drawn.addend_unit, planted)
    operation, arithmetic = draw.operation, draw.arithmetic
    return Problem(
        operation, arithmetic, draw.case, operands, drawn.rule, bool(planted), drawn.units
    )


def _completed(
    draw: Draw,
    drawn: dict[str, Array],
    addend: Callable[[ArrayShape], Array] | None,
    unit: float,
    planted: tuple[str, float] | None,
) -> dict[str, Array]:
    """With the output and the extras that are in use, each in its format."""
    operation, case, formats = draw.operation, draw.case, draw.arithmetic.formats
    shapes = operation.operand_shapes(case.shape)

    def values_for(row: Operand) -> Array:
        shape = shapes[row.role]
        if row.draw:
            return row.draw(draw.rng, shape)
        values = addend(shape) if addend else draw.whole(shape, 2, row.format(formats))
        return values if unit == 1 else values * unit

    for role in (role for role in operation.extras if role in case.given):
        drawn[role] = values_for(operation.operands[role])
    if case.output != "absent":
        old = values_for(operation.operands[OUTPUT]) if case.beta else None
        drawn[OUTPUT] = ignored_output(operation, case, formats.c) if old is None else old
    operands = {
        role: values.astype(operation.operands[role].format(formats).dtype, "C", copy=False)
        for role, values in drawn.items()
    }
    if planted:
        role, value = planted
        target = operands.get(draw.addends[0].role if role == OUTPUT else role)
        if target is not None and target.size:
            target[special.place_in(target.shape, case.variant, draw.rng)] = value
    return operands


def ignored_output(operation: Operation, case: Case, stored_as: Format) -> Array:
    """What the output holds before a call whose result must not depend on it."""
    poison = 85 if stored_as.is_integer else 5 if operation.declaration.reads_c else np.nan
    value = {"poison": poison, "finite": 5, "zero": 0}[case.output]
    return np.full(operation.operand_shapes(case.shape)[OUTPUT], value, stored_as.dtype)


def _factoring(operation: Operation, case: Case) -> Factoring:
    """The one with most lanes, since each lane is one more placement of a probe."""
    every = operation.factorings(case.shape)
    return (
        every[0] if FAMILIES[case.data].by_first_factoring else max(every, key=attrgetter("lanes"))
    )


def _arranged(drawn: Problem, case: Case) -> Problem | None:
    """The problem that was drawn for a case's values, made to suit the whole case."""
    operation, arithmetic, operands = drawn.operation, drawn.arithmetic, dict(drawn.operands)
    if case.output != "absent" and OUTPUT not in operands:
        operands[OUTPUT] = ignored_output(operation, case, arithmetic.formats.c)
    may_repeat = case.layouts.has_broadcast or MODES[case.mode].borrowed
    repeats = _repeats(operation, case, operands) if may_repeat else {}
    room = exact.room_in(case, arithmetic) // (_LARGEST_CODED_TERM if operation.is_quantised else 1)
    if repeats and _factoring(operation, case).length > room:
        return None  # repeating thinned data could overfill a sum
    operands |= repeats
    problem = Problem(
        operation, arithmetic, case, operands, drawn.rule, drawn.has_non_finite, drawn.units
    )
    if not repeats:
        vars(problem).update(answers=drawn.answers, is_small_and_whole=drawn.is_small_and_whole)
    return problem


def _repeats(operation: Operation, case: Case, drawn: dict[str, Array]) -> dict[str, Array]:
    """The operands whose values change to agree with zero strides, or with shared memory."""
    changed = {}
    for role, values in drawn.items():
        axis = case.layouts.get(role, Layout()).repeated_axis(values.ndim)
        if axis is not None and values.size and role != OUTPUT and operation.operands[role].strided:
            changed[role] = np.broadcast_to(values.take([0], axis), values.shape)
    mode = MODES[case.mode]
    for role, owner in mode.borrowed.items():
        values = changed.get(owner, drawn[owner])
        changed[role] = corner(values.mT if mode.transposed else values, drawn[role].shape)
    return changed
