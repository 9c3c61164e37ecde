"""Links CUDA files and their host code into a library for a device, and loads it."""

import ctypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pytest_gemm.cuda import gpu
from pytest_gemm.cuda.emulator.gpu import gpu as emulated_gpu
from pytest_gemm.cuda.emulator.limits import set_resources
from pytest_gemm.cuda.emulator.ptx_code import ptx_module
from pytest_gemm.cuda.launchers.host_accesses import instrumenting_options, with_instrumenting
from pytest_gemm.cuda.launchers.runtime import RuntimeShim
from pytest_gemm.cuda.nvcc import HOST, Nvcc
from pytest_gemm.cuda.nvcc_flags import is_linker_input
from pytest_gemm.kernels.native.cache import build_afresh
from pytest_gemm.kernels.native.compiler import run_time_search_paths
from pytest_gemm.kernels.native.driver import (
    CPP,
    CompileError,
    compile_preprocessed,
    host_compiler,
    reported_as,
    run,
)
from pytest_gemm.kernels.native.library import file_loaded_as
from pytest_gemm.kernels.native.prototype import Prototype
from pytest_gemm.model.errors import Unavailable

_HOST_FLAGS = ("-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections")
_WRAPPED = ("__assert_fail", "cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchKernelExC")
LINK_FLAGS = (
    "-shared",
    "-Wl,--gc-sections,--no-undefined",
    *(f"-Wl,--wrap={name}" for name in _WRAPPED),
)
_EMULATED_LINK_FLAGS = ("-Wl,--wrap=dlopen,--wrap=dlsym,--wrap=dlclose", "-ldl")
_UNDEFINED_NVIDIA_SYMBOL = re.compile(r"undefined reference to .((?:__)?(?:cu|nv)\w+)'")
_EMBEDDED_PTX = re.compile(rb"\.version \d+\.\d+\s+\.target sm_[^\0]*")
_NVIDIA_LIBRARY = re.compile(
    r"-l(cu(da|blas|dnn|fft|file|libos|pti|rand|solver|sparse|tensor)"
    r"|nv(rtc|Jit|Tools|tx|idia|ptx|vm|shmem|blas|jpeg|fatbin)).*"
)


