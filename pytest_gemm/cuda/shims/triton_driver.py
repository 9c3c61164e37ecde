"""Gives Triton a mock driver, which sends its launches to the emulator."""

import ctypes
import inspect
import operator
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import triton
from triton._C.libtriton import nvidia
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia_driver
from triton.runtime import JITFunction

from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.ptx_code import PtxKernel, ptx_module
from pytest_gemm.cuda.launch import (
    CAPABILITY,
    MAX_THREADS,
    MULTIPROCESSORS,
    SHARED_PER_BLOCK,
    LaunchPlan,
)
from pytest_gemm.cuda.shims.patching import patch
from pytest_gemm.cuda.shims.triton_releases import RELEASE, SUPPORTED_RELEASES
from pytest_gemm.kernels.native.cache import cache_folder
from pytest_gemm.kernels.native.eviction import evict_old_files
from pytest_gemm.kernels.shim_boundary import forward, recorded
from pytest_gemm.model.errors import Unsupported

_WARP = 32
_MAX_SCRATCH_POINTERS = 2  # Triton appends them to the parameters: global scratch, and profiling.
_run = JITFunction.run
_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}
_PROPERTIES = {
    "max_shared_mem": SHARED_PER_BLOCK,
    "multiprocessor_count": MULTIPROCESSORS,
    "max_num_regs": 2**16,
    "warpSize": _WARP,
    **dict.fromkeys(("sm_clock_rate", "mem_clock_rate"), 10**6),
    "mem_bus_width": 4096,
}


class _MockLauncher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._types, self._metadata = list(source.signature.values()), metadata

    @recorded
    def __call__(self, x: int, y: int, z: int, stream: int, kernel: PtxKernel, *rest: Any) -> None:
        metadata, given = self._metadata, rest[-len(self._types) :] if self._types else ()
        x, y, z = (forward(operator.index, size) for size in (x, y, z))
        plan = LaunchPlan((x, y, z), metadata.num_warps * _WARP, metadata.shared)
        if not (configuration := plan.configuration()):
            return
        values = list(_flattened(self._types, given))
        if not 0 <= len(kernel.parameter_sizes) - len(values) <= _MAX_SCRATCH_POINTERS:
            raise Unsupported(
                f"the emulator cannot pass {len(values)} arguments to a Triton kernel that was"
                f" compiled with {len(kernel.parameter_sizes)} parameters. {SUPPORTED_RELEASES}"
            )
        scratch = gpu.allocate(x * y * z * getattr(metadata, "global_scratch_size", 0))
        values += [scratch] * (len(kernel.parameter_sizes) - len(values))
        words = (ctypes.c_uint64 * len(values))(*values)
        try:
            gpu.launch(
                kernel,
                configuration,
                range(ctypes.addressof(words), ctypes.addressof(words) + 8 * len(values), 8),
            )
        finally:
            gpu.free(scratch)


def _flattened(types: Any, values: Any) -> Iterator[int]:
    """Yield the bits of each of the kernel's parameters."""
    for type, value in zip(types, values, strict=True):
        if isinstance(type, tuple):
            yield from _flattened(type, value)
        elif type.startswith("tensordesc"):
            parts = _descriptor_fields(value)
            yield from _flattened(["*"] * len(parts), parts)
        elif type in _FLOATS:
            yield int.from_bytes(np.array(value, _FLOATS[type]).tobytes(), "little")
        elif type != "constexpr":
            yield value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0)


def _descriptor_fields(descriptor: Any) -> list[Any]:
    """Return the pointer, sizes and strides that stand for a descriptor on a GPU without TMA."""
    expand = nvidia_driver.make_tensordesc_arg
    # The other parameters are the TMA metadata and, from release 3.8, one that is not used.
    other_count = len(inspect.signature(expand).parameters) - 1
    return list(expand(descriptor, *[None] * other_count))


def _time(call: Callable[[], Any], *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
    forward(call)
    return [1.0] * len(quantiles) if quantiles else 1.0


class DriverUtilities:
    def load_binary(self, name: str, ptx: bytes, shared: int, device: int) -> tuple[Any, ...]:
        """Return no module, so that Triton has nothing to unload once the driver has gone."""
        loaded = None, ptx_module(ptx.decode()).kernel(name), 0, 0
        return loaded if RELEASE < (3, 4) else (*loaded, MAX_THREADS)

    def get_device_properties(self, device: int) -> dict[str, int]:
        return _PROPERTIES


class MockDriver:
    utils = DriverUtilities()
    launcher_cls = _MockLauncher

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", CAPABILITY, _WARP)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        """There is only one device."""

    def get_current_stream(self, device: int = 0) -> int:
        return 0

    def get_device_capability(self, device: int = 0) -> tuple[int, int]:
        return divmod(CAPABILITY, 10)

    def get_active_torch_device(self) -> Any:
        return import_module("torch").device("cuda", 0)

    def get_device_interface(self) -> Any:
        return import_module("torch").cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return _time


@recorded
def _launch(*args: Any, **kwargs: Any) -> Any:
    return forward(_run, *args, **kwargs)


def install(cleanup: ExitStack) -> None:
    """Replace Triton's driver, and keep it from needing a GPU in any other way."""
    driver_attribute = "active" if RELEASE < (3, 5) else "_active"
    patch(cleanup, triton.runtime.driver, **{driver_attribute: MockDriver()})
    patch(cleanup, JITFunction, run=_launch)
    # The PTX stands for the binary, so these kernels are kept apart from those for a GPU.
    patch(cleanup, backends["nvidia"].compiler, make_cubin=lambda self, ptx, *rest: ptx.encode())
    _use_cache_folder(cleanup, _bounded_cache_folder(cache_folder() / "triton"))
    # A file may time its kernels against cuBLAS as it is imported, for hours at this speed.
    patch(cleanup, triton.testing.Mark, run=lambda *args, **kwargs: None)
    patch(cleanup, triton.testing, do_bench=_time)
    patch(cleanup, nvidia.cublas, CublasLt=lambda workspace: None)


@cache
def _bounded_cache_folder(folder: Path) -> str:
    """Triton never deletes a kernel, so the oldest are evicted once in each process."""
    if folder.is_dir():
        evict_old_files(folder)
    return str(folder)


def _use_cache_folder(cleanup: ExitStack, folder: str) -> None:
    variable = "TRITON_CACHE_DIR"
    if variable in os.environ:
        cleanup.callback(os.environ.__setitem__, variable, os.environ[variable])
    else:
        cleanup.callback(os.environ.pop, variable, None)
    os.environ[variable] = folder
    if RELEASE >= (3, 4):  # A setting that was made in Python overrides the variable.
        patch(cleanup, triton.knobs.cache, dir=folder)
