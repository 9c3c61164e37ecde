"""A compiled function's parameters, with their types as the compiler understood them."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class CType:
    """On its own, one that nothing can be passed as: void, a union, a class of the library's."""

    spelling: str  # as it was written, without a top-level qualifier
    size: int = 0


@dataclass(frozen=True)
class Number(CType):
    dtype: str = ""  # its name in NumPy or ml_dtypes
    in_integer: bool = False  # a float whose bits are kept in an integer, as in CUDA's `half`
    constants: tuple[tuple[str, int], ...] = ()  # of an enumeration

    @property
    def is_whole(self) -> bool:
        return self.dtype.startswith(("int", "uint", "bool"))


@dataclass(frozen=True)
class Pointer(CType):
    target: CType = CType("void")
    to_const: bool = False
    is_reference: bool = False


@dataclass(frozen=True)
class Row(CType):
    """An array of one dimension."""

    element: CType = CType("void")
    length: int | None = None  # None where it varies


@dataclass(frozen=True)
class Vector(CType):
    """A `std::vector` of numbers, or of vectors of them."""

    element: str = ""  # as it is spelled
    is_nested: bool = False


class Variable(NamedTuple):
    name: str  # empty for a parameter that has none
    type: CType
    offset: int = 0  # of a field


@dataclass(frozen=True)
class Record(CType):
    name: str = ""  # with its namespaces, and behind any typedef
    fields: tuple[Variable, ...] = ()
    is_plain: bool = True  # it has no destructor, copy constructor, base or bit-field


@dataclass(frozen=True)
class Prototype:
    name: str  # with its namespaces and template arguments
    parameters: tuple[Variable, ...]
    returns: CType = CType("void")
    file: str = ""  # where it is defined
    addresses: tuple[int, ...] = ()  # in its library; none if it was only ever inlined

    def __str__(self) -> str:
        each = (f"{one.type.spelling} {one.name}".strip() for one in self.parameters)
        return f"{self.name}({', '.join(each)})".replace("* ", "*").replace("& ", "&")


def innermost(of: CType) -> CType:
    """What is left behind every pointer and array."""
    if isinstance(of, Pointer):
        return innermost(of.target)
    return innermost(of.element) if isinstance(of, Row) else of
