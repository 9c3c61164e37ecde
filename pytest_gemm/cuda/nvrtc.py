"""Compiles a kernel for a GPU with NVRTC. This needs neither a GPU nor a driver."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_gemm.cuda.architectures import Architecture, for_a_gpu
from pytest_gemm.cuda.debug_info import read_kernel_prototypes
from pytest_gemm.cuda.nvcc_flags import NvccFlags
from pytest_gemm.kernels.compiling import compilations
from pytest_gemm.kernels.native.cache import store
from pytest_gemm.kernels.native.debug_info import cached_prototypes
from pytest_gemm.kernels.native.driver import CompileError
from pytest_gemm.kernels.native.prototype import Prototype
from pytest_gemm.model.errors import Unavailable, UsageError

INSTALL_HINT = "install pytest-gemm[cuda12] or pytest-gemm[cuda13]"

# NVRTC has no standard library. Kernels and <cuda.h> include these headers, for the integer types.
_HEADERS = (b"stdint.h", b"cstdint", b"stddef.h", b"cstddef", b"stdlib.h")
_INTEGER_TYPES = b"""
#ifndef PYTEST_GEMM_INTEGER_TYPES
#define PYTEST_GEMM_INTEGER_TYPES
typedef signed char int8_t; typedef unsigned char uint8_t;
typedef short int16_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned uint32_t, uint;
typedef long long int64_t; typedef unsigned long long uint64_t;
typedef long intptr_t; typedef unsigned long uintptr_t;
#endif
"""


@dataclass(frozen=True)
class NvrtcOutput:
    symbol: str
    cubin: bytes
    ptx: str
    log: str  # It holds ptxas's count of registers and spills
    architecture: Architecture


def compile_for_gpu(
    path: Path, name: str, architecture: str, flags: Sequence[str] = ()
) -> NvrtcOutput:
    """Compile the kernel `name` for a GPU such as `sm_80`, or as `flags` say."""
    with compilations.one():
        return _compile(path, name, architecture, flags, is_for_debugging=False)


def prototype_for_gpu(
    path: Path, name: str, architecture: str, flags: Sequence[str] = ()
) -> Prototype:
    """Compile a kernel to PTX with debug information, and return its prototype."""
    with compilations.one():
        compiled = _compile(path, name, architecture, flags, is_for_debugging=True)
    debug_ptx = store(compiled.ptx.encode(), ".ptx")
    for prototype in cached_prototypes(debug_ptx, read_kernel_prototypes):
        if prototype.symbol == compiled.symbol:
            return prototype
    raise UsageError(f"{name} is not a __global__ function in {path}")


def _compile(
    path: Path, name: str, architecture: str, flags: Sequence[str], is_for_debugging: bool
) -> NvrtcOutput:
    given = NvccFlags(flags, path.parent)
    target = for_a_gpu(given.architectures, Architecture.parse(architecture).capability)
    nvrtc, folders = _toolkit()

    def call(function: Any, *arguments: Any) -> Any:
        status, *results = function(*arguments)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise Unavailable(f"{function.__name__} failed with {status.name}")
        return results[0] if results else None

    def fetch(get_size: Any, get: Any) -> bytes:
        buffer = bytearray(call(get_size, program))
        call(get, program, buffer)
        return bytes(buffer)

    # <cuda.h>, which defines CUtensorMap, also declares host functions, and NVRTC allows none.
    options = ["--std=c++17", "--device-as-default-execution-space"]
    if is_for_debugging:  # A virtual architecture stops the compilation at the PTX.
        options += [f"--gpu-architecture={target.virtual}", "--device-debug"]
    else:
        options += [f"--gpu-architecture={target}", "--ptxas-options=--verbose"]
    options += [f"--include-path={folder}" for folder in [path.parent, *folders]]
    options += [f"--include-path={folder}" for folder in given.include_folders]
    options += [
        "--pre-include=stdint.h",
        *(flag for flag in given.for_compiler if flag[:2] != "-O"),
    ]
    headers = len(_HEADERS), [_INTEGER_TYPES] * len(_HEADERS), list(_HEADERS)
    program = call(nvrtc.nvrtcCreateProgram, path.read_bytes(), os.fsencode(path), *headers)
    try:
        call(nvrtc.nvrtcAddNameExpression, program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])
        log = _text(fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status == nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION:
            raise CompileError(["nvrtc", f"-arch={target}", *flags, str(path)], log)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise Unavailable(f"NVRTC cannot compile for {target}: {log or status.name}")
        return NvrtcOutput(
            symbol=_text(call(nvrtc.nvrtcGetLoweredName, program, name.encode())),
            cubin=b"" if is_for_debugging else fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            ptx=_text(fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)),
            log=log,
            architecture=target,
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _toolkit() -> tuple[Any, list[str]]:
    """Return NVRTC and the folders of CUDA's headers, from PyPI's packages or a toolkit."""
    try:
        from cuda.bindings import nvrtc
        from cuda.pathfinder import find_nvidia_header_directory

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise Unavailable(f"NVRTC cannot be loaded ({error}); {INSTALL_HINT}") from None
    folders = [find_nvidia_header_directory(part) for part in ("cudart", "nvcc", "cccl")]
    return nvrtc, [folder for folder in folders if folder]


def _text(buffer: bytes) -> str:
    return buffer.rstrip(b"\0").decode(errors="replace").strip()
