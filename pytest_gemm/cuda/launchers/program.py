"""CUDA files with their host code, linked as a library for one device and loaded."""

import ctypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pytest_gemm.adapters.native.cache import cached
from pytest_gemm.adapters.native.compiler import CPP, CompileError, compiler_for, run
from pytest_gemm.cuda import gpu
from pytest_gemm.cuda.launchers.runtime import Runtime
from pytest_gemm.cuda.nvcc import HOST, Nvcc
from pytest_gemm.model.errors import Unavailable

_HOST_FLAGS = ("-w", "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections")
_LINK_FLAGS = ("-shared", "-Wl,--gc-sections,--no-undefined,--wrap=__assert_fail")
_NVIDIAS = re.compile(r"undefined reference to .((?:__)?(?:cu|nv)\w+)'")
_NVIDIAS_LIBRARIES = ("-lcu", "-lnv")
_EMPTY_GRID = b"invalid configuration argument"


class Program:
    """Paths start at `directory`."""

    def __init__(
        self,
        file: Path,
        directory: Path,
        sources: Sequence[Path],
        flags: Sequence[str],
        device: str,
    ) -> None:
        self.file, self._directory, self._is_emulated = file, directory, device == "emulated"
        if not self._is_emulated and (reason := gpu.why_absent()):
            raise Unavailable(reason)
        self._nvcc = Nvcc(directory, flags, None if self._is_emulated else gpu.capability())
        self._sources = [one for one in sources if one.resolve() != file.resolve()]
        self._compiler = compiler_for(CPP)

    def host_text(self, following: str = "") -> Path:
        """The file as plain C++, with its device code in it. That is the slow step."""
        return self._nvcc.compiled(self.file, "-cuda", following)

    def host_object(self, text: Path, ending: str = "", *options: str) -> Path:
        command = [*self._compiler, self._nvcc.standard, *_HOST_FLAGS, "-gdwarf-4", *options, "-c"]

        def build(code: Path) -> None:
            source = code.with_suffix(".ii")
            source.write_bytes(text.read_bytes() + f'\n# 1 "the target"\n{ending}'.encode())
            try:
                run([*command, str(source), "-o", str(code)], self._directory)
            except CompileError as error:
                raise CompileError(["nvcc", "-c", str(self.file)], error.output) from None

        return cached([*command, text.name, ending], ".o", build)

    def link(self, code: Path) -> Path:
        own = ["guard.cpp", *["runtime.cpp"] * self._is_emulated]
        plain = Nvcc(HOST)
        objects = [
            code,
            *(self._nvcc.compiled(one, "-c") for one in self._sources),
            *(plain.compiled(HOST / one, "-c") for one in own),
        ]
        libraries = [
            one for one in self._nvcc.flags if one.startswith(("-l", "-L")) and one != "-lineinfo"
        ]
        if self._is_emulated:
            libraries = [one for one in libraries if not one.startswith(_NVIDIAS_LIBRARIES)]
        else:
            folders = [f"-L{self._nvcc.toolkit / one}" for one in ("lib", "lib64")]
            libraries += [*folders, "-lcudart_static", "-ldl", "-lrt"]
        command = [*self._compiler, *_LINK_FLAGS, *map(str, objects), *libraries, "-fopenmp"]

        def build(library: Path) -> None:
            try:
                run([*command, "-o", str(library)], self._directory)
            except CompileError as error:
                if not (self._is_emulated and (absent := set(_NVIDIAS.findall(error.output)))):
                    raise CompileError(["nvcc", "-shared", str(self.file)], error.output) from None
                # They matter only if they are called.
                stubs = (f'int {one}() {{ return runtime_lacks("{one}"); }}' for one in absent)
                text = "\n".join(["int runtime_lacks(const char*);", *stubs])
                ending = ["-fPIC", "-fvisibility=hidden", "-x", "c", "-", "-o", str(library)]
                run([*command, *ending], self._directory, text)

        return cached(command, ".so", build)

    def load(self, library: Path) -> "Loaded":
        handle = ctypes.CDLL(str(library))
        return Loaded(handle, Runtime(handle) if self._is_emulated else None)


class Loaded:
    def __init__(self, handle: ctypes.CDLL, runtime: Runtime | None) -> None:
        self.handle, self._runtime = handle, runtime
        handle.launcher_refusal.restype = ctypes.c_char_p
        handle.launcher_is_a_kernel.restype = ctypes.c_bool

    def call(self, function: Callable[..., Any], *values: Any) -> None:
        """Of a function that `guard` surrounds. Raises what went wrong in it."""
        function(*values)
        refusal = self.handle.launcher_refusal()
        if self._runtime:
            self._runtime.raise_any_fault()
        if refusal and refusal != _EMPTY_GRID:  # with nothing to compute, that is no fault
            raise RuntimeError(refusal.decode(errors="replace"))
