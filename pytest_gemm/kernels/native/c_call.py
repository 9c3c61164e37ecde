"""Converts Python values to C arguments, and makes the call.

Standalone scripts quote these functions, so they may use only `ctypes`, `functools` and each other.
For the same reason, the way to pass a parameter is a plain tuple, called its convention:

    ("number", "c_int")                 a number of that ctypes type
    ("character",)                      a string of one letter, as a char
    ("bits", "float16")                 a 16-bit float that C stores in an integer
    ("complex", "c_float")              a complex number, by value
    ("like", 2)                         alpha or beta, in the type that suits the third argument
    ("pointer",)                        the address of an array
    ("rows",)                           an array that holds the address of each row
    ("reference", convention)           the address of a value that is converted in that way
    ("struct", conventions)             a struct, from a tuple of its fields' values
    ("matrix", conventions, meanings)   a struct that holds a matrix's address and sizes
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

Convention = tuple[Any, ...]


def call_c(function: Any, conventions: Sequence[Convention], values: Sequence[Any]) -> None:
    arguments = []
    for convention, value in zip(conventions, values, strict=True):
        if convention[0] == "like":
            convention = scalar_convention(values[convention[1]].dtype)
        arguments.append(c_value(convention, value))
    function(*arguments)


def scalar_convention(dtype: Any) -> Convention:
    """Return how alpha and beta are passed for an output of this dtype."""
    if dtype.kind in "iu":
        return "number", "c_int64"
    is_double = dtype.char in "dD"
    return "complex" if dtype.kind == "c" else "number", "c_double" if is_double else "c_float"


def c_value(convention: Convention, value: Any) -> Any:
    match convention:
        case "number", ctype:  # A per-tensor scale arrives as an array of one element.
            return getattr(ctypes, ctype)(value.item() if hasattr(value, "shape") else value)
        case ("character",):
            return ctypes.c_char(value.encode())
        case ("pointer",):
            return ctypes.c_void_p(address_of(value))
        case "reference", inner:
            return ctypes.pointer(c_value(inner, value))
        case "bits", dtype:
            import numpy

            return ctypes.c_uint16(numpy.array(value, dtype).view("u2").item())
        case "complex", ctype:
            return c_value(("struct", [("number", ctype)] * 2), (value.real, value.imag))
        case ("rows",):
            starts = [address_of(value) + row * value.strides[0] for row in range(len(value))]
            return ctypes.cast((ctypes.c_void_p * len(starts))(*starts), ctypes.c_void_p)
        case "matrix", conventions, meanings:
            known = {"data": value, "rows": value.shape[0], "columns": value.shape[-1]}
            known |= {"stride": value.strides[0] // value.itemsize, "size": value.size}
            return c_value(("struct", conventions), [known.get(name, 0) for name in meanings])
        case "struct", conventions:
            fields = [c_value(*pair) for pair in zip(conventions, value, strict=True)]
            return struct_type(*map(type, fields))(*fields)
    raise ValueError(f"unknown passing convention {convention}")


def address_of(value: Any) -> int:
    """Return the address of a NumPy or CuPy array. None is a null pointer."""
    if not hasattr(value, "shape"):
        return int(value or 0)
    return int(value.ctypes.data if hasattr(value, "ctypes") else value.data.ptr)


@functools.cache
def struct_type(*field_types: type) -> Any:
    fields = [(f"field_{index}", field_type) for index, field_type in enumerate(field_types)]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})
