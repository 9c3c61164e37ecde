"""Runs a `cuda_kernel` on the CPU. This is the device `emulated`."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from pytest_gemm.cuda.emulator.areas import Area, aligned_bytes
from pytest_gemm.cuda.emulator.checks import Sanitizer
from pytest_gemm.cuda.emulator.ptx_code import ptx_module
from pytest_gemm.cuda.emulator.records import Space
from pytest_gemm.cuda.launch import MAX_STATIC_SHARED
from pytest_gemm.cuda.launcher import DeviceArray, Launch
from pytest_gemm.cuda.nvcc import Nvcc
from pytest_gemm.kernels.native.prototype import Pointer
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError


class EmulatedKernel:
    """A `__global__` function that nvcc has compiled to PTX, which runs under the sanitizer.

    It is a `LoadedKernel`, whose device memory is ordinary NumPy arrays.
    """

    device, array_library = "emulated", "numpy"

    def __init__(self, path: Path, name: str, declaration: Declaration) -> None:
        ptx, symbol, self.prototype = Nvcc(path.parent, declaration.flags).kernel(path, name)
        self._code = ptx_module(ptx).kernel(symbol)
        self.sanitizer = Sanitizer(declaration.overread)
        shared = sum(area.size for area in self._code.static_shared)
        if shared > MAX_STATIC_SHARED:
            raise UsageError(
                f"{name} declares {shared:,} bytes of shared memory; "
                f"CUDA allows {MAX_STATIC_SHARED:,} unless it is dynamic"
            )

    def address(self, array: DeviceArray) -> int:
        if not isinstance(array, np.ndarray):
            raise ValueError(f"the emulator takes NumPy arrays, not {type(array).__name__}")
        return array.ctypes.data

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        zeroed = aligned_bytes(math.prod(shape) * np.dtype(dtype).itemsize)
        return np.ndarray(shape, dtype, zeroed)

    def run(self, launch: Launch) -> None:
        inputs, outputs = [], []
        for (name, c_type), array in launch.arrays:
            if isinstance(c_type, Pointer) and c_type.to_const:
                inputs.append(Area.of_array(name, array, Space.INPUT))
            elif array.flags.writeable:
                outputs.append(Area.of_array(name, array, Space.OUTPUT))
            else:
                raise ValueError(f"{name} is read-only")
        argument_bytes = [np.frombuffer(data, np.uint8) for _, data in launch.arguments]
        addresses = [argument.ctypes.data for argument in argument_bytes]
        # An address belongs to the first area that holds it. So an output may alias an input.
        self.sanitizer.run(self._code, launch.configuration, addresses, outputs + inputs)
