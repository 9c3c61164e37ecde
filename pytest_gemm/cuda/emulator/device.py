"""The device `emulated`, for `cuda_kernel`."""

import math
import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from pytest_gemm.cuda.emulator.areas import Area, aligned_bytes
from pytest_gemm.cuda.emulator.build import build_library
from pytest_gemm.cuda.emulator.code import Code
from pytest_gemm.cuda.emulator.library import load_library
from pytest_gemm.cuda.emulator.ptx_code import ptx_module
from pytest_gemm.cuda.emulator.records import Space
from pytest_gemm.cuda.emulator.toolchain import find_toolchain
from pytest_gemm.cuda.emulator.watch import Watch
from pytest_gemm.cuda.launch import MAX_STATIC_SHARED, Array, Launch
from pytest_gemm.cuda.nvcc import Nvcc, find_nvcc
from pytest_gemm.cuda.prototype import Prototype
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError

COMPILER_VARIABLE = "PYTEST_GEMM_CUDA_COMPILER"


class Emulator:
    name = "emulated"
    arrays = "numpy"

    def __init__(self, prototype: Prototype, declaration: Declaration) -> None:
        self.watch = Watch(declaration.overread)
        self._code = _compiled(prototype, declaration.flags)
        shared = sum(area.size for area in self._code.static_shared)
        if shared > MAX_STATIC_SHARED:
            raise UsageError(
                f"{prototype.name} declares {shared:,} bytes of shared memory; "
                f"CUDA allows {MAX_STATIC_SHARED:,} unless it is dynamic"
            )

    def address(self, array: Array) -> int:
        if not isinstance(array, np.ndarray):
            raise ValueError(f"the emulator takes NumPy arrays, not {type(array).__name__}")
        return array.ctypes.data

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        return np.ndarray(shape, dtype, aligned_bytes(math.prod(shape) * np.dtype(dtype).itemsize))

    def run(self, launch: Launch) -> None:
        areas = []
        # An output comes before an input that it overlaps.
        for parameter, array in sorted(launch.arrays, key=lambda pair: pair[0].const):
            if not parameter.const and not array.flags.writeable:
                raise ValueError(f"{parameter.name} is read-only")
            space = Space.INPUT if parameter.const else Space.OUTPUT
            areas.append(Area.of_array(parameter.name, array, space))
        arguments = [value.ctypes.data for value in launch.arguments]
        self.watch.run(self._code, launch.configuration, arguments, areas)


def _compiled(prototype: Prototype, flags: Sequence[str]) -> Code:
    """By NVIDIA's compiler where there is one."""
    toolchain = find_toolchain()
    if os.environ.get(COMPILER_VARIABLE) != "g++" and find_nvcc():
        ptx, symbol = Nvcc(prototype.path.parent, flags).kernel(prototype.path, prototype.name)
        return ptx_module(ptx).kernel(symbol)
    library = load_library(toolchain, build_library(toolchain, prototype, flags))
    library.most_threads = prototype.most_threads
    return library
