"""A driver for Triton, whose launches go to the emulator."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import triton
from triton._C.libtriton import nvidia
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend

from pytest_gemm.adapters.native.cache import cache_folder
from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.emulator.ptx_code import PtxKernel, ptx_module
from pytest_gemm.cuda.launch import CAPABILITY, MAX_THREADS, MULTIPROCESSORS, SHARED_PER_BLOCK, Plan
from pytest_gemm.cuda.pretence.replacing import replace
from pytest_gemm.model.errors import UsageError

_WARP = 32
_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}
_PROPERTIES = {
    "max_shared_mem": SHARED_PER_BLOCK,
    "multiprocessor_count": MULTIPROCESSORS,
    "max_num_regs": 2**16,
    "warpSize": _WARP,
    **dict.fromkeys(("sm_clock_rate", "mem_clock_rate"), 10**6),
    "mem_bus_width": 4096,
}


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._types, self._metadata = list(source.signature.values()), metadata

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: PtxKernel, *rest: Any) -> None:
        metadata, given = self._metadata, rest[-len(self._types) :] if self._types else ()
        plan = Plan((x, y, z), metadata.num_warps * _WARP, metadata.shared)
        if not (configuration := plan.configuration()):
            return
        values = list(_flattened(self._types, given))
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
    """The bits of each of the kernel's parameters."""
    for type, value in zip(types, values, strict=True):
        if isinstance(type, tuple):
            yield from _flattened(type, value)
        elif type.startswith("tensordesc"):
            parts = triton.backends.driver.decompose_descriptor(value, None)
            yield from _flattened(["*"] * len(parts), parts)
        elif type in _FLOATS:
            yield int.from_bytes(np.array(value, _FLOATS[type]).tobytes(), "little")
        elif type != "constexpr":
            yield value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0)


def _load(name: str, ptx: bytes, shared: int, device: int) -> tuple[Any, ...]:
    """With no module, so that Triton has nothing to unload once the driver has gone."""
    return None, ptx_module(ptx.decode()).kernel(name), 0, 0, MAX_THREADS


def _time(call: Callable[[], Any], *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
    call()
    return [1.0] * len(quantiles) if quantiles else 1.0


def _torch() -> Any:
    import torch

    return torch


_DRIVER = SimpleNamespace(
    utils=SimpleNamespace(load_binary=_load, get_device_properties=lambda device: _PROPERTIES),
    launcher_cls=_Launcher,
    get_current_target=lambda: GPUTarget("cuda", CAPABILITY, _WARP),
    get_current_device=lambda: 0,
    set_current_device=lambda device: None,
    get_current_stream=lambda device=0: 0,
    get_device_capability=lambda device=0: divmod(CAPABILITY, 10),
    get_active_torch_device=lambda: _torch().device("cuda", 0),
    get_device_interface=lambda: _torch().cuda,
    get_benchmarker=lambda: _time,
)


def change(undoing: ExitStack) -> None:
    if os.environ.get("TRITON_INTERPRET") == "1":
        raise UsageError("TRITON_INTERPRET=1 would bypass the device emulated; unset it")
    replace(undoing, triton.runtime.driver, _active=_DRIVER)
    # The PTX stands for the binary, so these kernels are kept apart from those for a GPU.
    replace(undoing, CUDABackend, make_cubin=lambda self, ptx, *rest: ptx.encode())
    replace(undoing, triton.knobs.cache, dir=str(cache_folder() / "triton"))
    # A file may time its kernels against cuBLAS as it is imported, for hours at this speed.
    replace(undoing, triton.testing.Mark, run=lambda *args, **kwargs: None)
    replace(undoing, triton.testing, do_bench=_time)
    replace(undoing, nvidia.cublas, CublasLt=lambda workspace: None)
