"""Makes a crash in a compiled kernel print its source line."""

import ctypes
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_gemm.kernels.native.driver import C, host_compiler, support_library
from pytest_gemm.model.errors import Unavailable

_HANDLER = Path(__file__).with_name("crash_line.c")


def print_source_line_on_crash(function: Any) -> None:
    """Install a signal handler for the library that holds a ctypes function."""
    with suppress(Unavailable):  # A shared library can be checked without a compiler.
        handler = support_library(host_compiler(C), C, _HANDLER)
        ctypes.CDLL(str(handler)).watch(function)
