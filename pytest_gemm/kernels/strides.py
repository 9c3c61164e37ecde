"""Converts strides to the form that BLAS and C take: a memory order and a leading dimension."""

from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import Inexpressible


def leading_dimension_in(order: str, matrix: Array) -> int | None:
    """Return a matrix's leading dimension, or None if it is not in this memory order."""
    outer, inner = (-2, -1) if order == "row" else (-1, -2)
    step, remainder = divmod(matrix.strides[outer], matrix.itemsize)
    # Some libraries end the process on a leading dimension of 0, even for an empty matrix.
    spaced = step >= max(matrix.shape[inner], 1) and not remainder
    return step if spaced and matrix.strides[inner] == matrix.itemsize else None


def storage(matrix: Array, preferred: str = "row") -> tuple[str, int]:
    """Return a matrix's memory order and leading dimension. Raises `Inexpressible`."""
    for order in (preferred, "row", "col"):
        if step := leading_dimension_in(order, matrix):
            return order, step
    raise Inexpressible("a leading dimension cannot describe these strides")


def stride_argument(array: Array) -> int:
    """Return the leading dimension of a matrix, or the increment of a vector."""
    if array.ndim > 1:
        return storage(array)[1]
    if array.strides[0] == 0:
        raise Inexpressible("an increment may not be 0")
    return array.strides[0] // array.itemsize
