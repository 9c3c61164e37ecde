"""Recognises an exception that is caused by something this machine lacks, and not by the kernel.

The traceback suggests which device, package, program or shared library may be missing, and a probe
of the machine confirms it. The exception's message is never read.
"""

import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from types import FrameType

from pytest_gemm.kernels.absent_devices import absent_architecture, absent_device
from pytest_gemm.kernels.tracebacks import (
    frames_of,
    function_name,
    was_raised_under_emulation,
    with_causes,
)
from pytest_gemm.model.errors import MissingDependency, NotInstalled, Unavailable, not_installed

# Many machines lack these GPU and array libraries. Any other missing module may be a misspelling.
_OPTIONAL_MODULES = {
    *("cuda", "cuda.bindings", "cuda.core", "cupy", "cupyx", "cutlass", "jax", "jaxlib"),
    *("llvmlite", "mlx", "mlx.core", "numba", "nvmath", "onnx", "onnxruntime", "pycuda"),
    *("pyopencl", "scipy", "tensorflow", "tilelang", "torch", "triton"),
}
_NO_SUCH_COMMAND = 127  # a shell's exit code
_LOADERS = ("ctypes.CDLL.", "numpy.ctypeslib._ctypeslib.load_library", "cffi.api._load_backend_lib")
# For code that looks for a program: the environment variable that names it, and its default names.
_BUILD_CODE = {
    "triton.runtime.build.": ("CC", "gcc", "clang"),
    "torch.utils.cpp_extension.verify_ninja_availability": ("", "ninja"),
    "torch.utils.cpp_extension._join_cuda_home": ("", "nvcc"),
    "torch.utils.cpp_extension._run_ninja_build": ("CXX", "c++"),
    "torch._inductor.cpp_builder.": ("CXX", "g++"),
}


def absence_behind(error: BaseException) -> Unavailable | None:
    """Return the device, program or package whose absence explains an exception or its cause."""
    # Under emulation torch has a GPU, so `assert a.is_cuda and ...` fails for another reason.
    device = absent_architecture if was_raised_under_emulation(error) else absent_device
    for cause in with_causes(error):
        if isinstance(cause, Unavailable):
            return cause
        if frames_of(cause) and (absent := _absent_software(cause) or device(cause)):
            return absent
    return None


def missing_dependency(error: BaseException) -> MissingDependency | None:
    """Return the absent software behind an exception, unless it is known to be optional.

    Optional software is a library in `_OPTIONAL_MODULES`, or anything that such a library needs.
    """
    for cause in with_causes(error):
        if isinstance(cause, Unavailable) or not (frames := frames_of(cause)):
            return None
        if absent := _absent_software(cause):
            packages = [function_name(frame).partition(".")[0] for frame in frames]
            callers = [package for package in packages if package not in sys.stdlib_module_names]
            names = {*callers[-1:], cause.name if isinstance(cause, ImportError) else None}
            return None if names & _OPTIONAL_MODULES else MissingDependency(str(absent))
    return None


def _absent_software(error: BaseException) -> Unavailable | None:
    frame = frames_of(error)[-1]
    finders = (_absent_package, _absent_shared_library, _absent_program, _absent_build_tool)
    return next(filter(None, (find(error, frame) for find in finders)), None)


def _absent_package(error: BaseException, frame: FrameType) -> Unavailable | None:
    if not (isinstance(error, ModuleNotFoundError) and error.name):
        return None
    parent = error.name.rpartition(".")[0]
    # A missing submodule of an installed package is a misspelling, except in a namespace package.
    if parent and getattr(sys.modules.get(parent), "__file__", None):
        return None
    with suppress(ImportError, ValueError):
        if importlib.util.find_spec(error.name):
            return None
    return not_installed(error.name)


def _absent_shared_library(error: BaseException, frame: FrameType) -> Unavailable | None:
    path = (error.path or "") if isinstance(error, ImportError) else ""
    # If the extension's file does not exist, then its build failed.
    if path.endswith(tuple(EXTENSION_SUFFIXES)) and os.path.exists(path):
        try:
            ctypes.CDLL(path)
        except OSError as load_error:
            return _cannot_load(load_error)
    if isinstance(error, OSError) and function_name(frame).startswith(_LOADERS):
        return _cannot_load(error)
    return None


def _absent_program(error: BaseException, frame: FrameType) -> Unavailable | None:
    program = None
    if isinstance(error, FileNotFoundError) and function_name(frame).startswith(
        "subprocess.Popen."
    ):
        program = frame.f_locals.get("orig_executable")
    elif isinstance(error, subprocess.CalledProcessError) and error.returncode == _NO_SUCH_COMMAND:
        words = error.cmd.split() if isinstance(error.cmd, str) else ()
        program = next((word.strip("'\"") for word in words if "=" not in word), None)
    return _not_found(os.fsdecode(program)) if program and not shutil.which(program) else None


def _absent_build_tool(error: BaseException, frame: FrameType) -> Unavailable | None:
    for code, (variable, *defaults) in _BUILD_CODE.items():
        programs = os.environ.get(variable, "").split()[:1] or defaults
        if function_name(frame).startswith(code) and not any(map(shutil.which, programs)):
            return _not_found(programs[0])
    return None


def _not_found(program: str) -> NotInstalled:
    return NotInstalled(f"it needs the program {program}, which cannot be found")


def _cannot_load(error: OSError) -> NotInstalled:
    return NotInstalled(f"it needs a shared library that cannot be loaded: {error}")
