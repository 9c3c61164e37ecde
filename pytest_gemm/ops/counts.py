"""How large a call is, and what it costs to check."""

from functools import lru_cache
from math import prod

from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.contraction import Contraction
from pytest_gemm.ops.operands import Operands

# Checking this many elements, or multiply-adds, takes about as long as checking one tiny call.
_ELEMENTS_PER_UNIT, _MULTIPLY_ADDS_PER_UNIT = 30_000, 3_000_000


class Counts:
    """Counts the elements and the arithmetic of an operation at any shape."""

    def __init__(self, operands: Operands, contraction: Contraction) -> None:
        self._operands, self._contraction = operands, contraction
        # Every case asks for these, and most shapes have many cases.
        remembered = lru_cache(4096)
        self.array_shapes = remembered(operands.shapes)
        self.multiply_adds = remembered(contraction.multiply_adds)
        self.sum_length = remembered(self._sum_length)
        self.elements = remembered(self._elements)
        self.cost = remembered(self._cost)

    def _sum_length(self, shape: Shape) -> int:
        """Return the most products that one output is the sum of."""
        return prod(self._contraction.sum_axes(shape).values())

    def _elements(self, shape: Shape) -> int:
        """Return the total size of the output and of the operands that every call has."""
        shapes = self.array_shapes(shape)
        return sum(prod(shapes[role]) for role in (*self._operands.required, OUTPUT))

    def outputs(self, shape: Shape) -> int:
        return prod(self.array_shapes(shape)[OUTPUT])

    def is_empty(self, shape: Shape) -> bool:
        return self.multiply_adds(shape) == 0

    def _cost(self, shape: Shape) -> float:
        """Return the cost of checking a call of a fast kernel, where a tiny call costs 1."""
        of_arithmetic = self.multiply_adds(shape) / _MULTIPLY_ADDS_PER_UNIT
        return 1 + self.elements(shape) / _ELEMENTS_PER_UNIT + of_arithmetic
