"""What every other folder needs to know about an operation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from math import prod
from random import Random
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from pytest_gemm.model.case import FACTORS, FIRST, OUTPUT, SECOND, Case
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.formats import Array, Format, Formats
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import ArrayShape, Limits, Shape, sizes_of

MatrixProduct = Callable[[Array, Array], Array]
WEIGHTS = ("weight", "weights", "w", "wt", "weight_t")  # as parameters are named


class Operand(NamedTuple):
    """One row of an operation's table. One that is neither a factor nor the output is an extra."""

    role: str
    label: str  # what messages call it
    names: tuple[str, ...]  # of the parameters that take it
    shape: Callable[[Shape], ArrayShape]
    format: Callable[[Formats], Format]
    strided: bool = True  # False keeps it dense and row-major, wherever it is placed
    is_vector: bool = False
    is_a_companion: bool = False  # of a factor, as a scale is: it is drawn and passed with it
    may_repeat: bool = True  # whether a stride of 0 would leave its data as exact as it was drawn
    # For extras:
    adds: Callable[[Array], Array] | None = None  # its values, as they add to the output
    draw: Callable[[np.random.Generator, ArrayShape], Array] | None = None  # if not as for C
    neutral: float = 0  # what it holds for a kernel that requires it, when it is not in use
    derived: Callable[[Shape], Array] | None = None  # its values, if the shape alone fixes them


class Convention(NamedTuple):
    """Keys that a kernel may have been written for."""

    keys: Mapping[str, str]
    message: str  # what is so, if it is right under them
    kind: str = "interface"
    is_adopted: bool = False  # if the usual call is refused; otherwise it is only suggested
    hints: Collection[str] = ()  # names of the second factor that adopt it without a refusal
    changes_types: bool = False  # of an argument, where others change only the operands' shapes
    without: str = ""  # a parameter that the kernel must lack
    refinements: tuple["Convention", ...] = ()  # to add to it, if the kernel takes its operands

    @property
    def declaration(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.keys.items())

    def refined(self) -> Iterator["Convention"]:
        for one in self.refinements:
            yield one._replace(
                keys={**self.keys, **one.keys}, message=f"{self.message}; {one.message}"
            )


class Experiments(Protocol):
    """Runs a failing case again at other shapes."""

    def passes(self, shape: Shape) -> bool: ...

    def wrong_result(self, shape: Shape) -> tuple[Shape, Array, Array, Array] | None:
        """The shape that was sent, the two factors and what came back, if that is wrong."""


class Factoring(NamedTuple):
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
    mixes_rest: bool = False  # an output has terms from several columns, even with `inner` at 1

    @property
    def length(self) -> int:
        return self.shared * self.inner


