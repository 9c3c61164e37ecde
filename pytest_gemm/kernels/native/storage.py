"""Checks the layouts of a function that has no parameter for its matrices' storage order."""

from typing import NamedTuple

from pytest_gemm.kernels.native.binder import CBinder
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import UsageError
from pytest_gemm.ops.operands import Operand


class AssumedStorage(NamedTuple):
    """How a function assumes that one of its matrices is stored."""

    role: str
    is_row_major: bool
    may_be_padded: bool

    def leading_dimension(self, matrix: Array) -> int:
        """Return the leading dimension, or raise ValueError if the matrix is stored otherwise."""
        view = matrix if self.is_row_major else matrix.T
        (lines, length), (line_stride, stride) = view.shape, view.strides
        if view.size == 0:
            return int(max(length, 1))
        leading, remainder = divmod(line_stride, view.itemsize) if lines > 1 else (length, 0)
        if (length > 1 and stride != view.itemsize) or remainder or leading < length:
            order = "row" if self.is_row_major else "column"
            raise ValueError(f"{self.role} has strides {matrix.strides}, and is not {order}-major")
        if leading != length and not self.may_be_padded:
            raise ValueError(f"{self.role} is padded, and the kernel takes no ld{self.role}")
        return int(leading)


def assumed_storage(binder: CBinder, matrix: Operand) -> AssumedStorage:
    """Return the declared storage of a matrix, or raise `UsageError` if it is ambiguous."""
    role, may_be_padded = matrix.role, binder.takes_stride(matrix)
    declared = binder.declaration.layouts_of(role)
    order = "col" if "col" in declared else "row"
    if others := declared - {order, "dense", "padded"}:
        raise UsageError(
            f"layouts: no argument can tell the kernel whether {role} is {order}"
            f" or {' or '.join(sorted(others))}"
        )
    if "padded" in declared and not may_be_padded:
        raise UsageError(f"layouts: {role} can be padded only with ld{role} among the parameters")
    return AssumedStorage(role, order == "row", may_be_padded)
