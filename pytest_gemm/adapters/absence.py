"""Tells an exception that the machine is to blame for from one of the kernel's own.

Where it arose says what may be missing, and a probe of the machine decides. Messages are not read.
"""

import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from types import FrameType

from pytest_gemm.adapters import arrays
from pytest_gemm.model.errors import NotInstalled, Unavailable, not_installed

_NO_SUCH_COMMAND = 127  # a shell's exit code
_LOADERS = ("ctypes.CDLL.", "numpy.ctypeslib._ctypeslib.load_library", "cffi.api._load_backend_lib")
# Code that starts a GPU, and the array library that can tell whether there is one.
_DEVICE_CODE = {
    "torch.cuda.": "torch",
    "triton.runtime.driver.": "torch",
    "cupy.": "cupy",
    "cupy_backends.": "cupy",
    "jax._src.xla_bridge.": "jax",
}
_EMULATED_CODE = ("torch.cuda.", "triton.runtime.driver.")
# Code that looks for a program, the variable that may name it, and the names that will do.
_BUILD_CODE = {
    "triton.runtime.build.": ("CC", "gcc", "clang"),
    "torch.utils.cpp_extension.verify_ninja_availability": ("", "ninja"),
    "torch.utils.cpp_extension._join_cuda_home": ("", "nvcc"),
    "torch.utils.cpp_extension._run_ninja_build": ("CXX", "c++"),
    "torch._inductor.cpp_builder.": ("CXX", "g++"),
}


def absence_behind(error: BaseException) -> Unavailable | None:
    """The device, program or package whose absence raised this, or its stated cause."""
    for one in _with_causes(error):
        if isinstance(one, Unavailable):
            return one
        frames = [frame for frame, _ in traceback.walk_tb(one.__traceback__)]
        for find in (_package, _shared_library, _program, _device, _build_tool):
            if frames and (absent := find(one, frames[-1])):
                return absent
    return None


def lacks_a_gpu(error: BaseException) -> bool:
    """Whether torch or Triton raised this on the way to a GPU, and there is none."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    builders = (one for one in frames if _place(one).startswith("torch.utils.cpp_extension."))
    builds_cuda = any(one.f_locals.get("with_cuda") for one in builders) or any(
        one.f_locals.get("cuda_sources") for one in frames
    )
    if not (builds_cuda or _place(frames[-1]).startswith(_EMULATED_CODE)):
        return False
    try:
        arrays.library("torch", "cuda")
    except Unavailable:
        return True
    return False


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Not its context: a fallback that fails after a handled ImportError is the kernel's fault."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or vars(error).get("inner_exception")  # as torch.compile keeps it


def _package(error: BaseException, frame: FrameType) -> Unavailable | None:
    if not (isinstance(error, ModuleNotFoundError) and error.name):
        return None
    parent = error.name.rpartition(".")[0]
    # A package that is there and lacks a submodule was misspelled, unless it is only a namespace.
    if parent and getattr(sys.modules.get(parent), "__file__", None):
        return None
    with suppress(ImportError, ValueError):
        if importlib.util.find_spec(error.name):
            return None
    return not_installed(error.name)


def _shared_library(error: BaseException, frame: FrameType) -> Unavailable | None:
    path = (error.path or "") if isinstance(error, ImportError) else ""
    if path.endswith(tuple(EXTENSION_SUFFIXES)) and os.path.exists(path):  # else its build failed
        try:
            ctypes.CDLL(path)
        except OSError as refusal:
            return _cannot_load(refusal)
    if isinstance(error, OSError) and _place(frame).startswith(_LOADERS):
        return _cannot_load(error)
    return None


def _program(error: BaseException, frame: FrameType) -> Unavailable | None:
    program = None
    if isinstance(error, FileNotFoundError) and _place(frame).startswith("subprocess.Popen."):
        program = frame.f_locals.get("orig_executable")
    elif isinstance(error, subprocess.CalledProcessError) and error.returncode == _NO_SUCH_COMMAND:
        words = error.cmd.split() if isinstance(error.cmd, str) else ()
        program = next((word.strip("'\"") for word in words if "=" not in word), None)
    return _not_found(os.fsdecode(program)) if program and not shutil.which(program) else None


def _device(error: BaseException, frame: FrameType) -> Unavailable | None:
    if type(error).__name__ == "CudaSupportError" and _place(frame).startswith("numba"):
        return Unavailable("numba finds no CUDA device")
    for code, name in _DEVICE_CODE.items():
        if _place(frame).startswith(code) and not isinstance(error, AttributeError | TypeError):
            try:
                arrays.library(name, "cuda")
            except Unavailable as reason:
                return reason
    return None


def _build_tool(error: BaseException, frame: FrameType) -> Unavailable | None:
    for code, (variable, *usual) in _BUILD_CODE.items():
        programs = os.environ.get(variable, "").split()[:1] or usual
        if _place(frame).startswith(code) and not any(map(shutil.which, programs)):
            return _not_found(programs[0])
    return None


def _place(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"


def _not_found(program: str) -> NotInstalled:
    return NotInstalled(f"it needs the program {program}, which cannot be found")


def _cannot_load(error: OSError) -> NotInstalled:
    return NotInstalled(f"it needs a shared library that cannot be loaded: {error}")
