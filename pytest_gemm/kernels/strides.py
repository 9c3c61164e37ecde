"""Converts strides to the form that BLAS and C take: a memory order and a leading dimension."""

from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import Inexpressible


def leading_dimension_in(order: str, matrix: Array) -> int | None:
    """Return a matrix's leading dimension, or None if it is not in this memory order."""
    outer, inner = (-2, -1) if order == "row" else (-1, -2)
    step, remainder = divmod(matrix.strides[outer], matrix.itemsize)
    # Some libraries end the process on a leading dimension of 0, even for an empty matrix.
    is_valid = step >= max(matrix.shape[inner], 1) and not remainder
    return step if is_valid and matrix.strides[inner] == matrix.itemsize else None


def order_and_leading_dimension(matrix: Array, preferred: str = "row") -> tuple[str, int]:
    """Describe a matrix as BLAS does, in the preferred order if its strides fit both."""
    for order in (preferred, "row", "col"):
        if step := leading_dimension_in(order, matrix):
            return order, step
    raise Inexpressible("a leading dimension cannot describe these strides")


def stride_argument(array: Array) -> int:
    """Return the leading dimension of a matrix, or the increment of a vector."""
    if array.ndim > 1:
        return order_and_leading_dimension(array)[1]
    increment, remainder = divmod(array.strides[0], array.itemsize)
    if increment == 0 or remainder:
        raise Inexpressible("an increment must be a non-zero number of elements")
    return increment
