"""Converts tensors between PyTorch's axis orders and the orders that a kernel declares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import UsageError


@dataclass(frozen=True)
class TensorOrder:
    """`inward` converts from the declared order to PyTorch's, and `outward` back.

    Both give views.
    """

    usual: str
    declared: str
    flipped: bool = False

    def inward(self, tensor: Array) -> Array:
        full_rank = tensor.reshape(*tensor.shape, *[1] * len(self._missing))
        return self._flip(full_rank.transpose(self._inward_axes))

    def outward(self, tensor: Array) -> Array:
        full_rank = self._flip(tensor).transpose(self._outward_axes)
        return (
            full_rank.reshape(full_rank.shape[: len(self.declared)]) if self._missing else full_rank
        )

    def inward_sizes(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes[axis] if axis < len(sizes) else 1 for axis in self._inward_axes)

    def outward_sizes(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes[axis] for axis in self._outward_axes[: len(self.declared)])

    def describe(self, sizes: Sequence[int]) -> str:
        text = "×".join(map(str, self.outward_sizes(sizes)))
        return text if self.declared == self.usual else f"{text} ({self.declared})"

    @cached_property
    def _missing(self) -> str:
        """The axes of size 1 that the kernel's arrays lack. They count as the last ones."""
        return "".join(letter for letter in self.usual if letter not in self.declared)

    @cached_property
    def _inward_axes(self) -> list[int]:
        return [(self.declared + self._missing).index(letter) for letter in self.usual]

    @cached_property
    def _outward_axes(self) -> list[int]:
        return [self.usual.index(letter) for letter in self.declared + self._missing]

    def _flip(self, tensor: Array) -> Array:
        return np.flip(tensor, tuple(range(2, tensor.ndim))) if self.flipped else tensor


def tensor_orders(declaration: Declaration, rank: int) -> dict[str, TensorOrder]:
    """Return the orders of the input `x`, the weight `w` and the output `y`."""
    images = TensorOrder(in_rank("NCHW", rank), in_rank(declaration.order, rank))
    orders = in_rank("OIHW", rank), in_rank(declaration.filter_order, rank)
    return {"x": images, "w": TensorOrder(*orders, declaration.flip), "y": images}


def in_rank(order: str, rank: int) -> str:
    """Return an order in another rank, such as NWC or NDHWC for NHWC.

    An order that separates or permutes the spatial axes fits only its own rank.
    """
    if (count := sum(map(order.count, "DHW"))) == rank:
        return order
    spatial = "DHW"[-count:]
    if spatial not in order:
        raise UsageError(f"the order {order} does not fit a convolution in {rank} dimensions")
    return order.replace(spatial, "DHW"[-rank:])


def missing_axes(declaration: Declaration) -> list[str]:
    """Return the axes whose size must be 1, since the kernel's arrays do not have them."""
    images, filters = declaration.order, declaration.filter_order
    axes = [] if "N" in images else ["n"]
    if "C" not in images or "O" not in filters:
        return [*axes, "c", "k", "groups"]
    return axes if "I" in filters else [*axes, "c_per_group", "k_per_group"]
