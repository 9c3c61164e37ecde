"""Works out a launch's grid, block and shared memory, and checks them against CUDA's limits."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pytest_gemm.cuda import models

Extent = int | Sequence[int]
Dim3 = tuple[int, int, int]

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_PORTABLE_CLUSTER = 8  # in blocks; a kernel has to opt in to more
MAX_CLUSTER = 16
MAX_STATIC_SHARED = 48 * 1024
MAX_SHARED = max(model.shared_per_block for model in models.MODELS.values())


class Configuration(NamedTuple):
    """The values that CUDA C++ writes as `<<<grid, block, shared_bytes>>>`."""

    grid: Dim3
    block: Dim3
    shared_bytes: int
    cluster: Dim3 | None = None  # in blocks, if the launch names a size


@dataclass(frozen=True)
class LaunchPlan:
    """Says how to launch a kernel. Each field is a constant, or a function of the sizes."""

    grid: Extent | Callable[..., Extent]
    block: Extent | Callable[..., Extent]
    shared_bytes: int | Callable[..., int]
    cluster: Extent | Callable[..., Extent | None] | None = None

    def configuration(self, sizes: Sequence[Any] = ()) -> Configuration | None:
        """Return None for an empty grid, and raise ValueError for a launch that CUDA rejects."""
        grid = _dim3("grid", _evaluate(self.grid, sizes), MAX_GRID)
        if 0 in grid:
            return None
        block = _dim3("block", _evaluate(self.block, sizes), MAX_BLOCK)
        if not 1 <= math.prod(block) <= MAX_THREADS:
            raise ValueError(f"a block has 1 to {MAX_THREADS} threads, and {block} does not")
        shared_bytes = operator.index(_evaluate(self.shared_bytes, sizes))
        if not 0 <= shared_bytes <= MAX_SHARED:
            raise ValueError(f"shared_bytes is {shared_bytes}; a block has 0 to {MAX_SHARED}")
        extent = _evaluate(self.cluster, sizes)
        cluster = None if extent is None else _dim3("cluster", extent, MAX_GRID)
        return Configuration(grid, block, shared_bytes, cluster)


def _evaluate(field: Any, sizes: Sequence[Any]) -> Any:
    return field(*sizes) if callable(field) else field


def _dim3(what: str, extent: Extent, limits: Dim3) -> Dim3:
    given = list(extent) if isinstance(extent, Sequence) else [extent]
    if not 1 <= len(given) <= 3 or not all(isinstance(size, int | np.integer) for size in given):
        raise ValueError(f"the {what} has to be one to three integers, not {extent!r}")
    x, y, z = map(int, [*given, 1, 1][:3])
    for axis, size, limit in zip("xyz", (x, y, z), limits, strict=True):
        if not 0 <= size <= limit:
            raise ValueError(f"{what} {axis} is {size:,}; CUDA allows up to {limit:,}")
    return x, y, z
