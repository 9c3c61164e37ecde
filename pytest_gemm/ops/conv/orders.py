"""The orders of the tensors' axes."""

from collections.abc import Sequence
from dataclasses import dataclass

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
        return self._flip(tensor.transpose(self._inward_axes))

    def outward(self, tensor: Array) -> Array:
        return self._flip(tensor).transpose(self._outward_axes)

    def inward_sizes(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes[axis] for axis in self._inward_axes)

    def outward_sizes(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes[axis] for axis in self._outward_axes)

    def describe(self, sizes: Sequence[int]) -> str:
        text = "×".join(map(str, self.outward_sizes(sizes)))
        return text if self.declared == self.usual else f"{text} ({self.declared})"

    @property
    def _inward_axes(self) -> list[int]:
        return [self.declared.index(letter) for letter in self.usual]

    @property
    def _outward_axes(self) -> list[int]:
        return [self.usual.index(letter) for letter in self.declared]

    def _flip(self, tensor: Array) -> Array:
        return np.flip(tensor, tuple(range(2, tensor.ndim))) if self.flipped else tensor


def tensor_orders(declaration: Declaration, rank: int) -> dict[str, TensorOrder]:
    """Of the images `x`, the filters `w` and the outputs `y`."""
    images = TensorOrder(in_rank("NCHW", rank), in_rank(declaration.order, rank))
    orders = in_rank("OIHW", rank), in_rank(declaration.filter_order, rank)
    return {"x": images, "w": TensorOrder(*orders, declaration.flip), "y": images}


def in_rank(order: str, rank: int) -> str:
    """NHWC stands for NWC and NDHWC too. An order that parts or mixes those axes has one rank."""
    if len(order) == rank + 2:
        return order
    spatial = "DHW"[2 - len(order) :]
    if spatial not in order:
        raise UsageError(f"the order {order} does not fit a convolution in {rank} dimensions")
    return order.replace(spatial, "DHW"[-rank:])
