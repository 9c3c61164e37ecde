"""The start of a standalone script: it defines `kernel` with ctypes alone."""

from collections.abc import Iterable
from types import ModuleType

from pytest_gemm.kernels.native.library import SharedLibrary
from pytest_gemm.kernels.provenance import quoted


def prelude(library: SharedLibrary, modules: Iterable[ModuleType], kernel: str) -> str:
    """Quotes the functions that made the call, so that a script cannot make another."""
    opening = (
        f"import ctypes\n\nlibrary = ctypes.CDLL({library.location!r})\nInexpressible = ValueError"
    )
    functions = [text for module in modules for text in quoted(module)]
    return "\n\n\n".join([opening, *functions, kernel])
