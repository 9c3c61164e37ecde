"""One call of a C function. Standalone scripts quote these functions, so they need only ctypes."""

import ctypes
from collections.abc import Sequence
from typing import Any


def call_c(function: Any, roles: Sequence[str], values: Sequence[Any]) -> None:
    output = values[roles.index("c")].dtype
    function(*(c_argument(role, value, output) for role, value in zip(roles, values, strict=True)))


def c_argument(role: str, value: Any, output: Any) -> Any:
    """Sizes go in 64 bits, of which a function that takes `int` reads the low half."""
    if role in ("a", "b", "c", "bias"):
        return ctypes.c_void_p(value.ctypes.data if hasattr(value, "ctypes") else value.data.ptr)
    if role not in ("alpha", "beta") or output.kind in "iu":
        return ctypes.c_int64(value)
    real = ctypes.c_double if output.name in ("float64", "complex128") else ctypes.c_float
    if output.kind != "c":
        return real(value)
    pair = type("Complex", (ctypes.Structure,), {"_fields_": [("real", real), ("imag", real)]})
    return pair(value.real, value.imag)
