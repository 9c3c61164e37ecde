"""Chooses how to pass a value of each C type. `c_call.py` lists the conversions."""

import re

from pytest_gemm.kernels.native.c_call import Conversion
from pytest_gemm.kernels.native.prototype import (
    CArray,
    CType,
    CVariable,
    Number,
    Pointer,
    ScalarLike,
    Struct,
    dereferenced,
    innermost,
)
from pytest_gemm.model.errors import UsageError

_CTYPES = {"float32": "c_float", "float64": "c_double", "bool": "c_bool"}
# These are the usual names of the integer fields in a struct that holds a matrix.
_FIELD_NAMES = {
    "rows": r"(n|num)?_?rows?|height|h|m",
    "columns": r"(n|num)?_?col(umn)?s?|width|w|n",
    "stride": r"(row_)?stride|ld[a-z]?|step|pitch",
    "size": r"size|count|numel",
}


def conversion_for(name: str, type: CType) -> Conversion:
    """Return how to pass a parameter, or raise `UsageError` if ctypes cannot make its type."""
    match type:
        case Number(dtype=dtype) if dtype.startswith("complex"):
            return "complex", "c_float" if type.size == 8 else "c_double"
        case Number(is_stored_as_integer=True, size=2):
            return "bits", type.dtype
        case Number(dtype=dtype) if type.is_integer or dtype in _CTYPES:
            return "number", _CTYPES.get(dtype, f"c_{dtype}")
        case ScalarLike():
            return "like", type.position
        case Struct(is_plain=True):
            conversions = tuple(conversion_for(*field) for field in type.fields)
            meanings = matrix_fields(type)
            return ("matrix", conversions, meanings) if meanings else ("struct", conversions)
        case Pointer(target=target):
            if isinstance(target, Struct) or (type.is_reference and not isinstance(target, CArray)):
                return "reference", conversion_for(name, target)
            if not target.spelling.startswith("std::") or isinstance(target, Number):
                return ("rows",) if isinstance(target, Pointer) else ("pointer",)
    raise UsageError(
        f"nothing can be passed for {name}, of type {type.spelling};"
        " write a wrapper that takes pointers and sizes, and name the wrapper"
    )


def fields_of(type: CType) -> tuple[CVariable, ...]:
    """Return the fields of a struct that is passed by value or by pointer, or else nothing."""
    struct = dereferenced(type)
    return struct.fields if isinstance(struct, Struct) else ()


def matrix_fields(type: CType) -> tuple[str, ...]:
    """Return what each field means, if the type is a struct with a matrix's address and sizes."""
    meanings = tuple(_meaning_of(*field) for field in fields_of(type))
    return meanings if meanings.count("data") == 1 and {"rows", "columns"} <= set(meanings) else ()


def element_type(type: CType) -> CType | None:
    """Return the element type of the array that a parameter takes, or None if it takes none."""
    if meanings := matrix_fields(type):
        type = fields_of(type)[meanings.index("data")].type
    is_an_array = isinstance(type, Pointer) and not isinstance(innermost(type), Struct)
    return innermost(type) if is_an_array else None


def _meaning_of(name: str, type: CType) -> str:
    if isinstance(type, Pointer):
        return "data"
    matches = (key for key, names in _FIELD_NAMES.items() if re.fullmatch(names, name.lower()))
    return next(matches, "")
