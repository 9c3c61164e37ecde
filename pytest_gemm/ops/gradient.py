"""A gradient through autodiff, as a product of its own: the upstream gradient and one operand."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import isqrt, prod
from typing import Any, ClassVar

import numpy as np

from pytest_gemm.model.activations import slope_and_doubt
from pytest_gemm.model.case import FACTORS, FIRST, OUTPUT, SECOND, Case
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.formats import Array, format_of
from pytest_gemm.model.layouts import DECLARABLE, ORDERS
from pytest_gemm.model.shapes import Limits, Shape
from pytest_gemm.ops.operation import Convention, Factoring, MatrixProduct, Operand, Operation

BIAS = "bias"
_PERIOD = 100_003  # a prime, so that no row repeats another
_WHOLE = ("integers", "ones")


class Gradient(Operation):
    """To be mixed in before an operation that has the mathematics, and takes the same shapes."""

    upstream: ClassVar[str] = FIRST  # the factor that is the upstream gradient

    def __init__(self, forward: Operation, of: str, passes_output: bool = False) -> None:
        self._forward, self.differentiates, self._passes_output = forward, of, passes_output
        (self._kept,) = set(FACTORS) - {self.upstream}
        kept = {FIRST: SECOND, SECOND: FIRST}.get(of, of)
        others = [role for role in (*FACTORS, *[OUTPUT] * passes_output) if role != kept]
        # For each operand of the call, its role in the forward operation.
        self.passed_as = {self._kept: kept, **{f"forward_{role}": role for role in others}}
        self.passed_as |= {one: one for one in forward.extras + forward.derived if one != kept}
        if forward.declaration.activation:
            self.has_doubts, self.data_families = True, _WHOLE
        super().__init__(self._own_declaration())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.forward, self.differentiates, self._passes_output)

    def declaring(self, declaration: Declaration) -> Operation:
        forward = self.forward.declaring(declaration)
        return type(self)(forward, self.differentiates, self._passes_output)

    @property
    def forward(self) -> Operation:
        return self._forward

    def _own_declaration(self) -> Declaration:
        """Autodiff hands on an upstream gradient in any layout, whatever the kernel declares."""
        declared = self.forward.declaration
        layouts = {role: declared.layouts_of(theirs) for role, theirs in self.passed_as.items()}
        layouts |= {role: one & ORDERS.keys() for role, one in layouts.items() if "_" in role}
        layouts[self.upstream] = frozenset(DECLARABLE)
        by_role = {role: frozenset(names) for role, names in layouts.items()}
        return replace(declared, layouts=by_role, activation=None, promises=(), reads_c=False)

    def table(self) -> list[Operand]:
        theirs, of = self.forward.operands, self.differentiates
        label = f"the gradient of {theirs[of].label}"
        factors = {
            self.upstream: theirs[OUTPUT]._replace(label="the upstream gradient"),
            self._kept: theirs[self.passed_as[self._kept]]._replace(adds=None),
            OUTPUT: theirs[of]._replace(label=label, adds=None),
        }
        rows = [factors[role]._replace(role=role) for role in (*FACTORS, OUTPUT)]
        for role, name in self.passed_as.items():
            row = theirs[name]._replace(role=role, adds=None)
            if role != name and role != self._kept:
                is_turned = "col" in self.declaration.layouts_of(role)
                rows.append(row._replace(derived=partial(self._fixed, name), strided=is_turned))
            elif role != self._kept:
                rows.append(row._replace(draw=_small_whole_numbers))
        return rows

    def _fixed(self, role: str, shape: Shape) -> Array:
        """Values that only an activation's slope depends on. They keep its sums near the bend."""
        sizes = self.forward.operand_shapes(shape)[role]
        if role == OUTPUT:
            return np.zeros(sizes, np.float32)
        values = _small_whole_numbers(np.random.default_rng(sizes), (min(prod(sizes), _PERIOD),))
        shift = isqrt(9 * self.forward.length(shape)).bit_length() * (
            role != FIRST or self.differentiates == FIRST
        )
        return np.resize(values * np.float32(2.0 ** -min(shift, 12)), sizes)

    def multiplied(self, shape: Shape, operands: Mapping[str, Array]) -> tuple[Array, Array]:
        factors = {role: operands[role] for role in FACTORS}
        if self.has_doubts:
            slope, _ = self._slope(shape, operands)
            factors[self.upstream] = factors[self.upstream].astype(np.float64) * slope
        return factors[FIRST], factors[SECOND]

    def doubts(self, case: Case, operands: Mapping[str, Array], is_exact: bool) -> dict[str, Array]:
        if not self.has_doubts:
            return {}
        _, doubt = self._slope(case.shape, operands)
        return {self.upstream: np.abs(operands[self.upstream].astype(np.float64)) * doubt}

    def _slope(self, shape: Shape, operands: Mapping[str, Array]) -> tuple[Array, Array]:
        forward, rows = self.forward, self.operands
        values = {
            theirs: (row.derived(shape) if row.derived else operands[role]).astype(np.float64)
            for role, theirs in self.passed_as.items()
            if (row := rows[role]).derived or role in operands
        }
        sums = forward.contract(shape, values[FIRST], values[SECOND], np.matmul)
        adds, stored = forward.operands[BIAS].adds, format_of(operands[self.upstream].dtype)
        assert adds and stored and forward.declaration.activation
        sums = sums + adds(values[BIAS]) if BIAS in values else sums
        return slope_and_doubt(forward.declaration.activation, sums, stored.precision.roundoff)

    def parameters(self, shape: Shape, pairs: bool, route: str = "") -> dict[str, Any]:
        return self.forward.parameters(shape, pairs, route)

    def limits(self, roles: Collection[str], pairs: bool = True) -> Limits:
        return self.forward.limits(roles, pairs)

    def first_rows(self, shape: Shape, count: int) -> None:
        """Batch invariance is asked of the forward pass alone."""

    def other_conventions(self) -> Iterator[Convention]:
        yield from ()


