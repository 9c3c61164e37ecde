"""Finds the line of the user's host code, in C++ or in Python, that is calling the emulator."""

import ctypes
import functools
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from pytest_gemm.kernels.native.library import offset_of

_MAX_FRAMES = 64
_LIBRARY_PACKAGES = {
    *("cupy", "numba", "numpy", "pytest_gemm", "torch", "triton", "wrapt"),
    *sys.stdlib_module_names,
}
# nvcc reaches its toolkit's headers from its own folder, `bin`.
_LIBRARY_FILE = re.compile(
    r"/(bin/\.\.|nvidia/cu\w+|pytest_gemm|include/(c\+\+|cute|cutlass)|usr/include)/"
)
_LOCATION = re.compile(r".+:[1-9]\d*")
_backtrace = getattr(ctypes.CDLL(None), "backtrace", None)


class _Library(NamedTuple):
    file: str
    addresses: range


_libraries: list[_Library] = []


def add_library(library: ctypes.CDLL) -> None:
    """Look for the user's C++ in a library that was linked with host/runtime.cpp."""
    function, file = library.runtime_open, Path(library._name)
    base = (ctypes.cast(function, ctypes.c_void_p).value or 0) - offset_of(function)
    _libraries.append(_Library(str(file), range(base, base + file.stat().st_size)))


class HostLine:
    """Holds the call stack at its creation. Its text is the innermost `file:line` of the user's.

    Reading debug information is slow, so that waits until a finding needs the text.
    """

    def __init__(self) -> None:
        self._in_python = _python_line()
        self._return_addresses: list[int] = []
        if _libraries and _backtrace:
            stack = (ctypes.c_size_t * _MAX_FRAMES)()
            self._return_addresses = stack[: _backtrace(stack, _MAX_FRAMES)]

    def __str__(self) -> str:
        frames = list(self._native_frames())
        # A launch passes through nvcc's stubs, which are called by the kernel's host-side twin.
        stubs = [depth for depth, (name, _) in enumerate(frames) if "__device_stub_" in name]
        for _, location in frames[stubs[-1] + 2 if stubs else 0 :]:
            if (line := _LOCATION.match(location)) and not _LIBRARY_FILE.search(location):
                return line[0]
        return self._in_python or "the host code"

    def _native_frames(self) -> Iterator[tuple[str, str]]:
        """Yield the function and the location of each frame in a launcher, the innermost first."""
        for file, addresses in _libraries:
            inside = (address for address in self._return_addresses if address in addresses)
            if offsets := [hex(address - 1 - addresses.start) for address in inside]:
                with suppress(OSError):
                    yield from _frames_at(file, *offsets)


@functools.cache
def _frames_at(file: str, *offsets: str) -> list[tuple[str, str]]:
    command = ["addr2line", "--functions", "--inlines", "-e", file, *offsets]
    output = subprocess.run(command, capture_output=True, check=False).stdout
    lines = output.decode(errors="replace").splitlines()
    return list(zip(lines[::2], lines[1::2], strict=False))


def _python_line() -> str | None:
    """Return the innermost line outside libraries. The search ends where the kernel was called."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_qualname != "EmulatedGpu.call":
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARY_PACKAGES:
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None
