"""Runs a `cuda_kernel` on the CPU. This is the device `emulated`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from pytest_gemm.cuda.emulator import limits
from pytest_gemm.cuda.emulator.areas import Area, aligned_bytes
from pytest_gemm.cuda.emulator.array_maps import checked_map
from pytest_gemm.cuda.emulator.checks import Sanitizer
from pytest_gemm.cuda.emulator.model_choice import built_for, declared_model
from pytest_gemm.cuda.emulator.ptx_code import ptx_module
from pytest_gemm.cuda.emulator.records import Space
from pytest_gemm.cuda.launch import MAX_STATIC_SHARED
from pytest_gemm.cuda.launcher import DeviceArray, Launch
from pytest_gemm.cuda.models import MODELS, MULTIPROCESSORS, GpuModel
from pytest_gemm.cuda.nvcc import Nvcc
from pytest_gemm.cuda.tiling import Tiling
from pytest_gemm.kernels.native.prototype import Pointer
from pytest_gemm.kernels.shim_boundary import record
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import NeedsAnotherGpu, UsageError


class EmulatedKernel:
    """A `__global__` function that nvcc has compiled to PTX, which runs under the sanitizer.

    It is a `LoadedKernel`, whose device memory is ordinary NumPy arrays.
    """

    device, array_library = "emulated", "numpy"
    multiprocessors = MULTIPROCESSORS

    def __init__(self, path: Path, name: str, declaration: Declaration, is_a_target: bool) -> None:
        """`is_a_target` means that the suite checks this kernel, and not a function around it."""
        self._path, self._name, self._flags = path, name, declaration.flags
        self._is_a_target = is_a_target
        self.sanitizer = Sanitizer(declaration.overread, benign_races=declaration.benign_races)
        with self._moving_if_needed():
            built_for(declared_model(declaration, path.parent, uses_nvcc=True), self._build)

    def _build(self, model: GpuModel) -> None:
        nvcc = Nvcc(self._path.parent, self._flags, model=model)
        ptx, symbol, self.prototype = nvcc.kernel(self._path, self._name)
        self._resources = nvcc.assemble(self._path, ptx)
        self._code, self.sanitizer.model = ptx_module(ptx).kernel(symbol), model
        if (shared := limits.static_shared_bytes(self._code)) > MAX_STATIC_SHARED:
            raise UsageError(
                f"{self._name} declares {shared:,} bytes of shared memory; "
                f"CUDA allows {MAX_STATIC_SHARED:,} unless it is dynamic"
            )

    @contextmanager
    def _moving_if_needed(self) -> Iterator[None]:
        """Go on with another GPU if this one will not do, since a plain call has no worker."""
        try:
            yield
        except NeedsAnotherGpu as need:
            self._build(MODELS[need.move.gpu])
            if self._is_a_target:  # The suite moves it too, for its reports and its scripts.
                record(need)

    def address(self, array: DeviceArray) -> int:
        if not isinstance(array, np.ndarray):
            raise ValueError(f"the emulator takes NumPy arrays, not {type(array).__name__}")
        return array.ctypes.data

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        zeroed = aligned_bytes(math.prod(shape) * np.dtype(dtype).itemsize)
        return np.ndarray(shape, dtype, zeroed)

    def encode(self, tiling: Tiling) -> bytes:
        return bytes(checked_map(tiling))

    def run(self, launch: Launch) -> None:
        with self._moving_if_needed():
            shared = limits.static_shared_bytes(self._code) + launch.configuration.shared_bytes
            limits.check_shared_memory(shared, self.sanitizer.model)
        # Builds that differ only in the flags for ptxas have the same module.
        limits.set_resources(self._code.module, self._resources)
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
