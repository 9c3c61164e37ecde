"""The arrays that an operation takes and gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum, auto
from operator import attrgetter
from typing import NamedTuple, Protocol

import numpy as np

from pytest_gemm.model.case import Case
from pytest_gemm.model.dtypes import Array, DType, DTypes
from pytest_gemm.model.shapes import ArrayShape, Shape


class OperandKind(IntEnum):
    """What an operand is for, which decides when it is passed and where its values come from.

    An operation lists its operands in this order.
    """

    FACTOR = auto()  # It is multiplied, as A and B are.
    OUTPUT = auto()
    OPTIONAL = auto()  # Only some cases use it, as with a bias. `Case.given` lists those in use.
    FIXED = auto()  # Every call has it, and the shape fixes its values, as with group sizes.
    SCALE = auto()  # A scale, zero point or offset. Every call has it, drawn with the factors.


class Encoding(Protocol):
    """How the stored elements of a factor stand for the values that are multiplied."""

    @property
    def operands(self) -> Sequence["Operand"]:
        """The further arrays that decoding needs, such as scales and zero points."""

    def decode(self, shape: Shape, arrays: Mapping[str, Array]) -> Array:
        """Return the values that the factor stands for, given every array of a call by role."""

    def error_bound(self, case: Case, arrays: Mapping[str, Array], is_exact: bool) -> Array | None:
        """Return how far a correct kernel's decoded values may be from the exact ones, if at all.

        `is_exact` says that the data was drawn so that decoding it needs no rounding.
        """

    def pack(self, stored: Array) -> Array:
        """Return the array that the kernel is given, in which elements may share a byte."""


class Operand(NamedTuple):
    """One array of an operation. Everything outside `ops/` handles operands by these fields."""

    role: str  # the key under which cases, problems and calls hold it
    kind: OperandKind
    label: str  # what messages call it
    names: tuple[str, ...]  # of the parameters that take it, in lower case
    shape: Callable[[Shape], ArrayShape]
    dtype: Callable[[DTypes], DType]
    axes: tuple[str, ...] = ()  # the names of its last axes, where those are axes of the shape
    is_strided: bool = True  # Tests vary its layout. If not, it is always dense and row-major.
    is_vector: bool = False  # It has a stride, but no row-major or column-major order.
    has_plural_label: bool = False  # as "the scales of B" is
    stride_role: str = ""  # of the argument that has its leading dimension or its increment
    may_broadcast: bool = True  # Tests may give it a stride of 0, since its data then stays exact.
    encoding: Encoding | None = None  # of a factor
    # Of an output: the elements that the kernel computes. It must leave the others unchanged.
    mask: Callable[[Shape], Array] | None = None
    # Of an optional operand: draws its values in every case, in place of the case's generator.
    draw: Callable[[np.random.Generator, ArrayShape], Array] | None = None
    neutral: float = 0  # the value at which a bias, a scale or their like has no effect
    fixed_values: Callable[[Shape], Array] | None = None  # of a fixed operand

    def packed(self, stored: Array) -> Array:
        return self.encoding.pack(stored) if self.encoding else stored


class Operands(dict[str, Operand]):
    """An operation's operands by role, with the roles of each kind."""

    def __init__(self, operands: Iterable[Operand]) -> None:
        in_order = sorted(operands, key=attrgetter("kind"))
        super().__init__((operand.role, operand) for operand in in_order)
        self.factors = self._roles(OperandKind.FACTOR)
        self.optional = self._roles(OperandKind.OPTIONAL)
        self.fixed = self._roles(OperandKind.FIXED)
        self.scales = self._roles(OperandKind.SCALE)
        self.required = (*self.factors, *self.scales, *self.fixed)
        self.encoded = tuple(role for role in self.factors if self[role].encoding)

    def _roles(self, kind: OperandKind) -> tuple[str, ...]:
        return tuple(role for role, operand in self.items() if operand.kind is kind)

    def shapes(self, shape: Shape) -> dict[str, ArrayShape]:
        return {role: operand.shape(shape) for role, operand in self.items()}