class Operation(ABC):
    name: str
    flag: ClassVar[str]  # the prefix of its command-line options
    axes: tuple[str, ...]
    parameter_axes: tuple[str, ...] = ()  # axes that are geometry rather than size
    plane: tuple[str, ...]  # two axes whose exchange keeps the count of outputs
    independent_axes: tuple[str, ...] = ()  # along which no output depends on another's operands
    orders: ClassVar[tuple[str, ...]]
    parameter_names: ClassVar[Mapping[str, tuple[str, ...]]]  # by role, for all but the operands
    usual_arguments: tuple[str, ...]  # for a callable with no readable signature
    differentiates = ""  # the role in `forward` of the operand whose gradient this is
    data_families: Collection[str] | None = None  # that it can be judged on, if not all
    example_arguments: ClassVar[str | None] = None  # for a message, if not the usual ones

    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration
        rows = self.table()
        self.operands = {row.role: row for row in rows}
        self.labels = {row.role: row.label for row in rows}
        self.derived = [row.role for row in rows if row.derived]  # passed in every call
        self.companions = [row.role for row in rows if row.is_a_companion]
        others = (*FACTORS, OUTPUT, *self.derived, *self.companions)
        self.extras = [role for role in self.operands if role not in others]
        self.synonyms = {row.role: row.names for row in rows} | dict(self.parameter_names)
        # Every case asks, and most shapes have many cases.
        for name in ("operand_shapes", "length", "work", "elements", "cost", "quantities"):
            setattr(self, name, lru_cache(4096)(getattr(self, name)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.declaration,)

    def declaring(self, declaration: Declaration) -> "Operation":
        """The same for a kernel that is declared otherwise."""
        return type(self)(declaration)

    @property
    def forward(self) -> "Operation":
        """What the kernel is called for. It is another where this is a gradient of that."""
        return self

    # The mathematics

    @abstractmethod
    def table(self) -> list[Operand]:
        """The two factors, the output, and any extras."""

    def multiplied(self, shape: Shape, operands: Mapping[str, Array]) -> tuple[Array, Array]:
        """The values that the two factors stand for, once any scales have been applied."""
        return operands[FIRST], operands[SECOND]

    def as_passed(self, role: str, values: Array) -> Array:
        """An operand as it lies in memory, where codes may share bytes."""
        return values

    def added(self, role: str, shape: Shape, values: Array) -> Array:
        """An extra that adds to the output, shaped to do so."""
        adds = self.operands[role].adds
        assert adds
        return adds(values)

    is_quantised = False  # its data is drawn as codes, and only exact data has no `doubts`
    has_doubts = False

    def doubts(self, case: Case, operands: Mapping[str, Array], is_exact: bool) -> dict[str, Array]:
        """By factor, how far a right kernel's own `multiplied` may be off, if it `has_doubts`."""
        return {}

    def bias_axis(self) -> int:
        """That of the output along which a bias lies."""
        return -1

    def as_matrices(self, shape: Shape, a: Array, b: Array) -> tuple[Array, Array] | None:
        """Two stacks of matrices whose product is the result as it stands, if there are such."""
        return None

    @abstractmethod
    def contract(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        """The result, with every sum done by `multiply` on stacks of matrices."""

    @abstractmethod
    def sum_axes(self, shape: Shape) -> dict[str, int]:
        """The axes that are summed over, with their lengths."""

    @abstractmethod
    def factorings(self, shape: Shape) -> list[Factoring]: ...

    def may_be_touched(self, shape: Shape, a: Array, b: Array) -> Array | bool:
        """Outputs in which marked operand elements may meet zeros that are not operands."""
        return False

    # Shapes

    @property
    @abstractmethod
    def timed_shapes(self) -> Mapping[str, tuple[str, ...]]:
        """Sets by name. The first is the default."""

    @abstractmethod
    def catalogue(self, name: str, level: Level) -> list[Shape]:
        """The shapes that exercise one idea. Every operation has the same names."""

    @abstractmethod
    def random_shape(self, pick: Callable[[int, int], int]) -> Shape: ...

    @abstractmethod
    def shape_anywhere(self, rng: Random, like: Shape = None) -> Shape:
        """With each axis from any class of size. It has batch axes if `like` has."""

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
    def is_possible(self, shape: Shape) -> bool: ...

    @abstractmethod
    def limits(self, roles: Collection[str], pairs: bool = True) -> Limits:
        """The declared limits, and those of a kernel that takes only these roles."""

    @abstractmethod
    def first_rows(self, shape: Shape, count: int) -> Shape | None:
        """A smaller batch, each of whose operands is the leading corner of the larger one's."""

    def other_geometry(self, shape: Shape) -> dict[str, int]:
        """Other values of its parameters, under which every operand keeps its sizes."""
        return {}

    def lengths(self, shape: Shape) -> dict[str, int]:
        """The sizes that are not geometry."""
        return {axis: n for axis, n in sizes_of(shape).items() if axis not in self.parameter_axes}

    def length(self, shape: Shape) -> int:
        """The most terms that one output has."""
        return prod(self.sum_axes(shape).values())

    def outputs(self, shape: Shape) -> int:
        return prod(self.operand_shapes(shape)[OUTPUT])

    def work(self, shape: Shape) -> int:
        """Multiply-adds."""
        return self.outputs(shape) * self.length(shape)

    def elements(self, shape: Shape) -> int:
        return sum(map(prod, self.operand_shapes(shape).values()))

    def is_empty(self, shape: Shape) -> bool:
        return self.work(shape) == 0

    def operand_shapes(self, shape: Shape) -> dict[str, ArrayShape]:
        return {role: row.shape(shape) for role, row in self.operands.items()}

    def cost(self, shape: Shape) -> float:
        """Of checking a call, in tiny calls, for a kernel of BLAS speed."""
        return 1 + self.elements(shape) / 30_000 + self.work(shape) / 3_000_000

    def footprint(self, shape: Shape) -> int:
        """The elements that a simple kernel holds while it works."""
        return self.elements(shape)

    # Calling

    lowered_as: ClassVar[str] = "{}"  # what `contract` is called, given the name of `multiply`

    @abstractmethod
    def parameters(self, shape: Shape, pairs: bool, route: str = "") -> dict[str, Any]:
        """The arguments other than arrays and scalars, by role."""

    def roles_of_numbers(self, names: Sequence[str], taken: Collection[str]) -> dict[str, str]:
        """For required parameters whose names are not among its synonyms."""
        return {}

    @property
    def routes(self) -> tuple[str, ...]:
        """Other ways to spell some of its parameters."""
        return ()

    def by_route(self, shape: Shape, route: str) -> Shape:
        """The nearest shape that can be spelled that way."""
        return shape

    def may_refuse(self, shape: Shape, route: str) -> bool:
        return False

    def keywords(self, shape: Shape) -> dict[str, Any]:
        """What `shape_of` needs beside the factors."""
        return {}

    def converted(self, role: str, values: Array, source: Self) -> Array:
        """An operand in the axis order that this kernel declares, from that of another."""
        return values

    # Diagnosis

    tile_axes: tuple[str, ...] = ()  # rows, columns and terms, where it has just those
    telling_shapes: ClassVar[str] = ""  # `is_telling` in words, where it asks for more
    other_products: ClassVar[Mapping[str, MatrixProduct]] = {}  # that it is mistaken for

    def quantities(self, shape: Shape) -> dict[str, int]:
        """By name, what a kernel may choose its path by: the axes, and what follows from them."""
        return sizes_of(shape)

    def mirrored(self, shape: Shape) -> Shape:
        """With the two axes of its plane exchanged, and all that belongs to each."""
        first, second = self.plane
        return shape._replace(**{first: getattr(shape, second), second: getattr(shape, first)})

    def is_telling(self, shape: Shape) -> bool:
        """Whether a fault could show. Conditions speak of such shapes alone."""
        return not self.is_empty(shape)

    def plainer(self, shape: Shape) -> list[Shape]:
        """The same sizes in simpler forms, the simplest first."""
        return []

    def extents(self, shape: Shape) -> tuple[int, ...]:
        """Of the loops that compute it. Its time grows at most in proportion to each."""
        return tuple(getattr(shape, axis, 1) for axis in self.axes)

    def shrunk(self, shape: Shape, axes: Collection[str], size: int) -> Shape:
        """With these axes at another size, and any others that must follow them."""
        return shape._replace(**dict.fromkeys(axes, size))

    def smallest(self, axis: str) -> int:
        return 1

    def tied_by(self, mode: str) -> list[tuple[str, str]]:
        """The axes that must be equal for operands to share memory in this way."""
        return []

    def batch_size(self, shape: Shape) -> int:
        """Of batch axes that a plain call lacks."""
        return 0

    def has_geometry(self, shape: Shape) -> bool:
        """Whether any parameter differs from its default."""
        return False

    def is_about_geometry(self, smallest: Shape, is_ragged: bool) -> bool:
        """Whether a fault that shrinks to this shape lies in the geometry, and not at an edge."""
        return False

    def misread_geometry(self, smallest: Shape, experiments: Experiments) -> str | None:
        """Which parameter a kernel gets wrong, and how."""
        return None

    def simpler_geometries(self) -> list[dict[str, int]]:
        """Values of `max_shape` that each rule one parameter out."""
        return []

    def other_conventions(self) -> Iterator[Convention]:
        """The likeliest first."""
        yield from ()

    def why_nothing_fits(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Declarations that may let in a shape which is refused, each with its condition."""
        yield from ()
