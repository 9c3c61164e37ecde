"""Loads kernels from shared libraries and from C or C++ source, and calls them through ctypes.

Every such kernel takes the same path. `prototype.py` describes its parameters, which come from
DWARF debug information or from the declared `args`. `binder.py` gives each parameter a role and a
passing convention, and `c_call.py` makes the call on the operands' own memory. A BLAS routine has a
fixed prototype, so it is a row of the table in `blas.py`. `driver.py` runs every compiler.
"""

from collections.abc import Callable
from pathlib import Path

from pytest_gemm.kernels.native.blas import ROUTINES, blas_kernel, find_symbols, parse_symbol
from pytest_gemm.kernels.native.exported import (
    find_prototype,
    kernel_from_args,
    kernel_from_prototype,
)
from pytest_gemm.kernels.native.library import SharedLibrary
from pytest_gemm.kernels.native.source import source_kernel
from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.settings import Target

_HOW_TO_DECLARE = (
    "declare its parameters in order, as in --gemm-declare args=a,b,c,m,n,k;"
    " the other roles are alpha, beta, lda, ldb and ldc, and for a gemv x, y, incx and incy"
)


def load_library(target: Target, place: str, name: str) -> Callable[..., None]:
    """Return the named function of a shared library, or with no name its BLAS routines."""
    declaration = parse_declaration(target.keys)
    library = SharedLibrary(place, Path(target.directory))
    blas_symbol = None if declaration.args else parse_symbol(name)
    if name:
        library.require(name)
        if not blas_symbol and (prototype := find_prototype(library, name)):
            return kernel_from_prototype(library, name, prototype, declaration, target.flag)
    routine = ROUTINES.get(declaration.op or "gemm")
    if routine is None or declaration.batched:
        raise UsageError(
            "a convolution or a batched product needs its parameter types; compile with -g"
        )
    if blas_symbol:
        return blas_kernel(library, [blas_symbol], declaration)
    if name and declaration.args:
        return kernel_from_args(library, name, declaration)
    if name:
        raise UsageError(f"{name} is not a BLAS name, so compile it with -g, or {_HOW_TO_DECLARE}")
    if declaration.args:
        raise UsageError(f"`args` describes a single function; name it, as in {place}:FUNCTION")
    if symbols := find_symbols(library, routine):
        return blas_kernel(library, symbols, declaration)
    if others := [other.name for other in ROUTINES.values() if find_symbols(library, other)]:
        raise UsageError(
            f"the library defines no {routine.name.upper()} routine; to check another,"
            f" pass --gemm-declare {' or '.join(f'op={name}' for name in others)}"
        )
    similar = ", ".join(library.symbols_containing()[:8])
    found = f" (it has {similar})" if similar else ""
    raise UsageError(
        f"the library defines no CBLAS or Fortran {routine.name.upper()} routine{found};"
        f" name a function as {place}:FUNCTION, and {_HOW_TO_DECLARE}"
    )


def load_source(target: Target, place: str, name: str) -> Callable[..., None]:
    """Compile a C or C++ file, and return the named function."""
    return source_kernel(
        place, name, Path(target.directory), parse_declaration(target.keys), target.flag
    )
