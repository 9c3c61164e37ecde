"""One call of a C function whose types are known. Standalone scripts quote these functions.

A form says how a value is passed: `("number", "c_int")`, `("pointer",)`, `("rows",)` for a pointer
to each row, `("record", forms)`, `("matrix", forms, meanings)`, or `("reference", form)`.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

Form = tuple[Any, ...]


def call_typed(function: Any, forms: Sequence[Form], values: Sequence[Any]) -> None:
    function(*(c_value(form, value) for form, value in zip(forms, values, strict=True)))


def c_value(form: Form, value: Any) -> Any:
    kind, *details = form
    if kind == "number":  # which a scale for a whole tensor may be
        return getattr(ctypes, details[0])(value.item() if hasattr(value, "shape") else value)
    if kind == "bits":  # of a narrow float, which C holds in an integer
        import numpy

        return ctypes.c_uint16(numpy.array(value, details[0]).view("u2").item())
    if kind == "complex":
        return c_record([getattr(ctypes, details[0])(part) for part in (value.real, value.imag)])
    if kind == "reference":
        return ctypes.pointer(c_value(details[0], value))
    if kind == "pointer":
        return ctypes.c_void_p(address_of(value))
    if kind == "rows":
        starts = [address_of(value) + row * value.strides[0] for row in range(len(value))]
        return ctypes.cast((ctypes.c_void_p * len(starts))(*starts), ctypes.c_void_p)
    if kind == "matrix":
        known = {"data": value, "rows": value.shape[0], "columns": value.shape[-1]}
        known |= {"step": value.strides[0] // value.itemsize, "size": value.size}
        value = [known.get(meaning, 0) for meaning in details[1]]
    return c_record([c_value(one, part) for one, part in zip(details[0], value, strict=True)])


def address_of(value: Any) -> int:
    if not hasattr(value, "shape"):
        return int(value or 0)
    return int(value.ctypes.data if hasattr(value, "ctypes") else value.data.ptr)


def c_record(parts: Sequence[Any]) -> Any:
    fields = [(f"field_{place}", type(part)) for place, part in enumerate(parts)]
    return type("Record", (ctypes.Structure,), {"_fields_": fields})(*parts)
