"""Compiles a kernel for a GPU. It needs NVRTC, but neither a GPU nor a driver."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_gemm.cuda.architectures import Architecture, for_a_gpu
from pytest_gemm.cuda.nvcc_flags import NvccFlags
from pytest_gemm.model.errors import Unavailable, UsageError

INSTALL_HINT = "install pytest-gemm[cuda12] or pytest-gemm[cuda13]"

# NVRTC has no standard library, and these are the headers of it that kernels use.
_HEADERS = (b"stdint.h", b"cstdint", b"stddef.h", b"cstddef")
_WHOLE_NUMBERS = b"""
#ifndef PYTEST_GEMM_WHOLE_NUMBERS
#define PYTEST_GEMM_WHOLE_NUMBERS
typedef signed char int8_t; typedef unsigned char uint8_t;
typedef short int16_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned uint32_t, uint;
typedef long long int64_t; typedef unsigned long long uint64_t;
typedef long intptr_t; typedef unsigned long uintptr_t;
#endif
"""


@dataclass(frozen=True)
class Compiled:
    symbol: str
    cubin: bytes
    ptx: str
    log: str  # holds ptxas's count of registers and spills
    architecture: Architecture


def compile_for_gpu(
    path: Path, name: str, architecture: str, flags: Sequence[str] = ()
) -> Compiled:
    """Compile the kernel `name` for a GPU such as `sm_80`, or for what `flags` name for it."""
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

    options = [f"--gpu-architecture={target}", "--std=c++17", "--ptxas-options=--verbose"]
    options += [f"--include-path={folder}" for folder in [path.parent, *folders]]
    options += [f"--include-path={folder}" for folder in given.include_folders]
    options += [
        "--pre-include=stdint.h",
        *(flag for flag in given.for_compiler if flag[:2] != "-O"),
    ]
    headers = len(_HEADERS), [_WHOLE_NUMBERS] * len(_HEADERS), list(_HEADERS)
    program = call(nvrtc.nvrtcCreateProgram, path.read_bytes(), os.fsencode(path), *headers)
    try:
        call(nvrtc.nvrtcAddNameExpression, program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])
        log = _text(fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status == nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION:
            raise UsageError(f"{path} does not compile for {target}:\n{log}")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise Unavailable(f"NVRTC cannot compile for {target}: {log or status.name}")
        return Compiled(
            symbol=_text(call(nvrtc.nvrtcGetLoweredName, program, name.encode())),
            cubin=fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            ptx=_text(fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)),
            log=log,
            architecture=target,
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _toolkit() -> tuple[Any, list[str]]:
    """NVRTC, and the folders of CUDA's headers, from PyPI's packages or an installed toolkit."""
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
