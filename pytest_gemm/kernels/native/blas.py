"""The GEMM routines of a BLAS library, as one kernel."""

import ctypes
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

from pytest_gemm.kernels import strides
from pytest_gemm.kernels.native import blas_call
from pytest_gemm.kernels.native.library import SharedLibrary
from pytest_gemm.kernels.native.prelude import prelude
from pytest_gemm.kernels.provenance import Provenance, Route, attach
from pytest_gemm.model.declaration import Declaration, kernel
from pytest_gemm.model.errors import Inexpressible, Unavailable, UsageError
from pytest_gemm.model.formats import Array

_DTYPES = {"s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}
# Without its underscore `sgemm` could be anyone's C function, such as `bli_sgemm`.
_NAMES = {
    "cblas": re.compile(r"(?P<prefix>\w*)cblas_(?P<letter>[sdcz])gemm(_?64_?)?"),
    "fortran": re.compile(r"(?P<prefix>(\w+_)?)(?P<letter>[sdcz])gemm(_|_64_?)"),
}
_CONJUGATES = {"conjugate-a": ("a",), "conjugate-b": ("b",), "conjugate-both": ("a", "b")}

_SCRIPT = """\
def kernel(a, b, c, alpha, beta, blas_route=""):
    names = {names!r}
    name, route = choose_routine(names, blas_route or "", c.dtype.name)
    call_blas(library[name], a, b, c, alpha, beta, route)
"""


@dataclass(frozen=True)
class Routine:
    name: str
    interface: str  # cblas or fortran
    letter: str
    prefix: str

    @property
    def dtype(self) -> str:
        return _DTYPES[self.letter]


def routine_named(name: str) -> Routine | None:
    for interface, pattern in _NAMES.items():
        if match := pattern.fullmatch(name):
            return Routine(name, interface, match["letter"], match["prefix"])
    return None


def find_routines(library: SharedLibrary) -> list[Routine]:
    """For each interface and format, the one with the plainest name."""
    usual = [form.format(letter) for form in ("cblas_{}gemm", "{}gemm_") for letter in _DTYPES]
    names = [*filter(library.defines, usual), *library.product_names()]
    found = list(filter(None, map(routine_named, names)))
    if not found:
        return []
    # Under any other prefix are the library's internals, which take other arguments.
    prefix = min(found, key=lambda routine: routine.interface != "cblas").prefix
    plainest = {(one.interface, one.letter): one for one in found[::-1] if one.prefix == prefix}
    return [plainest[key] for key in product(_NAMES, _DTYPES) if key in plainest]


def integer_bits(library: SharedLibrary, routine: Routine) -> int | None:
    """Ask `isamax` about a length that is 3 in 32 bits and negative in 64. Both are harmless."""
    name = routine.name.replace(f"{routine.letter}gemm", "isamax")
    if not library.defines(name):
        return None
    length, step = ctypes.c_int64(3 - 2**32), ctypes.c_int64(1)
    values = (ctypes.c_float * 3)(1, 2, 3)
    if routine.interface == "fortran":
        index = library.handle[name](ctypes.byref(length), values, ctypes.byref(step))
    else:
        index = library.handle[name](length, values, step)
    return 32 if index > 0 else 64


def blas_kernel(
    library: SharedLibrary, routines: list[Routine], declaration: Declaration
) -> Callable[..., None]:
    """CBLAS is called where there is one. Fortran and the conjugates are its other routes."""
    if sys.byteorder != "little" or sys.maxsize < 2**32:
        raise Unavailable("BLAS libraries are called only on 64-bit little-endian machines")
    dtypes = [dtype for dtype in _DTYPES.values() if any(one.dtype == dtype for one in routines)]
    _check_declared_formats(declaration, dtypes)
    names = {(one.interface, one.dtype): one.name for one in routines}
    functions = {name: library.handle[name] for name in names.values()}
    interfaces = list(dict.fromkeys(interface for interface, _ in names))
    bits = integer_bits(library, routines[0])

    def gemm(
        a: Array, b: Array, c: Array, alpha: complex, beta: complex, blas_route: str | None = None
    ) -> None:
        if not a.dtype == b.dtype == c.dtype:
            raise Inexpressible("BLAS takes A, B and C in one format")
        if bits != 64 and max(*a.shape, *b.shape) >= 2**31:
            raise Inexpressible("a size does not fit its 32-bit integers")
        name, route = blas_call.choose_routine(names, blas_route or "", c.dtype.name)
        blas_call.call_blas(functions[name], a, b, c, alpha, beta, route)

    conjugating = [
        Route(f"{one}+{which}", _CONJUGATES[which])
        for one, which in product(interfaces, _CONJUGATES)
    ]
    width = f", with {bits}-bit integers" if bits else ""
    script = _SCRIPT.format(names=names)
    provenance = Provenance(
        prelude(library, [strides, blas_call], script),
        note=f"called through {', '.join(names.values())}{width}",
        routes=(*map(Route, interfaces[1:]), *conjugating),
    )
    declare = kernel(
        op="gemm", dtypes=dtypes, layouts="row,col,padded", promises="alpha_zero", arrays="numpy"
    )
    return attach(declare(gemm), provenance)


def _check_declared_formats(declaration: Declaration, dtypes: list[str]) -> None:
    for formats in declaration.dtypes:
        if formats.input.name not in dtypes or not formats.a == formats.b == formats.c:
            raise UsageError(f"dtypes: it has routines for {', '.join(dtypes)}, not for {formats}")
