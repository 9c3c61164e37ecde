"""What data, oracle, probes and shrinking need to know about an operation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import unknown
from pytest_gemm.model.formats import Array
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Limits, Shape

MatrixProduct = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Factoring:
    """The two operands, arranged by how their elements meet in sums.

    The *anchor*, of shape (lanes, shared, inner), gives each output all of its terms from one
    lane. The *partner*, of shape (shared, rest), varies along the shared part of the sum and
    between outputs. In a matrix product these are A and B, and `inner` is 1. In a convolution
    the filters are the anchor, channels are shared, and `inner` counts the taps.
    """

    lanes: int
    shared: int
    inner: int
    rest: int
    anchor_role: str
    to_operands: Callable[[Array, Array], tuple[Array, Array]]
    by_lane: Callable[[Array], Array]  # an output, as (lanes, outputs of each lane)

    @property
    def length(self) -> int:
        return self.shared * self.inner


class Operation(ABC):
    name: ClassVar[str]
    flag: ClassVar[str]  # the prefix of its command-line options
    axes: ClassVar[tuple[str, ...]]
    orders: ClassVar[tuple[str, ...]]
    labels: ClassVar[Mapping[str, str]]  # what messages call the roles a, b and c
    synonyms: ClassVar[Mapping[str, tuple[str, ...]]]  # parameter names, by role
    usual_arguments: ClassVar[tuple[str, ...]]  # for a callable with no readable signature
    parameter_axes: ClassVar[tuple[str, ...]] = ()  # axes that are geometry rather than size

    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration

    @abstractmethod
    def operand_shapes(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        """The array shapes of `a`, `b`, the output `c`, and `bias` if there can be one."""

    @abstractmethod
    def sum_axes(self, shape: Shape) -> dict[str, int]:
        """The axes that are summed over, with their lengths."""

    @abstractmethod
    def factorings(self, shape: Shape) -> list[Factoring]: ...

    @abstractmethod
    def contract(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        """The result, with every sum done by `multiply` on stacks of matrices."""

    @abstractmethod
    def catalogue(self, name: str, level: Level) -> list[Shape]:
        """The shapes that exercise one idea. Every operation has the same names."""

    @abstractmethod
    def random_shape(self, pick: Callable[[int, int], int]) -> Shape: ...

    @abstractmethod
    def probe_shape(self, lanes: int, length: int, rest: int) -> Shape:
        """A shape whose first factoring has these sizes, with nothing but a shared axis."""

    @abstractmethod
    def parse_shape(self, text: str) -> Shape: ...

    @abstractmethod
    def shape_of(self, a: Array, b: Array, **parameters: Any) -> Shape:
        """The shape of a call with a user's own operands."""

    @abstractmethod
    def describe(self, shape: Shape) -> str: ...

    @abstractmethod
    def first_rows(self, shape: Shape, count: int) -> tuple[Shape, tuple[slice, ...]] | None:
        """A smaller batch, and the index that cuts it from `a` and from the output."""

    def parameters(self, shape: Shape, pairs: bool) -> dict[str, Any]:
        """The arguments other than arrays and scalars, by role."""
        return {}

    def limits(self, roles: Collection[str], pairs: bool = True) -> Limits:
        """The declared limits, and those of a kernel that takes only these roles."""
        declared = self.declaration
        for axis in (*declared.multiple_of, *declared.min_shape, *declared.max_shape):
            if axis not in self.axes:
                raise unknown(f"dimension of {self.name}", axis, self.axes)
        return Limits(declared.multiple_of, declared.min_shape, declared.max_shape)

    def fit(self, shape: Shape, limits: Limits) -> Shape:
        """A shape like this one that should lie inside the limits."""
        return limits.fit(shape)

    def is_possible(self, shape: Shape) -> bool:
        return True

    def may_be_touched(self, shape: Shape, a: Array, b: Array) -> Array | bool:
        """Outputs in which marked operand elements may meet zeros that are not operands."""
        return False

    def spread_bias(self, bias: Array) -> Array:
        """The bias, shaped to broadcast against the output."""
        return bias

    def length(self, shape: Shape) -> int:
        """The most terms that one output has."""
        return prod(self.sum_axes(shape).values())

    def outputs(self, shape: Shape) -> int:
        return prod(self.operand_shapes(shape)["c"])

    def work(self, shape: Shape) -> int:
        """Multiply-adds."""
        return self.outputs(shape) * self.length(shape)

    def elements(self, shape: Shape) -> int:
        return sum(map(prod, self.operand_shapes(shape).values()))

    def is_empty(self, shape: Shape) -> bool:
        return self.work(shape) == 0
