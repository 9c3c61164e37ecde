"""Tries newer emulated GPUs for a kernel that queries the GPU, and then refuses its first call.

The other reasons for a newer GPU are found in the worker. See `cuda/emulator/model_choice.py`.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pytest_gemm.kernels.registry import split_spec
from pytest_gemm.model.declaration import DEFAULT_GPUS
from pytest_gemm.model.errors import GpuMove, Unavailable
from pytest_gemm.model.settings import Target
from pytest_gemm.runner.worker import ImportFailed, Worker
from pytest_gemm.suite.suite import Suite

_QUERY = re.compile(
    rb"get_device_capability|get_device_properties|cudaGetDeviceProperties|cudaDeviceGetAttribute"
    rb"|getCurrentDeviceProperties|get_current_target|cuDeviceGetAttribute"
)


def on_a_gpu_that_it_accepts(worker: Worker, open_suites: Callable[[], list[Suite]]) -> list[Suite]:
    """Open a kernel's suites on the oldest GPU that it does not refuse, or else on the first."""
    if "gpu" in worker.target.keys or not _queries_the_gpu(worker.target):
        return open_suites()
    first, *newer = DEFAULT_GPUS
    with suppress(Unavailable, ImportFailed):
        suites = open_suites()
        if not suites[0].refuses_its_first_call or suites[0].plan.backend.device != "emulated":
            return suites
    for gpu in newer:
        worker.move(GpuMove(gpu, f"it refuses to run on {first}"))
        with suppress(Unavailable, ImportFailed):
            if not (suites := open_suites())[0].refuses_its_first_call:
                return suites
    worker.move(None)
    return open_suites()


def _queries_the_gpu(target: Target) -> bool:
    """Look in the target's own file only. Each GPU that is tried costs an import or a build."""
    try:
        return bool(_QUERY.search(Path(target.directory, split_spec(target.spec)[0]).read_bytes()))
    except OSError:
        return False
