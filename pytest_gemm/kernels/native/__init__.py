"""Kernels in libraries and in C source, called through ctypes on the operands' own memory."""

from collections.abc import Callable
from pathlib import Path

from pytest_gemm.kernels.native.blas import blas_kernel, find_routines, routine_named
from pytest_gemm.kernels.native.c_function import c_kernel
from pytest_gemm.kernels.native.library import SharedLibrary
from pytest_gemm.kernels.native.source import library_kernel, source_kernel
from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.settings import Target

_HOW_TO_DECLARE = (
    "declare its parameters in order, as in --gemm-declare args=a,b,c,m,n,k;"
    " the other roles are alpha, beta, lda, ldb and ldc"
)


def load_library(target: Target, place: str, name: str) -> Callable[..., None]:
    """One routine of a library, or with no name all of its BLAS GEMM routines."""
    declaration = parse_declaration(target.keys)
    library = SharedLibrary(place, Path(target.directory))
    if name:
        library.require(name)
        routine = None if declaration.args else routine_named(name)
        if not routine and (typed := library_kernel(library, name, declaration, target.flag)):
            return typed
    if declaration.op not in (None, "gemm") or declaration.batched:
        raise UsageError("a convolution or a batched product needs the types; compile with -g")
    if name:
        if routine:
            return blas_kernel(library, [routine], declaration)
        if declaration.args:
            return c_kernel(library, name, declaration)
        raise UsageError(f"{name} is not a BLAS name, so compile it with -g, or {_HOW_TO_DECLARE}")
    if declaration.args:
        raise UsageError(f"`args` describes one function; name it, as in {place}:FUNCTION")
    if routines := find_routines(library):
        return blas_kernel(library, routines, declaration)
    similar = ", ".join(library.product_names()[:8])
    found = f" (it has {similar})" if similar else ""
    raise UsageError(
        f"it defines no CBLAS or Fortran GEMM routine{found};"
        f" name a function as {place}:FUNCTION, and {_HOW_TO_DECLARE}"
    )


def load_source(target: Target, place: str, name: str) -> Callable[..., None]:
    return source_kernel(
        place, name, Path(target.directory), parse_declaration(target.keys), target.flag
    )
