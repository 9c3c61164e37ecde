"""`cuda_kernel`: a `__global__` function as a Python callable, on either device."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pytest_gemm.cuda import gpu
from pytest_gemm.cuda.emulator.device import Emulator
from pytest_gemm.cuda.emulator.records import Traffic
from pytest_gemm.cuda.emulator.watch import counting
from pytest_gemm.cuda.gemm_host import GemmHost
from pytest_gemm.cuda.launch import Device, Extent, Launcher, Plan
from pytest_gemm.cuda.prototype import Prototype, read_prototype
from pytest_gemm.kernels.annotations import signature_of
from pytest_gemm.kernels.constants import numbers_in
from pytest_gemm.kernels.provenance import Provenance, attach
from pytest_gemm.model.declaration import declared_keys, kernel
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
    host: Host | None = None,
    **declaration: Any,
) -> "CudaKernel":
    """The kernel `name` in the CUDA source at `path`, as a callable that the suite can check.

    `grid`, `block` and `shared_bytes` are constants or functions of (m, n, k). The C parameters
    are bound by name, as a GEMM's. For any other kernel, `host(launch, ...)` is its host code.
    The remaining keywords are the declaration.
    """
    plan = Plan(grid, block, shared_bytes)
    return CudaKernel(Path(path).absolute(), name, plan, host, declaration)


class CudaKernel:
    """Runs on a GPU when called with CuPy arrays, and is emulated with NumPy arrays."""

    def __init__(
        self, path: Path, name: str, plan: Plan, host: Host | None, declaration: Mapping[str, Any]
    ) -> None:
        self.path = path
        self.__name__ = name
        self.plan = plan
        self._host = host
        self._declaration = declaration
        self._compiled: dict[str, DeviceKernel] = {}
        # A mistake in one kernel is reported when it is used, not when its module is imported.
        with suppress(UsageError):
            _, host, keys = self._bind()
            self.__signature__ = _without_launch(host)
            kernel(**keys)(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        on_gpu = any(map(gpu.holds, [*args, *kwargs.values()]))
        name = "cuda" if on_gpu else "emulated"
        if name not in self._compiled:
            self._compiled[name] = self.on_device(name)
        return self._compiled[name](*args, **kwargs)

    def declaring(self, **keys: Any) -> "CudaKernel":
        """The same kernel, with these keys in place of its own."""
        declaration = {**self._declaration, **declared_keys(self), **keys}
        return CudaKernel(self.path, self.__name__, self.plan, self._host, declaration)

    def on_device(self, name: str | None = None) -> "DeviceKernel":
        """Compiles for `cuda` or `emulated`. With no name, a GPU is used if there is one."""
        prototype, host, keys = self._bind()
        name = (
            name or parse_declaration(keys).device or ("emulated" if gpu.why_absent() else "cuda")
        )
        device: Device
        if name == "cuda":
            device = gpu.Gpu(prototype, parse_declaration(keys).flags)
        elif name == "emulated":
            device = Emulator(prototype, parse_declaration(keys))
        elif name == "cpu":
            raise Unavailable(f"{self.__name__} is a CUDA kernel: it runs on cuda or emulated")
        else:
            raise unknown("device", name, ["cuda", "emulated"])
        keys |= {"device": device.name, "arrays": device.arrays}
        compiled = kernel(**keys)(DeviceKernel(host, Launcher(prototype, self.plan, device)))
        return attach(compiled, Provenance(numbers=numbers_in(self.path), takes_pointers=True))

    def count(self, *args: Any, **kwargs: Any) -> Traffic:
        """Emulates one call, and returns its memory traffic in place of its result."""
        emulated = self.on_device("emulated")
        with counting() as counts:
            emulated(*args, **kwargs)
        return counts.traffic

    def _bind(self) -> tuple[Prototype, Host, dict[str, Any]]:
        prototype = read_prototype(self.path, self.__name__)
        keys = {**self._declaration, **declared_keys(self)}
        if self._host is not None:
            return prototype, self._host, keys
        host = GemmHost(prototype, parse_declaration(keys))
        keys.pop("args", None)  # it describes the C parameters, which the suite never sees
        return host.prototype, host, host.implied_keys() | keys

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": {}}  # loaded libraries stay in their process

    def __repr__(self) -> str:
        return f"cuda_kernel({str(self.path)!r}, {self.__name__!r})"


class DeviceKernel:
    """A kernel compiled for one device."""

    def __init__(self, host: Host, launcher: Launcher) -> None:
        self._host = host
        self._launcher = launcher
        self.__name__ = launcher.prototype.name
        self.__signature__ = _without_launch(host)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self.__signature__.bind(*args, **kwargs)
        if isinstance(self._host, GemmHost):  # positions shift where it offers beta but no alpha
            args, kwargs = (), bound.arguments
        host, device = partial(self._host, self._launcher, *args, **kwargs), self._launcher.device
        if isinstance(device, Emulator):
            return device.watch.call(host, [*args, *kwargs.values()])
        return host()


def _without_launch(host: Host) -> inspect.Signature:
    return inspect.Signature(list(signature_of(host).parameters.values())[1:])
