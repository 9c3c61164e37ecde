"""The grid and the matrices that every rung uses. tiles.cuh is its other half."""

from collections.abc import Callable
from typing import Any


def block_per_tile(rows: int, columns: int | None = None) -> Callable[..., int]:
    """One block for each tile of C, all along x, since y and z stop at 65,535."""
    columns = columns or rows

    def grid(m: int, n: int, k: int, products: int = 1) -> int:
        return products * ((m + rows - 1) // rows) * ((n + columns - 1) // columns)

    return grid


def leading_dimension(matrix: Any) -> int:
    (rows, columns), (pitch, step) = matrix.shape, matrix.strides
    leading = pitch // matrix.itemsize if rows > 1 and columns else columns
    if leading < columns or (rows and columns > 1 and step != matrix.itemsize):
        raise ValueError(f"a matrix with strides {matrix.strides} is not row-major")
    return int(leading)
