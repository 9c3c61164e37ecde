"""Makes Triton's compiler return PTX for the emulator, in place of machine code."""

import io
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import Any

import triton
from triton.backends import backends

from pytest_gemm.cuda.emulator.gpu import gpu
from pytest_gemm.cuda.models import MODELS
from pytest_gemm.cuda.ptxas import Resources, resources_in
from pytest_gemm.cuda.shims.patching import patch
from pytest_gemm.kernels.native.cache import cache_folder
from pytest_gemm.kernels.native.eviction import evict_old_files
from pytest_gemm.kernels.shim_boundary import forward
from pytest_gemm.model.errors import GpuMove, NeedsAnotherGpu

_Backend = backends["nvidia"].compiler
_add_stages, _make_cubin, _hash = _Backend.add_stages, _Backend.make_cubin, _Backend.hash
_BINARY_FORMAT = "ptx-with-log"  # This is part of the key of each kernel in Triton's cache.
# What a kernel's first IR may use, and the oldest GPU that has it. On an older one, Triton replaces
# descriptors with pointers, and a Gluon operation may abort the compiler with the whole process.
_FEATURES = (
    (r"\bttng\.(tc_gen5|tmem_|async_tma_(gather|scatter)|clc_)", "sm_100", "tcgen05"),
    (r"\bttng\.warp_group_dot\b", "sm_90", "wgmma"),
    (r"!tt\.tensordesc\b", "sm_90", "tensor descriptors"),
    (
        r"\bttng\.(cluster_|fence_async_shared|barrier_expect)|\bttg\.warp_specialize\b",
        "sm_90",
        "Hopper's features",
    ),
)


def install(cleanup: ExitStack) -> None:
    patch(cleanup, _Backend, add_stages=_add_checked_stages, make_cubin=_make_binary, hash=_key)
    _use_cache_folder(cleanup, _bounded_cache_folder(cache_folder() / "triton"))


def read_binary(binary: bytes) -> tuple[str, Mapping[str, Resources]]:
    """Return the PTX of a compiled kernel, and what ptxas has reported about it."""
    ptx, log = json.loads(binary)
    return ptx, resources_in(log)


def _key(backend: Any) -> str:
    """A kernel that was built for a named GPU has not been searched for `_FEATURES`."""
    suffix = "-provisional" if gpu.sanitizer.model.is_provisional else ""
    return f"{_hash(backend)}-{_BINARY_FORMAT}{suffix}"


def _add_checked_stages(backend: Any, stages: dict[str, Any], *rest: Any) -> None:
    forward(_add_stages, backend, stages, *rest)
    if gpu.sanitizer.model.is_provisional:
        first = "ttir" if "ttir" in stages else "ttgir"  # Gluon has no stage for Triton's own IR.
        stages[first] = partial(_run_unless_it_must_move, stages[first])


def _run_unless_it_must_move(stage: Callable[..., Any], module: Any, metadata: Any) -> Any:
    text = str(module)
    for pattern, name, feature in _FEATURES:
        if MODELS[name].capability > gpu.sanitizer.model.capability and re.search(pattern, text):
            raise NeedsAnotherGpu(GpuMove(name, f"it uses {feature}"))
    return forward(stage, module, metadata)


def _make_binary(backend: Any, ptx: str, *rest: Any) -> bytes:
    """Let Triton run ptxas, and keep what that prints in place of the machine code."""
    with triton.knobs.nvidia.scope(), redirect_stdout(io.StringIO()) as log:
        triton.knobs.nvidia.dump_ptxas_log = True
        forward(_make_cubin, backend, ptx, *rest)
    return json.dumps([ptx, log.getvalue()]).encode()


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
    # A setting that was made in Python overrides the variable.
    patch(cleanup, triton.knobs.cache, dir=folder)
