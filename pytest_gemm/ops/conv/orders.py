"""The orders of the tensors' axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.formats import Array


@dataclass(frozen=True)
class TensorOrder:
    """`inward` leads to the usual order, and `outward` to the declared one. Both give views."""

    usual: str
    declared: str
    flipped: bool = False

    def inward(self, tensor: Array) -> Array:
        whole = tensor.reshape(*tensor.shape, *[1] * len(self._left_out))
        return self._flip(whole.transpose(self._inward_axes))

    def outward(self, tensor: Array) -> Array:
        whole = self._flip(tensor).transpose(self._outward_axes)
        return whole.reshape(whole.shape[: len(self.declared)]) if self._left_out else whole

    def inward_sizes(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes[axis] if axis < len(sizes) else 1 for axis in self._inward_axes)

    def outward_sizes(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes[axis] for axis in self._outward_axes[: len(self.declared)])

    def describe(self, sizes: Sequence[int]) -> str:
        text = "×".join(map(str, self.outward_sizes(sizes)))
        return text if self.declared == self.usual else f"{text} ({self.declared})"

    @cached_property
    def _left_out(self) -> str:
        """Axes of size 1 that the kernel's arrays lack. They are taken to come last."""
        return "".join(letter for letter in self.usual if letter not in self.declared)

    @cached_property
    def _inward_axes(self) -> list[int]:
        return [(self.declared + self._left_out).index(letter) for letter in self.usual]

    @cached_property
    def _outward_axes(self) -> list[int]:
        return [self.usual.index(letter) for letter in self.declared + self._left_out]

    def _flip(self, tensor: Array) -> Array:
        return np.flip(tensor, tuple(range(2, tensor.ndim))) if self.flipped else tensor


def tensor_orders(declaration: Declaration, rank: int) -> dict[str, TensorOrder]:
    """Of the images `x`, the filters `w` and the outputs `y`."""
    images = TensorOrder(in_rank("NCHW", rank), in_rank(declaration.order, rank))
    orders = in_rank("OIHW", rank), in_rank(declaration.filter_order, rank)
    return {"x": images, "w": TensorOrder(*orders, declaration.flip), "y": images}


def in_rank(order: str, rank: int) -> str:
    """NHWC stands for NWC and NDHWC too. An order that parts or mixes those axes has one rank."""
    if (count := sum(map(order.count, "DHW"))) == rank:
        return order
    spatial = "DHW"[-count:]
    if spatial not in order:
        raise UsageError(f"the order {order} does not fit a convolution in {rank} dimensions")
    return order.replace(spatial, "DHW"[-rank:])


def axes_left_out(declaration: Declaration) -> list[str]:
    """Those of a shape that must be 1, since the kernel's arrays do not have them."""
    images, filters = declaration.order, declaration.filter_order
    axes = [] if "N" in images else ["n"]
    if "C" not in images or "O" not in filters:
        return [*axes, "c", "k", "groups"]
    return axes if "I" in filters else [*axes, "c_per_group", "k_per_group"]
