"""`cuda_kernel` makes a Python callable of a `__global__` function, for a GPU or the emulator."""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pytest_gemm.cuda import gpu
from pytest_gemm.cuda.emulator.checks import counting
from pytest_gemm.cuda.emulator.device import EmulatedKernel
from pytest_gemm.cuda.emulator.records import Traffic
from pytest_gemm.cuda.gemm_host import GemmHost
from pytest_gemm.cuda.launch import Extent, LaunchPlan
from pytest_gemm.cuda.launcher import Launcher, LoadedKernel
from pytest_gemm.kernels.annotations import signature_of
from pytest_gemm.kernels.native.source_text import SourceText
from pytest_gemm.kernels.provenance import Provenance, attach
from pytest_gemm.kernels.shim_boundary import recorded
from pytest_gemm.model.declaration import Declaration, declared_keys, kernel
from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.model.errors import Unavailable, UsageError, unknown

Host = Callable[..., Any]


def cuda_kernel(
    path: str | os.PathLike[str],
    name: str,
    *,
    grid: Extent | Callable[..., Extent],
    block: Extent | Callable[..., Extent],
    shared_bytes: int | Callable[..., int] = 0,
    cluster: Extent | Callable[..., Extent] | None = None,
    host: Host | None = None,
    **declaration: Any,
) -> "CudaKernel":
    """The kernel `name` in the CUDA source at `path`, as a callable that the suite can check.

    `grid`, `block`, `shared_bytes` and `cluster` are constants or functions of (m, n, k). The C
    parameters are bound by name, as a GEMM's. For any other kernel, and for one that takes tensor
    maps, `host(launch, ...)` is its host code. The remaining keywords are the declaration.
    """
    plan = LaunchPlan(grid, block, shared_bytes, cluster)
    return CudaKernel(Path(path).absolute(), name, plan, host, declaration)


class CudaKernel:
    """Runs on a GPU when it is called with CuPy arrays, and is emulated with NumPy arrays.

    Nothing is compiled until it is used, so a mistake in it does not stop its module's import.
    """

    def __init__(
        self, path: Path, name: str, plan: LaunchPlan, host: Host | None, keys: Mapping[str, Any]
    ) -> None:
        self.path, self.__name__, self.plan = path, name, plan
        self._host = host
        self._by_device: dict[str | None, DeviceKernel] = {}
        kernel(**keys)(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        on_gpu = any(map(gpu.is_cupy_array, [*args, *kwargs.values()]))
        return self._cached("cuda" if on_gpu else "emulated")(*args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        """Without host code, the signature depends on the C parameters, so this compiles."""
        return _without_launch(self._host) if self._host else self._cached(None).__signature__

    def declaring(self, **keys: Any) -> "CudaKernel":
        """Return the same kernel, with these keys in place of its own."""
        declaration = {**declared_keys(self), **keys}
        return CudaKernel(self.path, self.__name__, self.plan, self._host, declaration)

    def on_device(self, device: str | None = None) -> "DeviceKernel":
        """Compile the kernel for `cuda` or `emulated`. The default is a GPU, if present."""
        return self._compiled(device, is_a_target=True)

    @recorded
    def _compiled(self, device: str | None, is_a_target: bool) -> "DeviceKernel":
        keys = dict(declared_keys(self))
        declaration = parse_declaration(keys)
        device = device or declaration.device or gpu.default_device()
        loaded = self._load(device, declaration, is_a_target)
        host, prototype = self._host, loaded.prototype
        if host is None:
            host = GemmHost(prototype, declaration)
            prototype, keys = host.prototype, host.implied_keys | keys
            keys.pop("args", None)  # It describes the C parameters, which the suite never sees.
        keys |= {"device": loaded.device, "arrays": loaded.array_library}
        if isinstance(loaded, EmulatedKernel):
            keys["gpu"] = loaded.sanitizer.model.name
        bound = DeviceKernel(self.__name__, host, Launcher(prototype, self.plan, loaded))
        provenance = Provenance(numbers=SourceText(self.path).integers(), takes_pointers=True)
        return attach(kernel(**keys)(bound), provenance)

    def count(self, *args: Any, **kwargs: Any) -> Traffic:
        """Emulate a call, and return its memory traffic in place of its result."""
        with counting() as counts:
            self._cached("emulated")(*args, **kwargs)
        return counts.traffic

    def _cached(self, device: str | None) -> "DeviceKernel":
        if device not in self._by_device:
            self._by_device[device] = self._compiled(device, is_a_target=False)
        return self._by_device[device]

    def _load(self, device: str, declaration: Declaration, is_a_target: bool) -> LoadedKernel:
        if not self.path.is_file():
            raise UsageError(f"no such file: {self.path}")
        if device == "cuda":
            return gpu.GpuKernel(self.path, self.__name__, declaration.flags)
        if device == "emulated":
            return EmulatedKernel(self.path, self.__name__, declaration, is_a_target)
        if device == "cpu":
            raise Unavailable(f"{self.__name__} is a CUDA kernel: it runs on cuda or emulated")
        raise unknown("device", device, ["cuda", "emulated"])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_by_device": {}}  # Loaded code cannot leave its process.

    def __repr__(self) -> str:
        return f"cuda_kernel({str(self.path)!r}, {self.__name__!r})"


class DeviceKernel:
    """Calls the host code of a kernel that has been compiled for a device."""

    def __init__(self, name: str, host: Host, launcher: Launcher) -> None:
        self._host, self._launcher = host, launcher
        self.__name__ = name
        self.__signature__ = _without_launch(host)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self.__signature__.bind(*args, **kwargs)
        if isinstance(self._host, GemmHost):  # Positions shift if it offers beta but no alpha.
            args, kwargs = (), bound.arguments
        host, loaded = partial(self._host, self._launcher, *args, **kwargs), self._launcher.kernel
        if isinstance(loaded, EmulatedKernel):
            return loaded.sanitizer.call(host, [*args, *kwargs.values()])
        return host()


def _without_launch(host: Host) -> inspect.Signature:
    return inspect.Signature(list(signature_of(host).parameters.values())[1:])
