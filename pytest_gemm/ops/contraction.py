"""The sums of products at the heart of an operation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import prod
from typing import NamedTuple

from pytest_gemm.model.case import FACTORS, OUTPUT
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.shapes import ArrayShape, Shape

MatrixProduct = Callable[[Array, Array], Array]


class Factoring(NamedTuple):
    """The two factors of any contraction, arranged by how their elements meet in sums.

    A data generator wants to say "give each output one large product and many small ones", and
    not care whether the kernel is a GEMM or a convolution. So it fills two arrays of fixed rank,
    and `to_operands` rearranges them into the kernel's operands.

    The *anchor* has shape (lanes, shared, inner). Each output takes all of its products from one
    lane of it, so a generator controls an output's sum by writing one lane. The *partner* has
    shape (shared, rest). It varies along the shared part of the sum, and between the outputs of
    a lane. In a GEMM the anchor is A, a lane is a row, the partner is B, and `inner` is 1. In a
    convolution the anchor is the weight, a lane is a filter, the input channels are shared, and
    `inner` counts the taps.
    """

    lanes: int
    shared: int
    inner: int
    rest: int
    anchor_role: str
    to_operands: Callable[[Array, Array], tuple[Array, Array]]  # from the anchor and the partner
    by_lane: Callable[[Array], Array]  # rearranges a result as (lanes, outputs of each lane)
    mixes_rest: bool = False  # An output uses several columns of the partner, though `inner` is 1.

    @property
    def length(self) -> int:
        """The number of products in one sum."""
        return self.shared * self.inner


class Contraction(ABC):
    """Says which elements of two factors are multiplied, and which products are summed.

    It does no arithmetic itself. It lowers to stacks of matrices, which the caller multiplies
    exactly, in absolute values or as counts. Arrays have the axis order that the kernel takes.
    """

    roles: tuple[str, str] = FACTORS  # of the two factors, which may be one operand
    lowering = "{}"  # what reports call `evaluate`, given the name of its matrix product

    @abstractmethod
    def array_shape(self, role: str, shape: Shape) -> ArrayShape:
        """Return the shape of a factor or of the output."""

    @abstractmethod
    def sum_axes(self, shape: Shape) -> dict[str, int]:
        """Return the lengths of the axes that are summed over, by the names that messages use."""

    @abstractmethod
    def evaluate(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        """Return the result, with each sum done whole by `multiply`."""

    @abstractmethod
    def factorings(self, shape: Shape) -> list[Factoring]:
        """Return each way to choose an anchor. The first needs the least rearranging."""

    def multiply_adds(self, shape: Shape) -> int:
        return prod(self.array_shape(OUTPUT, shape)) * prod(self.sum_axes(shape).values())

    def as_matrices(self, shape: Shape, a: Array, b: Array) -> tuple[Array, Array] | None:
        """Return two stacks of matrices whose product is the result as it stands, if any are."""
        return None

    def may_meet_padding(self, shape: Shape, in_a: Array, in_b: Array) -> Array | bool:
        """Return the outputs in which a kernel may multiply a marked element by a padding zero."""
        return False
