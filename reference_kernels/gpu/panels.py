"""Launches the kernels for Hopper and Blackwell. panels.cuh is its other half."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from pytest_gemm import cuda_kernel
from reference_kernels.gpu.tiles import block_per_tile, leading_dimension

TILE_M, TILE_N, WIDTH = 128, 256, 64
STAGE_BYTES = 2 * (TILE_M + TILE_N) * WIDTH
QUEUE_BYTES = 4 * STAGE_BYTES + 1024  # The barriers follow the stages.
OUTBOX_BYTES = 2 * 2 * TILE_M * WIDTH  # of all warps together
CLUSTER = 2
_SWIZZLE = 2 * WIDTH
_C_TYPES = {"bf16": "bf16", "f16": "half"}
_DTYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16}
_pieces = block_per_tile(CLUSTER * TILE_M, TILE_N)

tile_grid = block_per_tile(TILE_M, TILE_N)


def persistent_grid(m: int, n: int, k: int, multiprocessors: int) -> int:
    return CLUSTER * min(_pieces(m, n, k), multiprocessors // CLUSTER)


def instance(module: str, dtype: str, **arguments: Any) -> Callable[..., Any]:
    """Return the kernel in the `.cu` file beside a module, for `bf16` or `f16`."""
    path = Path(module).with_suffix(".cu")
    return cuda_kernel(path, f"{path.stem}<{_C_TYPES[dtype]}>", **arguments)


def instance_with_tma(
    module: str, dtype: str, stored_rows: int | None = None, **arguments: Any
) -> Callable[..., Any]:
    """If the kernel stores C by TMA, `stored_rows` is the height of the box that it stores."""
    return instance(
        module,
        dtype,
        host=partial(_host, np.dtype(_DTYPES[dtype]), stored_rows),
        op="gemm",
        dtypes=[dtype],
        layouts=["row", "padded"],
        # TMA needs every row to start at a multiple of 16 bytes, which limits dense matrices.
        alignment=16,
        multiple_of={"n": 8, "k": 8},
        **arguments,
    )


def _host(dtype: Any, stored_rows: int | None, launch: Any, a: Any, b: Any, c: Any = None) -> Any:
    (m, k), n = a.shape, b.shape[1]
    c = launch.zeros((m, n), dtype) if c is None else c
    if b.shape[0] != k or c.shape != (m, n):
        raise ValueError("the shapes of a, b and c do not agree")
    if not a.dtype == b.dtype == c.dtype == dtype:
        raise ValueError(f"a, b and c must all be {dtype}")
    if 0 in (m, n, k):  # A tensor map cannot be empty.
        c.fill(0)
        return c
    if not stored_rows:
        output = {"c": c, "ldc": leading_dimension(c)}
    elif n % 8:
        raise ValueError(f"N is {n}, and TMA stores whole runs of 8 values")
    else:
        output = {"c": launch.tensor_map(c, (stored_rows, WIDTH), swizzle=_SWIZZLE, writable=True)}
    a = launch.tensor_map(a, (TILE_M, WIDTH), swizzle=_SWIZZLE)
    b = launch.tensor_map(b, (WIDTH, WIDTH), swizzle=_SWIZZLE)
    sizes = (m, n, k, launch.multiprocessors) if stored_rows else (m, n, k)
    launch(sizes, m=m, n=n, k=k, a=a, b=b, **output)
    return c
