"""Describes the parameters of a C, C++ or CUDA function, with their types."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class CType:
    """A C type. No value can be passed for this base class, which covers void and unions."""

    spelling: str  # as it was written, without a top-level qualifier
    size: int = 0


@dataclass(frozen=True)
class Number(CType):
    dtype: str = ""  # its name in NumPy or ml_dtypes
    is_stored_as_integer: bool = False  # CUDA's `half` keeps its bits in an unsigned short.

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith(("int", "uint", "bool"))


@dataclass(frozen=True)
class ScalarLike(CType):
    """An alpha or beta of unknown type, which follows the dtype of another parameter's array."""

    position: int = 0  # of that parameter


@dataclass(frozen=True)
class Pointer(CType):
    target: CType = CType("void")
    to_const: bool = False
    is_reference: bool = False


@dataclass(frozen=True)
class CArray(CType):
    """A one-dimensional C array."""

    element: CType = CType("void")
    length: int | None = None  # None for a variable-length array


@dataclass(frozen=True)
class StdVector(CType):
    """A `std::vector` of numbers, or of vectors of numbers."""

    element: str = ""  # the spelling of the number type
    is_nested: bool = False


class CVariable(NamedTuple):
    """A parameter of a function, or a field of a struct."""

    name: str  # empty for an unnamed parameter
    type: CType


@dataclass(frozen=True)
class Struct(CType):
    fields: tuple[CVariable, ...] = ()
    is_plain: bool = True  # It has no destructor, copy constructor, base class or bit-field.


@dataclass(frozen=True)
class Prototype:
    name: str  # with its namespaces and template arguments
    parameters: tuple[CVariable, ...]
    returns: CType = CType("void")
    file: str = ""  # where it is defined
    addresses: tuple[int, ...] = ()  # in its library; empty if every call was inlined
    symbol: str = ""  # its mangled name

    def __str__(self) -> str:
        parameters = (f"{type.spelling} {name}".strip() for name, type in self.parameters)
        return f"{self.name}({', '.join(parameters)})".replace("* ", "*").replace("& ", "&")


def dereferenced(type: CType) -> CType:
    """Return the target of a pointer or a reference, and any other type unchanged."""
    return type.target if isinstance(type, Pointer) else type


def innermost(type: CType) -> CType:
    """Return the type that remains when every level of pointer and array is removed."""
    if isinstance(type, Pointer):
        return innermost(type.target)
    return innermost(type.element) if isinstance(type, CArray) else type