class BiasGradient(Gradient):
    """Sums of the upstream gradient. The bias itself is the other factor, and holds ones."""

    data_families: tuple[str, ...] = (
        *(*_WHOLE, "wide", "signs", "halves", "normal", "positive", "constant"),
        *("cancelling", "cancelling-control", "nan-a", "inf-a"),
    )

    def table(self) -> list[Operand]:
        return [
            row._replace(strided=False) if row.role == SECOND else row for row in super().table()
        ]

    def _as_rows(self, upstream: Array) -> Array:
        moved = np.moveaxis(upstream, self.forward.bias_axis(), 0)
        return moved.reshape(len(moved), prod(moved.shape[1:]))

    def contract(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        rows = self._as_rows(a)
        return multiply(rows, np.ones((rows.shape[1], 1), b.dtype))[:, 0]

    def as_matrices(self, shape: Shape, a: Array, b: Array) -> None:
        """The result is a vector."""

    def may_be_touched(self, shape: Shape, a: Array, b: Array) -> bool:
        return False

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        sizes = list(self.operand_shapes(shape)[FIRST])
        del sizes[self.forward.bias_axis()]
        return {"outputs": prod(sizes)}

    def factorings(self, shape: Shape) -> list[Factoring]:
        sizes, axis = list(self.operand_shapes(shape)[FIRST]), self.forward.bias_axis()
        lanes = sizes.pop(axis)

        def to_operands(anchor: Array, partner: Array) -> tuple[Array, Array]:
            return np.moveaxis(anchor.reshape(lanes, *sizes), 0, axis), np.ones(lanes, np.int8)

        return [Factoring(lanes, prod(sizes), 1, 1, FIRST, to_operands, lambda sums: sums[:, None])]


def _small_whole_numbers(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.choice(np.array([-2, -1, 1, 2], np.int8), shape)
