"""Converts Python values to C arguments, and makes the call.

Standalone scripts quote these functions, and import only `ctypes` and `functools` for them. So the
way to pass a parameter is a plain tuple and not a class. It is called the parameter's conversion:

    ("number", "c_int")                 a number of that ctypes type
    ("character",)                      a string of one letter, as a char
    ("bits", "float16")                 a 16-bit float that C stores in an integer
    ("complex", "c_float")              a complex number, by value
    ("like", 2)                         alpha or beta, as suits the dtype of the array at index 2
    ("pointer",)                        the address of an array
    ("rows",)                           an array that holds the address of each row
    ("reference", conversion)           the address of a value that is converted in that way
    ("struct", conversions)             a struct, from a tuple of its fields' values
    ("matrix", conversions, meanings)   a struct with a row-major matrix's address and sizes
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

Conversion = tuple[Any, ...]


def call_c(function: Any, conversions: Sequence[Conversion], values: Sequence[Any]) -> None:
    arguments = []
    for conversion, value in zip(conversions, values, strict=True):
        if conversion[0] == "like":
            conversion = scalar_conversion(values[conversion[1]].dtype)
        arguments.append(c_value(conversion, value))
    function(*arguments)


def scalar_conversion(dtype: Any) -> Conversion:
    """Return how alpha and beta are passed for an output of this dtype."""
    if dtype.kind in "iu":
        return "number", "c_int64"
    kind = "complex" if dtype.kind == "c" else "number"
    ctype = "c_double" if dtype.name in ("float64", "complex128") else "c_float"
    return kind, ctype


def c_value(conversion: Conversion, value: Any) -> Any:
    match conversion:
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
        case "matrix", conversions, meanings:
            known = {"data": value, "rows": value.shape[0], "columns": value.shape[-1]}
            known |= {"stride": value.strides[0] // value.itemsize, "size": value.size}
            return c_value(("struct", conversions), [known.get(name, 0) for name in meanings])
        case "struct", conversions:
            fields = [c_value(*pair) for pair in zip(conversions, value, strict=True)]
            return struct_type(*map(type, fields))(*fields)
    raise ValueError(f"unknown conversion {conversion}")


def address_of(value: Any) -> int:
    """Return the address of a NumPy or CuPy array. An integer is an address, and None is null."""
    if not hasattr(value, "shape"):
        return int(value or 0)
    return int(value.ctypes.data if hasattr(value, "ctypes") else value.data.ptr)


@functools.cache
def struct_type(*field_types: type) -> Any:
    fields = [(f"field_{index}", field_type) for index, field_type in enumerate(field_types)]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})
