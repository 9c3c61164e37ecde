"""Generates a C++ adapter that takes plain arrays and calls a function of `std::vector`s."""

import ctypes
from collections.abc import Callable
from pathlib import Path

from pytest_gemm.kernels.native.prototype import CType, Pointer, Prototype, StdVector, dereferenced

ADAPTER = "pytest_gemm_adapter"
BOUNDS_CHECKS = "-D_GLIBCXX_ASSERTIONS"  # Copies have no guard pages, so libstdc++ checks indices.
NOTE = "its vectors are copies, so an access out of bounds shows only if it goes through operator[]"
_RESULT = "result"
_FLAT, _NESTED = "pytest_gemm::Array", "pytest_gemm::Rows"  # These are defined in vectors.h.


def takes_vectors(prototype: Prototype) -> bool:
    """Return whether at least two parameters are vectors, as a kernel's inputs would be."""
    types = (dereferenced(parameter.type) for parameter in prototype.parameters)
    return sum(isinstance(type, StdVector) for type in types) >= 2


def is_flat(type: CType) -> bool:
    """Return whether the adapter copies a parameter of this type into a vector of numbers."""
    return type.spelling.startswith(_FLAT)


def is_nested(type: CType) -> bool:
    """Return whether the adapter copies a parameter of this type into a vector of rows."""
    return type.spelling.startswith(_NESTED)


def is_copied(type: CType) -> bool:
    return is_flat(type) or is_nested(type)


def adapter_for(prototype: Prototype) -> str:
    """Return the source of the adapter. A vector that is returned becomes its last parameter."""
    parameters, copies_in, arguments, copies_out = [], [], [], []
    for position, (name, type) in enumerate(prototype.parameters):
        name = name or f"unnamed_{position}"
        if not isinstance(vector := dereferenced(type), StdVector):
            parameters.append(f"{type.spelling} {name}")
            arguments.append(name)
            continue
        is_written = isinstance(type, Pointer) and not type.to_const
        is_by_pointer = isinstance(type, Pointer) and not type.is_reference
        copy = "by_rows" if vector.is_nested else "flat"
        parameters.append(_array_parameter(vector, name, is_written))
        copies_in.append(f"auto {name}_copy = pytest_gemm::{copy}({name});")
        arguments.append(f"&{name}_copy" if is_by_pointer else f"{name}_copy")
        if is_written:
            copies_out.append(f"pytest_gemm::store({name}_copy, {name});")
    call = f"{prototype.name}({', '.join(arguments)})"
    if isinstance(prototype.returns, StdVector):
        parameters.append(_array_parameter(prototype.returns, _RESULT, is_written=True))
        call = f"pytest_gemm::store({call}, {_RESULT})"
    body = "\n".join([*copies_in, f"{call};", *copies_out])
    helpers = Path(__file__).with_name("vectors.h").read_text()
    return f"{helpers}\nvoid {ADAPTER}({', '.join(parameters)}) {{\n{body}\n}}\n"


def with_size_check(function: Callable[..., None], library: Path) -> Callable[..., None]:
    """Return a function that raises ValueError if a call leaves an output of the wrong size."""
    sizes = (ctypes.c_long * 2).in_dll(ctypes.CDLL(str(library)), "pytest_gemm_sizes")

    def call(*values: object) -> None:
        sizes[:] = [0, 0]
        function(*values)
        if sizes[0] != sizes[1]:
            raise ValueError(f"an output vector has {sizes[0]} elements, and needs {sizes[1]}")

    return call


def _array_parameter(vector: StdVector, name: str, is_written: bool) -> str:
    element = vector.element if is_written else f"const {vector.element}"
    return f"{_NESTED if vector.is_nested else _FLAT}<{element}> {name}"
