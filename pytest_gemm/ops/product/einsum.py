"""The contraction of two arrays by their subscripts, which is the base of every matrix product.

A GEMM is `mk,kn->mn`. A batch, a transposed operand, a vector and a gradient each only change the
subscripts, so they all share the one lowering here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from pytest_gemm.model.case import FIRST, OUTPUT, SECOND
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.shapes import ArrayShape, Shape
from pytest_gemm.ops.contraction import Contraction, Factoring, MatrixProduct

AxisNames = tuple[str, ...]
UNIT = "1"  # an axis of size 1, along which an array is broadcast


@dataclass(frozen=True)
class Subscripts:
    """The axis names of the two factors and of the output."""

    a: AxisNames
    b: AxisNames
    c: AxisNames

    def of(self, role: str) -> AxisNames:
        return {FIRST: self.a, SECOND: self.b, OUTPUT: self.c}[role]

    def transposing(self, roles: tuple[str, ...]) -> "Subscripts":
        """Return the subscripts with the last two axes of these operands exchanged."""
        a, b, c = (
            (*axes[:-2], *axes[:-3:-1]) if role in roles else axes
            for role, axes in ((FIRST, self.a), (SECOND, self.b), (OUTPUT, self.c))
        )
        return Subscripts(a, b, c)

    def gradient(self, role: str) -> "Subscripts":
        """Return the subscripts that give a factor's gradient from the upstream gradient."""
        return Subscripts(self.c, self.b if role == FIRST else self.a, self.of(role))

    @cached_property
    def summed(self) -> AxisNames:
        return tuple(axis for axis in self.a if axis not in (*self.c, UNIT))

    @cached_property
    def rows(self) -> AxisNames:
        """The axes of the output that only A has."""
        return tuple(axis for axis in self.c if axis not in (*self.b, UNIT))

    @cached_property
    def columns(self) -> AxisNames:
        """The axes of the output that only B has."""
        return tuple(axis for axis in self.c if axis not in (*self.a, UNIT))

    @cached_property
    def batch(self) -> AxisNames:
        """The axes that all three arrays have."""
        return tuple(axis for axis in self.c if axis not in (*self.rows, *self.columns, UNIT))

    @cached_property
    def as_stacks(self) -> "Subscripts":
        """The same contraction as a product of two stacks of matrices, as `numpy.matmul` takes it.

        The summed axes lie side by side, to be flattened into one.
        """
        row, column = (axes[-1] if axes else UNIT for axes in (self.rows, self.columns))
        stack = tuple(axis for axis in self.c if axis not in (row, column, UNIT))

        def stack_of(own: AxisNames) -> AxisNames:
            first = next((index for index, axis in enumerate(stack) if axis in own), len(stack))
            return stack[first:]

        return Subscripts(
            (*stack_of(self.a), row, *self.summed),
            (*stack_of(self.b), *self.summed, column),
            (*stack, row, column),
        )


@dataclass(frozen=True)
class Einsum(Contraction):
    """The subscripts may depend on the shape, since a shape may or may not have batch axes."""

    subscripts: Callable[[Shape], Subscripts]
    axis_sizes: Callable[[Shape], Mapping[str, int]] = lambda shape: shape.sizes

    def gradient(self, role: str) -> "Einsum":
        return Einsum(lambda shape: self.subscripts(shape).gradient(role), self.axis_sizes)

    def _sizes(self, axes: AxisNames, shape: Shape) -> ArrayShape:
        sizes = self.axis_sizes(shape)
        return tuple(1 if axis == UNIT else sizes[axis] for axis in axes)

    def array_shape(self, role: str, shape: Shape) -> ArrayShape:
        return self._sizes(self.subscripts(shape).of(role), shape)

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        lengths: dict[str, int] = {}
        for axis in self.subscripts(shape).summed:
            name = axis.upper() if len(axis) == 1 else "batch"
            lengths[name] = lengths.get(name, 1) * self.axis_sizes(shape)[axis]
        return lengths

    def _stacks(self, shape: Shape, a: Array, b: Array) -> tuple[Array, Array]:
        subscripts = self.subscripts(shape)
        stacks, count = subscripts.as_stacks, len(subscripts.summed)
        a, b = rearranged(a, subscripts.a, stacks.a), rearranged(b, subscripts.b, stacks.b)
        if count == 1:
            return a, b
        length = prod(self._sizes(subscripts.summed, shape))
        return (
            a.reshape(*a.shape[: a.ndim - count], length),
            b.reshape(*b.shape[: b.ndim - count - 1], length, b.shape[-1]),
        )

    def evaluate(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        subscripts = self.subscripts(shape)
        return rearranged(
            multiply(*self._stacks(shape, a, b)), subscripts.as_stacks.c, subscripts.c
        )

    def as_matrices(self, shape: Shape, a: Array, b: Array) -> tuple[Array, Array] | None:
        subscripts = self.subscripts(shape)
        if subscripts.c == subscripts.as_stacks.c:
            return self._stacks(shape, a, b)
        if subscripts.c == subscripts.as_stacks.transposing((OUTPUT,)).c:
            a, b = self._stacks(shape, a, b)
            return b.mT, a.mT
        return None

    def factorings(self, shape: Shape) -> list[Factoring]:
        return [self._anchored_on(FIRST, shape), self._anchored_on(SECOND, shape)]

    def _anchored_on(self, role: str, shape: Shape) -> Factoring:
        subscripts = self.subscripts(shape)
        summed = subscripts.summed
        of_anchor, of_partner = subscripts.of(role), subscripts.b if role == FIRST else subscripts.a
        lanes, rest = (
            tuple(axis for axis in axes if axis not in summed) for axes in (of_anchor, of_partner)
        )
        lane_count, length, rest_count = (
            prod(self._sizes(axes, shape)) for axes in (lanes, summed, rest)
        )

        def unflattened(values: Array, order: AxisNames, own: AxisNames) -> Array:
            return rearranged(values.reshape(self._sizes(order, shape)), order, own)

        def to_operands(anchor: Array, partner: Array) -> tuple[Array, Array]:
            anchor = unflattened(anchor, (*lanes, *summed), of_anchor)
            partner = unflattened(partner, (*summed, *rest), of_partner)
            return (anchor, partner) if role == FIRST else (partner, anchor)

        def by_lane(result: Array) -> Array:
            others = (axis for axis in subscripts.c if axis not in lanes)
            return rearranged(result, subscripts.c, (*lanes, *others)).reshape(lane_count, -1)

        return Factoring(lane_count, length, 1, rest_count, role, to_operands, by_lane)


def rearranged(values: Array, axes: AxisNames, wanted: AxisNames) -> Array:
    """Return a view with the axes in another order. Any that the array lacks get size 1."""
    if axes == wanted:
        return values
    named = [axis for axis in axes if axis != UNIT]
    values = values.squeeze(tuple(index for index, axis in enumerate(axes) if axis == UNIT))
    values = values.transpose([named.index(axis) for axis in wanted if axis in named])
    return np.expand_dims(values, [index for index, axis in enumerate(wanted) if axis not in named])
