"""How kernels for an operation are called, apart from the arrays themselves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.variant import Variant

WEIGHTS = ("weight", "weights", "w", "wt", "weight_t")  # as parameters are named


class Use(Enum):
    """When a convention is tried, and what follows if the kernel is correct under it."""

    SUGGESTED = auto()  # The first call was wrong. The finding offers the declaration.
    ADOPTED_IF_REFUSED = auto()  # The first call was refused. The run goes on, with a note.
    ADOPTED_IF_WRONG = auto()  # The same, after any failure of the first call.
    ADMITS_SHAPES = auto()  # None of the user's shapes is allowed. The error offers it.


class Convention(NamedTuple):
    """Declaration keys that a kernel may have been written for, though it does not say so."""

    keys: Mapping[str, str]
    message: str  # what is true of a kernel that is correct under these keys
    use: Use = Use.SUGGESTED
    kind: str = "interface"  # of the finding that suggests it
    hints: Collection[str] = ()  # names of the second factor that adopt it without a refusal
    changes_types: bool = False  # of an argument, where others change only the arrays' shapes
    changes_rank: bool = False  # of an operand, which is tried only if the usual rank never works
    without: str = ""  # a parameter that the kernel must lack
    refinements: tuple["Convention", ...] = ()  # to add, if the kernel takes these operands

    @property
    def declaration(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.keys.items())

    @property
    def is_adopted(self) -> bool:
        return self.use in (Use.ADOPTED_IF_REFUSED, Use.ADOPTED_IF_WRONG)

    def refined(self) -> Iterator["Convention"]:
        for refinement in self.refinements:
            keys, message = (
                {**self.keys, **refinement.keys},
                f"{self.message}; {refinement.message}",
            )
            yield refinement._replace(keys=keys, message=message)


class Clues(NamedTuple):
    """What a kernel's signature and code show about the inputs that it may accept."""

    roles: frozenset[str]
    second_factor: str  # the name of that parameter, in lower case
    declared_keys: Collection[str]
    words: Collection[str]  # the strings in its code
    inspects_rank: bool  # Its code looks at how many axes its operands have.
    takes_tuples: bool  # for stride, padding and dilation


@dataclass(frozen=True, kw_only=True)
class Interface(ABC):
    """The parameters, memory orders and calling conventions that kernels for an operation have."""

    parameter_names: Mapping[str, tuple[str, ...]]  # by role, for all but the arrays
    usual_arguments: tuple[str, ...]  # the roles of a callable with no readable signature
    orders: tuple[str, ...]  # the memory orders that are tested
    example_arguments: str | None = None  # a value of `args` for messages, if not the usual one
    conventions: Callable[[], Iterable[Convention]] = tuple  # the likeliest first
    untried_forms: tuple[str, ...] = ()  # of input that kernels often take; reports list them
    routes: tuple[str, ...] = ()  # other ways to spell a parameter, such as `padding="same"`

    @abstractmethod
    def arguments(self, shape: Shape, takes_tuples: bool, route: str = "") -> dict[str, Any]:
        """Return the arguments other than arrays, alpha and beta, by role."""

    @property
    def size_axes(self) -> Mapping[str, str]:
        """The axis whose size each role such as `m` gets, where the operation is a product."""
        return {}

    @abstractmethod
    def shape_of(self, a: Array, b: Array, **keywords: Any) -> Shape:
        """Return the shape of a call with a user's own arrays. Raises `ValueError`."""

    def keywords(self, shape: Shape) -> dict[str, Any]:
        """Return what `shape_of` needs beside the factors."""
        return {}

    def converted(self, role: str, values: Array, source: Self) -> Array:
        """Return an operand in this kernel's axis order, given it in that of another kernel."""
        return values

    def roles_of_numbers(self, names: Sequence[str], taken: Collection[str]) -> dict[str, str]:
        """Return roles for required parameters whose names are not among `parameter_names`."""
        return {}

    def shape_for_route(self, shape: Shape, route: str) -> Shape:
        """Return the nearest shape that one of `routes` can spell."""
        return shape

    def may_refuse(self, shape: Shape, route: str) -> bool:
        """Return whether correct kernels differ on accepting this call."""
        return False

    def variants(self, clues: Clues) -> Iterable[Variant]:
        """Return other forms of input that a kernel may accept without declaring them."""
        return ()
