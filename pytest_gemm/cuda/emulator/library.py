"""A built kernel, loaded: its entry point, its variables and its line numbers."""

import ctypes
import functools
import re
import threading
from pathlib import Path

from pytest_gemm.cuda.emulator.areas import Area
from pytest_gemm.cuda.emulator.build import INCLUDE
from pytest_gemm.cuda.emulator.code import Code
from pytest_gemm.cuda.emulator.records import LaunchRecord, Space
from pytest_gemm.cuda.emulator.toolchain import Toolchain, run
from pytest_gemm.cuda.emulator.translate import DYNAMIC_SHARED, SHARED_SPACING
from pytest_gemm.model.errors import Unavailable

_SYMBOL = re.compile(r"^([0-9a-f]{16}) ([0-9a-f]{16}) ([bBdDrRuV]) (.*)$", re.MULTILINE)
_AFTER_SHARED = "emulator::after_shared"  # linked after the last shared variable


class Library(Code):
    def __init__(self, toolchain: Toolchain, path: Path) -> None:
        self._toolchain = toolchain
        self._path = path
        self._lock = threading.Lock()  # the runtime and shared memory are static
        try:
            self._handle = ctypes.CDLL(str(path))
        except OSError as error:
            raise Unavailable(f"cannot load the emulated kernel: {error}") from None
        self._handle.emulator_image.restype = ctypes.c_void_p
        self.static_shared: list[Area] = []
        self.dynamic_shared: int | None = None
        self.variables: list[Area] = []
        self._find_variables(image=self._handle.emulator_image())

    def _find_variables(self, image: int) -> None:
        listing = run(
            self._toolchain.nm, "--defined-only", "--print-size", "--demangle", self._path
        )
        symbols = [
            (int(offset, 16), int(size, 16), section, name)
            for offset, size, section, name in _SYMBOL.findall(listing)
        ]
        (shared_end,) = (offset for offset, _, _, name in symbols if name == _AFTER_SHARED)
        initialised_end = 0
        for offset, size, section, name in symbols:
            if name == DYNAMIC_SHARED:
                self.dynamic_shared = image + offset
            elif section in "dDrR":
                initialised_end = max(initialised_end, offset + size)
            elif offset < shared_end and offset % SHARED_SPACING == 0:
                label = f"shared {name.rpartition('::')[2]}"
                self.static_shared.append(Area(label, Space.SHARED, image + offset, size))
            elif not name.removeprefix("guard variable for ").startswith("emulator::"):
                self.variables.append(Area(name, Space.VARIABLE, image + offset, size))
        # Literals have no symbols, so all the initialised data counts as one variable.
        self.variables.append(Area("constants", Space.VARIABLE, image, initialised_end))

    def run(self, launch: LaunchRecord) -> None:
        with self._lock:
            self._handle.emulator_run(ctypes.byref(launch))

    def lines(self, site: int) -> list[str]:
        frames = run(self._toolchain.addr2line, "--inlines", "--exe", self._path, hex(site))
        lines = [frame.partition(" (discriminator")[0] for frame in frames.splitlines()]
        return [line for line in lines if not line.startswith(str(INCLUDE))] or lines


# The loader maps a file once, so all its users have to share one lock.
load_library = functools.cache(Library)
