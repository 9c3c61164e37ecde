"""Describes the hardware and the thread pools with which a time was measured."""

import os
import platform
import sys
from functools import cache
from importlib import import_module

import cpuinfo
from threadpoolctl import threadpool_info

from pytest_gemm.kernels.kernel import Backend


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def hardware(backend: Backend) -> str:
    if backend.device != "cuda":
        return _processor()
    library = import_module(backend.arrays)
    if backend.arrays == "cupy":
        runtime = library.cuda.runtime
        return str(runtime.getDeviceProperties(runtime.getDevice())["name"].decode())
    if backend.arrays == "torch":
        return str(library.cuda.get_device_name())
    return str(library.devices("cuda")[0].device_kind)


def thread_counts() -> dict[str, int]:
    """Return the size of each thread pool in this process, whether or not a kernel uses it."""
    libraries = (name for name in ("numba", "torch") if name in sys.modules)
    counts = {name: sys.modules[name].get_num_threads() for name in libraries}
    counts |= {pool["internal_api"]: pool["num_threads"] for pool in threadpool_info()}
    return dict(sorted(counts.items()))


@cache
def _processor() -> str:
    name = cpuinfo.get_cpu_info().get("brand_raw") or platform.processor() or platform.machine()
    cores = usable_cores()
    return f"{name}, {cores} logical {'core' if cores == 1 else 'cores'}"
