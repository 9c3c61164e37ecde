"""The shapes that an operation can have."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from random import Random
from typing import Literal, NamedTuple

from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Limits, Shape

# A catalogue lists the shapes that exercise one idea. It is empty for an operation that lacks it.
Catalogue = Literal[
    "first",  # one tiny shape, whose axes all differ
    "each-axis",  # every small size of each axis in turn
    "blocks",  # sizes around the usual block sizes
    "corners",  # every mix of ragged and aligned axes
    "vectors",  # axes of size 1
    "empty",  # axes of size 0
    "round",  # aligned on every axis
    "tiles",  # shapes that suit a kernel which takes only whole tiles
    "square",  # equal on every axis
    "gram",  # M = N, so that B can be the transpose of A
    "mixed",  # a few small shapes, to be crossed with layouts and scalars
    "deep",  # the same, with several blocks along one axis
    "round-sums",  # thin, with an aligned K
    "paths",  # sizes at which libraries switch to other code
    "large-paths",  # the larger of those
    "long-sums",  # few outputs, with thousands of products each
    "long-axis",  # one axis past 16 bits
    "large",  # large enough for threads
    "many-tiles",  # three tiles of 128×256 for each multiprocessor of any GPU
    "huge",  # an operand past 2³¹ bytes
    "past-2-31",  # an operand past 2³¹ elements
    "middle",  # every combination of small, middling and large axes
    "models",  # the layers of real models, and their neighbours
    "layers",  # the layers of well-known convolutional networks
    "geometry",  # strides, dilations, paddings and groups
    "batches",  # each arrangement of batch axes
    "middle-batches",  # batches of larger matrices
    "groups",  # each way to share rows among experts
    "scale-blocks",  # several blocks of scales, whole and ragged
    "every-code",  # room for every quantised value
    "configurations",  # two classes of size, so that an autotuner compiles little
    "stateful",  # shapes that share no operand size, so that each meets a cold cache
    "looped",  # shapes that are called many times
    "structured",  # shapes with room for sparse and repeated rows
    "fixture",  # what the fixtures hand to a user's own tests
]


class SizeProduct(int):
    """Marks a value of `ShapeSpace.quantities` as a product of other sizes, such as M·N.

    A condition may bound such a quantity, but states its factors in place of an exact value.
    """


class AxisRoles(NamedTuple):
    """What each axis of an operation's shapes does."""

    names: tuple[str, ...]
    plane: tuple[str, str]  # two axes that a kernel is likely to treat alike
    output: tuple[str, ...] = ()  # the axes of the output, if it is a matrix or a vector
    summed: str | None = None  # the axis that is summed over, if there is just one
    independent: tuple[str, ...] = ()  # along which no output depends on another's inputs
    batch_invariant: str | None = None  # along which the promise `batch_invariant` is tested
    geometry: tuple[str, ...] = ()  # the axes that are not lengths
    geometry_defaults: Mapping[str, int] = {}  # each is a `max_shape` that rules a parameter out
    non_degenerate: str = ""  # in words, where that means more than non-empty


class ShapeSpace(ABC):
    """Parses, validates, lists, draws and simplifies the shapes of one operation."""

    flag: str  # the prefix of its command-line options: `gemm` or `conv`

    @property
    @abstractmethod
    def axes(self) -> AxisRoles: ...

    @abstractmethod
    def parse(self, text: str) -> Shape:
        """Return the shape that a user has typed. Raises `UsageError`."""

    @abstractmethod
    def describe(self, shape: Shape) -> str:
        """Return the shape in words, for a report."""

    @abstractmethod
    def is_possible(self, shape: Shape) -> bool:
        """Return whether the operation is defined at a shape, whatever a kernel's limits."""

    @abstractmethod
    def limits(self, roles: Collection[str], takes_tuples: bool = True) -> Limits:
        """Return the declared limits, and those of a kernel that has only these parameters."""

    @abstractmethod
    def catalogue(self, name: Catalogue, level: Level) -> list[Shape]: ...

    @abstractmethod
    def timed(self) -> dict[str, list[Shape]]:
        """Return the sets of shapes that benchmarks use, by name. The first is the default."""

    @abstractmethod
    def draw(self, rng: Random, like: Shape | None = None) -> Shape:
        """Return a random shape, each axis from any class of size, with the axes of `like`."""

    @abstractmethod
    def probe(self, lanes: int, length: int, rest: int) -> Shape:
        """Return a shape whose first `Factoring` has these sizes, with `inner` at 1."""

    def simpler(self, shape: Shape) -> list[Shape]:
        """Return the same sizes in simpler forms, the simplest first."""
        return []

    def batch_size(self, shape: Shape) -> int:
        """Return the size of a batch axis that the kernel's plainest call lacks, or else 0."""
        return 0

    def quantities(self, shape: Shape) -> dict[str, int]:
        """Return the numbers by which a kernel may choose its code path, such as K and M·N."""
        return dict(shape.sizes)

    def loop_extents(self, shape: Shape) -> tuple[int, ...]:
        """Return the trip counts of a kernel's loops. Its time is at most linear in each."""
        return tuple(shape.sizes.get(axis, 1) for axis in self.axes.names)
