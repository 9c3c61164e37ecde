"""Several blocks for each tile, whose sums are added in a fixed order."""

from pathlib import Path
from typing import Any

from pytest_gemm import cuda_kernel
from reference_kernels.gpu.tiles import block_per_tile, leading_dimension

TILE = 128
BLOCKS_WANTED = 128  # about one for each multiprocessor
SHORTEST_SPLIT = 256
_tiles = block_per_tile(TILE)


def grid(m: int, n: int, k: int) -> tuple[int, int]:
    tiles = _tiles(m, n, k)
    return tiles, max(min(BLOCKS_WANTED // max(tiles, 1), k // SHORTEST_SPLIT), 1)


def _host(launch: Any, a: Any, b: Any, c: Any = None, alpha: float = 1, beta: float = 0) -> Any:
    (m, k), n = a.shape, b.shape[1]
    if len(b) != k or (beta != 0 if c is None else c.shape != (m, n)):
        raise ValueError("the shapes of a, b and c do not agree")
    c = launch.zeros((m, n), "float32") if c is None else c
    tiles, splits = grid(m, n, k)
    partial = launch.zeros((tiles, splits, TILE, TILE), "float32") if splits > 1 else None
    tickets = launch.zeros((tiles,), "int32") if splits > 1 else None
    matrices = {"a": a, "b": b, "c": c}
    leading = {f"ld{name}": leading_dimension(matrix) for name, matrix in matrices.items()}
    numbers = {"m": m, "n": n, "k": k, "alpha": alpha, "beta": beta}
    launch((m, n, k), **numbers, **matrices, **leading, partial=partial, tickets=tickets)
    return c


matmul = cuda_kernel(
    Path(__file__).with_suffix(".cu"),
    "split_k",
    grid=grid,
    block=256,
    host=_host,
    op="gemm",
    dtypes=["bf16:f32"],
    layouts=["row", "padded"],
    promises=["deterministic"],
)
