"""Writes the start of a standalone script, which defines `kernel` without this package."""

from collections.abc import Iterable
from types import ModuleType

from pytest_gemm.kernels.native import c_call
from pytest_gemm.kernels.native.library import SharedLibrary
from pytest_gemm.kernels.provenance import quoted


def script_prelude(loading: str, kernel: str, modules: Iterable[ModuleType] = ()) -> str:
    """Join the text that loads the code, the functions that call it, and the kernel's definition.

    The functions are quoted from this package, so the script makes exactly the call that failed.
    """
    functions = [text for module in (c_call, *modules) for text in quoted(module)]
    return "\n\n\n".join([f"import ctypes, functools\n\n{loading}", *functions, kernel])


def loading_text(library: SharedLibrary) -> str:
    return f"library = ctypes.CDLL({library.location!r})"
