"""Runs a `cuda_kernel` on a real GPU, through CuPy. This is the device `cuda`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pytest_gemm.cuda import driver_api
from pytest_gemm.cuda.architectures import for_a_gpu
from pytest_gemm.cuda.launcher import DeviceArray, Launch
from pytest_gemm.cuda.nvcc_flags import NvccFlags
from pytest_gemm.cuda.nvrtc import INSTALL_HINT, compile_for_gpu, prototype_for_gpu
from pytest_gemm.cuda.tiling import Tiling
from pytest_gemm.kernels.native.cache import store
from pytest_gemm.kernels.native.prototype import CVariable, Struct
from pytest_gemm.model.errors import Unavailable, Unsupported


def why_no_gpu() -> str | None:
    """Return the reason why no GPU can be used, or None if there is a usable GPU."""
    try:
        import cupy
    except ImportError:
        return f"the device cuda needs CuPy; {INSTALL_HINT}"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"no GPU was found ({error})"
    return None if count else "no GPU was found"


def default_device() -> str:
    return "emulated" if why_no_gpu() else "cuda"


def capability() -> str:
    """Return the compute capability of the current GPU, such as `90`."""
    import cupy

    return str(cupy.cuda.Device().compute_capability)


def why_not_this_gpu(flags: Sequence[str], directory: Path) -> str | None:
    """Return why the current GPU can run none of the architectures that `flags` name, if so."""
    try:
        for_a_gpu(NvccFlags(flags, directory).architectures, int(capability()))
    except Unsupported as reason:
        return str(reason)
    return None


def is_cupy_array(value: object) -> bool:
    """Recognise a CuPy array without importing CuPy."""
    return any(base.__module__.partition(".")[0] == "cupy" for base in type(value).__mro__)


class GpuKernel:
    """A `__global__` function that NVRTC has compiled and CuPy has loaded."""

    device, array_library = "cuda", "cupy"

    def __init__(self, path: Path, name: str, flags: Sequence[str] = ()) -> None:
        if reason := why_no_gpu() or why_not_this_gpu(flags, path.parent):
            raise Unavailable(reason)
        import cupy

        # CuPy's own compilation flushes subnormals, and its cache misses changes to headers.
        architecture = f"sm_{capability()}"
        compiled = compile_for_gpu(path, name, architecture, flags)
        if compiled.architecture.capability == int(capability()):
            image = store(compiled.cubin, ".cubin")
        else:  # The flags name an older architecture, whose PTX the driver compiles for this GPU.
            image = store(compiled.ptx.encode(), ".ptx")
        self.prototype = prototype_for_gpu(path, name, architecture, flags)
        self._cupy, self._shared_bytes = cupy, 0
        self.multiprocessors: int = cupy.cuda.Device().attributes["MultiProcessorCount"]
        self._module = cupy.RawModule(path=str(image))
        self._function = self._module.get_function(compiled.symbol)

    def address(self, array: DeviceArray) -> int:
        if not isinstance(array, self._cupy.ndarray):
            raise ValueError(f"the device cuda takes CuPy arrays, not {type(array).__name__}")
        return int(array.data.ptr)

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        return self._cupy.zeros(shape, dtype)

    def encode(self, tiling: Tiling) -> bytes:
        return driver_api.encode_tensor_map(tiling)

    def run(self, launch: Launch) -> None:
        """Queue the launch on the current stream, as CuPy's own functions do."""
        grid, block, shared_bytes, cluster = launch.configuration
        if shared_bytes > self._shared_bytes:  # A kernel has to opt in to more than 48 KiB.
            self._function.max_dynamic_shared_size_bytes = self._shared_bytes = shared_bytes
        if cluster:
            function, stream = self._function.kernel.ptr, self._cupy.cuda.get_current_stream().ptr
            values = [data for _, data in launch.arguments]
            driver_api.launch_in_clusters(function, launch.configuration, values, stream)
        else:
            arguments = tuple(_for_cupy(*argument) for argument in launch.arguments)
            self._function(grid, block, arguments, shared_mem=shared_bytes)


def _for_cupy(parameter: CVariable, data: bytes) -> Any:
    """CuPy passes the bytes of a NumPy scalar, or of a structured array with one element."""
    if isinstance(parameter.type, Struct) or len(data) > 8:
        return np.frombuffer(data, [("bytes", np.uint8, len(data))])
    return np.frombuffer(data, f"u{len(data)}")[0]
