"""The device `cuda`: a real GPU, through CuPy."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from pytest_gemm.cuda.launch import Array, Launch
from pytest_gemm.cuda.nvrtc import INSTALL_HINT, compile_for_gpu
from pytest_gemm.cuda.prototype import Prototype
from pytest_gemm.kernels.native.cache import store
from pytest_gemm.model.errors import Unavailable


def why_absent() -> str | None:
    """Why no GPU can be used, or None if one can."""
    try:
        import cupy
    except ImportError:
        return f"the device cuda needs CuPy; {INSTALL_HINT}"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"no GPU was found ({error})"
    return None if count else "no GPU was found"


def capability() -> str:
    """As in `90`."""
    import cupy

    return str(cupy.cuda.Device().compute_capability)


def holds(value: object) -> bool:
    """Whether this is a CuPy array, told without importing CuPy."""
    return any(base.__module__.partition(".")[0] == "cupy" for base in type(value).__mro__)


class Gpu:
    name = "cuda"
    arrays = "cupy"

    def __init__(self, prototype: Prototype, flags: Sequence[str] = ()) -> None:
        if reason := why_absent():
            raise Unavailable(reason)
        import cupy

        # CuPy's own compilation flushes subnormals, and its cache misses changes to headers.
        architecture = f"sm_{capability()}"
        compiled = compile_for_gpu(prototype.path, prototype.name, architecture, flags)
        if compiled.architecture.capability == int(capability()):
            image = store(compiled.cubin, ".cubin")
        else:  # The flags name an older architecture, whose PTX the driver compiles for this GPU.
            image = store(compiled.ptx.encode(), ".ptx")
        self._cupy, self._shared_bytes = cupy, 0
        self._module = cupy.RawModule(path=str(image))
        self._function = self._module.get_function(compiled.symbol)

    def address(self, array: Array) -> int:
        if not isinstance(array, self._cupy.ndarray):
            raise ValueError(f"the device cuda takes CuPy arrays, not {type(array).__name__}")
        return int(array.data.ptr)

    def zeros(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        return self._cupy.zeros(shape, dtype)

    def run(self, launch: Launch) -> None:
        """Queues the launch on the current stream, as CuPy's own functions do."""
        grid, block, shared_bytes = launch.configuration
        if shared_bytes > self._shared_bytes:  # more than 48 KiB has to be asked for
            self._function.max_dynamic_shared_size_bytes = self._shared_bytes = shared_bytes
        # CuPy passes a NumPy scalar, or a struct in an array of one, as its bytes.
        arguments = tuple(
            value if value.dtype.names else value.view(f"u{value.itemsize}")[0]
            for value in launch.arguments
        )
        self._function(grid, block, arguments, shared_mem=shared_bytes)
