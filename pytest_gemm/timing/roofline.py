"""Measures the machine's peak arithmetic rate and its memory bandwidth."""

import ctypes
import os
import platform
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from pytest_gemm.kernels.kernel import Backend
from pytest_gemm.kernels.native import driver
from pytest_gemm.model.dtypes import Array, DTypes
from pytest_gemm.model.timing import Roofline
from pytest_gemm.suite.samples import Device
from pytest_gemm.timing.machine import usable_cores
from pytest_gemm.timing.sampling import Effort, Timed, timer_for
from pytest_gemm.timing.workload import completed

FMA_STEPS = 4_000_000
STREAMED_BYTES = 2**29  # more than any cache holds
PRODUCT_SIZES = {"cpu": 1024, "cuda": 4096}
EFFORT = Effort(seconds=0.2, rounds=3)

# Narrower dtypes run on special units or are converted, so they have no single peak.
_REAL_TYPES = {"f32": "float32", "c64": "float32", "f64": "float64", "c128": "float64"}


def roofline(backend: Backend, dtypes: DTypes, multiplied_bits: int = 64) -> Roofline | None:
    """Return the roofline of a dtype, or None if it has none or the kernel narrows it to TF32."""
    if dtypes.a.name not in _REAL_TYPES or multiplied_bits < dtypes.a.bits:
        return None
    dtype = _REAL_TYPES[dtypes.a.name]
    return _of_gpu(backend, dtype) if backend.device == "cuda" else _of_cpu(dtype)


@cache
def _of_cpu(dtype: str) -> Roofline:
    loop = compiled_fma_loop(dtype)
    if loop is None:
        method = "NumPy's best matmul rate, for want of a C compiler; streaming from memory"
        return Roofline(_best_product_rate(Backend(), dtype), _cpu_bandwidth(), method)
    cores = usable_cores()
    seconds = _best_together([partial(loop, FMA_STEPS)] * cores)
    gflops = cores * loop(1) * FMA_STEPS / seconds / 1e9
    return Roofline(gflops, _cpu_bandwidth(), "an FMA loop and streaming from memory, on all cores")


@cache
def _of_gpu(backend: Backend, dtype: str) -> Roofline:
    stream = _on_device(backend, np.zeros(STREAMED_BYTES // 4, np.float32))
    seconds = min(EFFORT.sample(lambda: completed(-stream), timer_for(backend)))
    method = f"the best matmul rate of {backend.arrays}; streaming through memory"
    return Roofline(_best_product_rate(backend, dtype), 2 * STREAMED_BYTES / seconds / 1e9, method)


def compiled_fma_loop(dtype: str) -> Callable[[int], int] | None:
    """Return the function of fma_loop.c, or None if it cannot be compiled."""
    source = Path(__file__).with_name("fma_loop.c")
    native = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
    real = "float" if dtype == "float32" else "double"
    flags = ["-O2", native, "-ffp-contract=fast", f"-DREAL={real}", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = str(Path(folder, "fma_loop.so"))
        compiler = shlex.split(os.environ.get("CC") or "cc")
        command = [*compiler, *flags, str(source), "-o", library]
        try:
            driver.run(command, Path(folder))
            loop = ctypes.CDLL(library).fma_loop
        except (OSError, driver.CompileError):
            return None
    loop.argtypes, loop.restype = [ctypes.c_longlong], ctypes.c_longlong
    return loop


@cache
def _cpu_bandwidth() -> float:
    """Return the GB/s of reading or of copying, whichever is higher."""
    cores = usable_cores()
    blocks = [np.ones((2, STREAMED_BYTES // 8 // cores), np.uint32) for _ in range(cores)]
    reading = _best_together([block.max for block in blocks])
    copying = _best_together([partial(np.copyto, *block) for block in blocks])
    return sum(block.nbytes for block in blocks) / min(reading, copying) / 1e9


def _best_product_rate(backend: Backend, dtype: str) -> float:
    size = PRODUCT_SIZES[backend.device]
    values = np.random.default_rng(0).standard_normal((size, size)).astype(dtype)
    a, b = (_on_device(backend, values) for _ in range(2))
    # JAX alone multiplies f32 in TF32 unless it is told not to.
    is_jax = backend.arrays == "jax"
    with sys.modules["jax"].default_matmul_precision("highest") if is_jax else nullcontext():
        seconds = min(EFFORT.sample(lambda: completed(a @ b), timer_for(backend)))
    return 2 * size**3 / seconds / 1e9


def _best_together(calls: Sequence[Timed]) -> float:
    """Return the best time for all these calls, each on its own thread and without the GIL."""
    with ThreadPoolExecutor(len(calls)) as pool:

        def run_all() -> None:
            for future in [pool.submit(call) for call in calls]:
                future.result()

        return min(EFFORT.sample(run_all, time.perf_counter))


def _on_device(backend: Backend, values: Array) -> Any:
    return Device(backend.device, backend.library).asarray(values)
