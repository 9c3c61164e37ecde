"""CUDA files with their host code, linked as a library for one device and loaded."""

import ctypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pytest_gemm.cuda import gpu
from pytest_gemm.cuda.launchers.runtime import Runtime
from pytest_gemm.cuda.nvcc import HOST, Nvcc
from pytest_gemm.cuda.nvcc_flags import is_linker_input
from pytest_gemm.kernels.native.cache import build_afresh
from pytest_gemm.kernels.native.compiler import (
    CPP,
    compile_preprocessed,
    compiler_for,
    run_time_search_paths,
)
from pytest_gemm.kernels.native.driver import CompileError, run
from pytest_gemm.model.errors import Unavailable

_HOST_FLAGS = ("-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections")
_GUARDED = ("__assert_fail", "cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchKernelExC")
LINK_FLAGS = (
    "-shared",
    "-Wl,--gc-sections,--no-undefined",
    *(f"-Wl,--wrap={name}" for name in _GUARDED),
)
_NVIDIAS = re.compile(r"undefined reference to .((?:__)?(?:cu|nv)\w+)'")
_NVIDIA_LIBRARY = re.compile(
    r"-l(cu(da|blas|dnn|fft|file|libos|pti|rand|solver|sparse|tensor)"
    r"|nv(rtc|Jit|Tools|tx|idia|ptx|vm|shmem|blas|jpeg|fatbin)).*"
)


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
        self.architecture = self._nvcc.architecture
        self.named_architectures = self._nvcc.flags.architectures
        self._sources = [one for one in sources if one.resolve() != file.resolve()]
        self._compiler = compiler_for(CPP)

    def host_text(self, following: str = "") -> Path:
        """The file as plain C++, with its device code in it. That is the slow step."""
        return self._nvcc.compiled(self.file, "-cuda", following)

    def host_object(self, text: Path, ending: str = "", *options: str) -> Path:
        command = [*self._compiler, self._nvcc.standard, *_HOST_FLAGS, "-gdwarf-4", *options]
        source = text.read_bytes().decode(errors="surrogateescape")
        source += f'\n# 1 "the target"\n{ending}'
        try:
            return compile_preprocessed(command, source, CPP, self._directory)
        except CompileError as error:
            raise CompileError(["nvcc", "-c", str(self.file)], error.output) from None

    def link(self, code: Path) -> Path:
        """Link afresh, because only the linker knows which libraries it reads."""
        objects = [code]
        for path in self._sources:
            objects.append(path if is_linker_input(str(path)) else self._nvcc.compiled(path, "-c"))
        support = HOST / ("emulated.cpp" if self._is_emulated else "guard.cpp")
        objects.append(Nvcc(self._directory).compiled(support, "-c"))
        libraries = self._nvcc.flags.for_linker
        libraries = [*libraries, *run_time_search_paths(libraries, self._directory)]
        if self._is_emulated:
            libraries = [flag for flag in libraries if not _NVIDIA_LIBRARY.fullmatch(flag)]
        else:
            folders = [f"-L{folder}" for folder in self._nvcc.library_folders()]
            libraries += [*folders, "-lcudart_static", "-ldl", "-lrt"]
        command = [*self._compiler, *LINK_FLAGS, *map(str, objects), *libraries, "-fopenmp"]

        def build(library: Path) -> None:
            try:
                run([*command, "-o", str(library)], self._directory)
            except CompileError as error:
                if not (self._is_emulated and (absent := set(_NVIDIAS.findall(error.output)))):
                    raise CompileError(["nvcc", "-shared", str(self.file)], error.output) from None
                # They matter only if they are called.
                stubs = [
                    f'int {name}() {{ return launcher_abandon("{name}"); }}' for name in absent
                ]
                text = "\n".join(["int launcher_abandon(const char*);", *sorted(stubs)])
                ending = ["-fPIC", "-fvisibility=hidden", "-x", "c", "-", "-o", str(library)]
                run([*command, *ending], self._directory, text)

        return build_afresh(".so", build)

    def load(self, library: Path) -> "Loaded":
        handle = ctypes.CDLL(str(library))
        runtime = Runtime(handle, self.architecture.capability) if self._is_emulated else None
        return Loaded(handle, runtime)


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
        if refusal:
            raise RuntimeError(refusal.decode(errors="replace"))
