"""The gradients of a matrix product. Batch axes that an operand lacks become part of its sum."""

from functools import cached_property
from math import prod

import numpy as np

from pytest_gemm.model.case import FIRST, OUTPUT, SECOND
from pytest_gemm.model.formats import Array
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import ArrayShape, Shape
from pytest_gemm.ops.gemm import Gemm, batch_axes, factorings_of
from pytest_gemm.ops.gradient import BiasGradient, Gradient
from pytest_gemm.ops.operation import Factoring, MatrixProduct, Operation

_SHORT = 5  # the K of the gradient of a bias or of C, which no sum runs over


class FactorGradient(Gradient, Gemm):
    """dA = dC·Bᵀ, and dBᵀ = dCᵀ·A."""

    def __init__(self, forward: Operation, of: str, passes_output: bool = False) -> None:
        assert isinstance(forward, Gemm)
        self._theirs = forward.planes
        self._rows, self._terms = "mn" if of == FIRST else "nm"
        self.tile_axes, self.plane = (*forward.planes[of], self._terms), (self._rows, "k")
        super().__init__(forward, of, passes_output)

    @cached_property
    def _transposed(self) -> list[str]:
        passed = {FIRST: OUTPUT, SECOND: self.passed_as[SECOND], OUTPUT: self.differentiates}
        down = {FIRST: self._rows, SECOND: self._terms, OUTPUT: self._rows}
        return [role for role, theirs in passed.items() if self._theirs[theirs][0] != down[role]]

    def _batches(self, shape: Shape) -> tuple[list[int], ArrayShape, ArrayShape]:
        """The batch axes that are summed over, and all those of the two factors."""
        batches = batch_axes(shape)
        full = batches[OUTPUT]
        own, kept = (
            (1,) * (len(full) - len(batches[role])) + batches[role]
            for role in (self.differentiates, self.passed_as[SECOND])
        )
        return [axis for axis, size in enumerate(full) if size != own[axis]], full, kept

    def _folded(self, shape: Shape, role: str) -> tuple[ArrayShape, list[int], ArrayShape]:
        """A factor's sizes, an order with summed axes before the terms, and its sizes then."""
        summed, full, kept = self._batches(shape)
        rank, rows, terms = len(full), getattr(shape, self._rows), getattr(shape, self._terms)
        batch = [axis for axis in range(rank) if axis not in summed]
        length = self.length(shape)
        if role == FIRST:
            order = [*batch, rank, *summed, rank + 1]
            return (*full, rows, terms), order, (*(full[axis] for axis in batch), rows, length)
        order = [*batch, *summed, rank, rank + 1]
        return (*kept, terms, shape.k), order, (*(kept[axis] for axis in batch), length, shape.k)

    def _inward(self, shape: Shape, role: str, values: Array) -> Array:
        sizes, order, folded = self._folded(shape, role)
        return self._turned(role, values).reshape(sizes).transpose(order).reshape(folded)

    def _outward(self, shape: Shape, role: str, values: Array) -> Array:
        """For a factor. The output goes the other way, as `factorings_of` needs it."""
        if role == OUTPUT:
            return self._turned(role, values).reshape(*self._folded(shape, FIRST)[2][:-1], shape.k)
        sizes, order, _ = self._folded(shape, role)
        unfolded = values.reshape([sizes[axis] for axis in order]).transpose(np.argsort(order))
        return self._turned(role, unfolded).reshape(self.operand_shapes(shape)[role])

    def as_matrices(self, shape: Shape, a: Array, b: Array) -> tuple[Array, Array] | None:
        if self._batches(shape)[0]:
            return None
        a, b = self._turned(FIRST, a), self._turned(SECOND, b)
        is_as_passed = (
            np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            == batch_axes(shape)[self.differentiates]
        )
        return None if not is_as_passed else (b.mT, a.mT) if OUTPUT in self._transposed else (a, b)

    def contract(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        result = multiply(self._inward(shape, FIRST, a), self._inward(shape, SECOND, b))
        return self._turned(OUTPUT, result).reshape(self.operand_shapes(shape)[OUTPUT])

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        summed, full, _ = self._batches(shape)
        batch = {"batch": prod(full[axis] for axis in summed)} if summed else {}
        return batch | {self._terms.upper(): getattr(shape, self._terms)}

    def factorings(self, shape: Shape) -> list[Factoring]:
        (*rows, length), (*batch, _, columns) = (self._folded(shape, one)[2] for one in "ab")
        return factorings_of(
            tuple(rows),
            length,
            (*batch, columns),
            lambda role, one: self._outward(shape, role, one),
        )

    def _with_k_summed(self, shape: Shape) -> Shape:
        return shape._replace(**{self._rows: shape.m, self._terms: shape.k, "k": shape.n})

    def catalogue(self, name: str, level: Level) -> list[Shape]:
        return [self._with_k_summed(shape) for shape in super().catalogue(name, level)]

    def probe_shape(self, lanes: int, length: int, rest: int) -> Shape:
        return self._with_k_summed(super().probe_shape(lanes, length, rest))


class AddendGradient(BiasGradient, Gemm):
    """dC is beta times the upstream gradient. C is like a bias with a value for each output."""

    data_families = ("integers", "ones")
    tile_axes = ()

    def contract(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        return multiply(a.reshape(-1, 1), np.ones((1, 1), b.dtype)).reshape(a.shape)

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        return {"outputs": 1}

    def factorings(self, shape: Shape) -> list[Factoring]:
        sizes = self.operand_shapes(shape)[FIRST]

        def to_operands(anchor: Array, partner: Array) -> tuple[Array, Array]:
            return anchor.reshape(sizes), np.ones(sizes, np.int8)

        return [Factoring(prod(sizes), 1, 1, 1, FIRST, to_operands, lambda c: c.reshape(-1, 1))]

    def catalogue(self, name: str, level: Level) -> list[Shape]:
        shapes = super().catalogue(name, level)
        return list(dict.fromkeys(shape._replace(k=min(shape.k, _SHORT)) for shape in shapes))


class ColumnSums(BiasGradient, Gemm):
    tile_axes = ()

    def catalogue(self, name: str, level: Level) -> list[Shape]:
        turned = (
            one._replace(m=one.k, k=min(one.m, _SHORT)) for one in super().catalogue(name, level)
        )
        return list(dict.fromkeys(turned))

    def probe_shape(self, lanes: int, length: int, rest: int) -> Shape:
        return super().probe_shape(length, 1, lanes)