class CudaProgram:
    """A CUDA file, with its `sources` and its `flags`. Relative paths start at `directory`."""

    def __init__(
        self,
        file: Path,
        directory: Path,
        sources: Sequence[Path],
        flags: Sequence[str],
        device: str,
    ) -> None:
        self.file, self._directory, self._is_emulated = file, directory, device == "emulated"
        if not self._is_emulated and (reason := gpu.why_no_gpu()):
            raise Unavailable(reason)
        capability = None if self._is_emulated else gpu.capability()
        self._host_options = instrumenting_options(flags) if self._is_emulated else []
        if self._is_emulated and sources:
            flags = with_instrumenting(flags)
        self._nvcc = Nvcc(directory, flags, capability, emulated_gpu.sanitizer.model)
        self.architecture = self._nvcc.architecture
        self.named_architectures = self._nvcc.flags.architectures
        self._sources = [path for path in sources if path.resolve() != file.resolve()]
        self._compiler = host_compiler(CPP)

    def host_text(self, ending: str = "") -> Path:
        """Translate the file to plain C++ with its device code embedded. This is the slow step."""
        return self._nvcc.compiled(self.file, "-cuda", ending)

    def host_object(self, text: Path, ending: str = "", *options: str) -> Path:
        """Compile the output of `host_text`, with `ending` appended."""
        command = [*self._compiler, self._nvcc.standard, *_HOST_FLAGS, "-gdwarf-4", *options]
        command += self._host_options
        source = text.read_bytes().decode(errors="surrogateescape")
        source += f'\n# 1 "the target"\n{ending}'
        with reported_as(["nvcc", "-c", str(self.file)]):
            return compile_preprocessed(command, source, CPP, self._directory)

    def kernel_prototype(self, name: str) -> Prototype:
        """Return the prototype of a `__global__` function, as the device code has it."""
        return self._nvcc.kernel(self.file, name).prototype

    def link(self, code: Path) -> Path:
        """Link without the cache, because only the linker knows which libraries it reads."""
        objects = [code]
        for path in self._sources:
            objects.append(path if is_linker_input(str(path)) else self._nvcc.compiled(path, "-c"))
        support = HOST / ("emulated.cpp" if self._is_emulated else "guard.cpp")
        objects.append(Nvcc(self._directory).compiled(support, "-c"))
        libraries = self._nvcc.flags.for_linker
        libraries = [*libraries, *run_time_search_paths(libraries, self._directory)]
        if self._is_emulated:
            libraries = [flag for flag in libraries if not _NVIDIA_LIBRARY.fullmatch(flag)]
            libraries += _EMULATED_LINK_FLAGS
        else:
            folders = [f"-L{folder}" for folder in self._nvcc.library_folders()]
            libraries = [*_with_the_driver(libraries), *folders, "-lcudart_static", "-ldl", "-lrt"]
        command = [*self._compiler, *LINK_FLAGS, *map(str, objects), *libraries, "-fopenmp"]

        def build(library: Path) -> None:
            try:
                run([*command, "-o", str(library)], self._directory)
            except CompileError as error:
                missing = set(_UNDEFINED_NVIDIA_SYMBOL.findall(error.output))
                if not (self._is_emulated and missing):
                    raise
                ending = ["-fPIC", "-fvisibility=hidden", "-x", "c", "-", "-o", str(library)]
                run([*command, *ending], self._directory, _stubs_for(missing))

        with reported_as(["nvcc", "-shared", str(self.file)]):
            return build_afresh(".so", build)

    def load(self, library: Path) -> "LoadedProgram":
        if not self._is_emulated:
            return LoadedProgram(ctypes.CDLL(str(library)), None)
        kernel_names: list[str] = []
        for ptx in _EMBEDDED_PTX.findall(library.read_bytes()):
            text = ptx.decode(errors="replace")
            resources = self._nvcc.assemble(self.file, text)
            set_resources(ptx_module(text), resources)
            kernel_names += resources
        handle = ctypes.CDLL(str(library))
        runtime = RuntimeShim(handle, self.architecture.capability, kernel_names)
        return LoadedProgram(handle, runtime)


def _with_the_driver(libraries: list[str]) -> list[str]:
    """Link to the driver's library by its path, if any function of it is used.

    `-lcuda` needs a link or a stub named libcuda.so, which containers and PyPI's toolkit may lack.
    """
    try:
        driver = file_loaded_as(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        driver = None
    if not driver:
        return libraries
    others = [flag for flag in libraries if flag != "-lcuda"]
    return [*others, "-Wl,--push-state,--as-needed", str(driver), "-Wl,--pop-state"]


def _stubs_for(functions: set[str]) -> str:
    """Return C source for NVIDIA functions that the emulator lacks. They fail when called."""
    stubs = (f'int {name}() {{ return launcher_abandon("{name}"); }}' for name in sorted(functions))
    return "\n".join(["int launcher_abandon(const char*);", *stubs])


class LoadedProgram:
    def __init__(self, handle: ctypes.CDLL, runtime: RuntimeShim | None) -> None:
        self.handle, self._runtime = handle, runtime
        handle.launcher_refusal.restype = ctypes.c_char_p
        handle.launcher_is_a_kernel.restype = ctypes.c_bool

    def call(self, function: Callable[..., Any], *values: Any) -> None:
        """Call a function that is wrapped by `pytest_gemm::guard`, and raise what went wrong."""
        function(*values)
        refusal = self.handle.launcher_refusal().decode(errors="replace")
        if self._runtime:
            refusal = self._runtime.end_call(refusal)
        if refusal:
            raise RuntimeError(refusal)
