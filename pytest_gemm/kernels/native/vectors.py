"""C++ text that calls a function of `std::vector`s, given plain arrays."""

import ctypes
from collections.abc import Callable
from pathlib import Path

from pytest_gemm.kernels.native.prototype import CType, Pointer, Prototype, Vector

ADAPTER = "pytest_gemm_adapter"
CHECKED = "-D_GLIBCXX_ASSERTIONS"  # copies have no protected pages, so an index is checked instead
NOTE = "; its vectors are copies, so a stray access shows only where it goes through operator[]"
_RESULT = "result"
_FLAT, _NESTED = "pytest_gemm::Array", "pytest_gemm::Rows"  # what the adapter takes for a vector


def takes_any(prototype: Prototype) -> bool:
    return sum(bool(_vector_in(one.type)) for one in prototype.parameters) >= 2


def is_flat(of: CType) -> bool:
    """Whether the adapter copies this parameter into a vector of numbers."""
    return of.spelling.startswith(_FLAT)


def is_nested(of: CType) -> bool:
    """Whether it copies it into a vector of rows."""
    return of.spelling.startswith(_NESTED)


def is_copied(of: CType) -> bool:
    return is_flat(of) or is_nested(of)


def adapter_for(prototype: Prototype) -> str:
    """It has the same parameters, and one more for a vector that is returned."""
    parameters, before, passed, after = [], [], [], []
    for place, (name, of, _) in enumerate(prototype.parameters):
        name = name or f"unnamed_{place}"
        if (vector := _vector_in(of)) is None:
            parameters.append(f"{of.spelling} {name}")
            passed.append(name)
            continue
        is_written = isinstance(of, Pointer) and not of.to_const
        parameters.append(_array(vector, name, is_written))
        before.append(f"auto {name}_copy = pytest_gemm::{_filling(vector)}({name});")
        passed.append("&" * (isinstance(of, Pointer) and not of.is_reference) + f"{name}_copy")
        after += [f"pytest_gemm::store({name}_copy, {name});"] * is_written
    call = f"{prototype.name}({', '.join(passed)})"
    if isinstance(prototype.returns, Vector):
        parameters.append(_array(prototype.returns, _RESULT, is_written=True))
        call = f"pytest_gemm::store({call}, {_RESULT})"
    body = "\n".join([*before, f"{call};", *after])
    helpers = Path(__file__).with_name("vectors.h").read_text()
    return f"{helpers}\nvoid {ADAPTER}({', '.join(parameters)}) {{\n{body}\n}}\n"


def checking_sizes(function: Callable[..., None], library: Path) -> Callable[..., None]:
    sizes = (ctypes.c_long * 2).in_dll(ctypes.CDLL(str(library)), "pytest_gemm_sizes")

    def call(*values: object) -> None:
        sizes[:] = [0, 0]
        function(*values)
        if sizes[0] != sizes[1]:
            raise ValueError("it leaves a vector of {} elements, not {}".format(*sizes))

    return call


def _vector_in(of: CType) -> Vector | None:
    held = of.target if isinstance(of, Pointer) else of
    return held if isinstance(held, Vector) else None


def _filling(vector: Vector) -> str:
    return "by_rows" if vector.is_nested else "flat"


def _array(vector: Vector, name: str, is_written: bool) -> str:
    kind = _NESTED if vector.is_nested else _FLAT
    return f"{kind}<{'const ' * (not is_written)}{vector.element}> {name}"
