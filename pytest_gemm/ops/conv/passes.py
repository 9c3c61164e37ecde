"""The three contractions of a convolution: the forward pass, and its two gradients.

The input is `x` (N×C×pixels), the weight is `w` (K×C/groups×taps), and the output is `y`
(N×K×outputs). Each pass multiplies two of these, or their gradients, to give the third.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import ClassVar

import numpy as np

from pytest_gemm.model.case import FIRST, OUTPUT, SECOND
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.shapes import ArrayShape, Shape
from pytest_gemm.ops.contraction import Contraction, Factoring, MatrixProduct
from pytest_gemm.ops.conv import connections, lowering
from pytest_gemm.ops.conv.orders import TensorOrder
from pytest_gemm.ops.conv.shape import ConvShape, as_conv


@dataclass(frozen=True)
class ConvPass(Contraction):
    """A pass takes and gives tensors in the declared orders. Its subclasses use PyTorch's."""

    tensor_orders: Mapping[str, TensorOrder]  # of x, w and y

    tensors: ClassVar[Mapping[str, str]]  # which of x, w and y each role is
    lowering = "im2col on {}"

    @abstractmethod
    def _lower(self, shape: ConvShape, a: Array, b: Array, multiply: MatrixProduct) -> Array: ...

    @abstractmethod
    def _meeting_padding(self, shape: ConvShape, in_a: Array, in_b: Array) -> Array:
        """Return `may_meet_padding` for the result's first two axes, in a form that broadcasts."""

    @staticmethod
    @abstractmethod
    def probe_sizes(lanes: int, length: int, rest: int) -> dict[str, int]:
        """Return n, c, k and the pixels of a 1×1 convolution whose `Factoring` has these sizes."""

    def order(self, role: str) -> TensorOrder:
        return self.tensor_orders[self.tensors[role]]

    def _inward(self, a: Array, b: Array) -> tuple[Array, Array]:
        return self.order(FIRST).inward(a), self.order(SECOND).inward(b)

    def _outward(self, a: Array, b: Array) -> tuple[Array, Array]:
        return self.order(FIRST).outward(a), self.order(SECOND).outward(b)

    def array_shape(self, role: str, shape: Shape) -> ArrayShape:
        return self.order(role).outward_sizes(as_conv(shape).tensor_sizes[self.tensors[role]])

    def multiply_adds(self, shape: Shape) -> int:
        return as_conv(shape).multiply_adds

    def evaluate(self, shape: Shape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        if self.multiply_adds(shape) == 0:
            dtype = multiply(np.zeros((1, 1), a.dtype), np.zeros((1, 1), b.dtype)).dtype
            return np.zeros(self.array_shape(OUTPUT, shape), dtype)
        result = self._lower(as_conv(shape).forward, *self._inward(a, b), multiply)
        return self.order(OUTPUT).outward(result)

    def may_meet_padding(self, shape: Shape, in_a: Array, in_b: Array) -> Array:
        forward = as_conv(shape).forward
        marks = self._meeting_padding(forward, *self._inward(in_a, in_b))
        marks = marks.reshape(*marks.shape, *[1] * forward.axes.rank)
        sizes = forward.tensor_sizes[self.tensors[OUTPUT]]
        return self.order(OUTPUT).outward(np.broadcast_to(marks, sizes))


class _Filtering(ConvPass):
    """A pass that slides the filters over its first factor. Each output channel is a lane."""

    @abstractmethod
    def _by_lane(self, shape: ConvShape, filters: Array) -> Array:
        """Return the filters as (lanes, shared, taps…)."""

    @abstractmethod
    def _as_filters(self, shape: ConvShape, by_lane: Array) -> Array:
        """Undo `_by_lane`."""

    @abstractmethod
    def _as_channels(self, shape: ConvShape, by_place: Array) -> Array:
        """Return the first factor, given it as (image, run of channels, shared, pixels…)."""

    def factorings(self, shape: Shape) -> list[Factoring]:
        forward = as_conv(shape).forward
        sizes, runs = forward.tensor_sizes, forward.groups // forward.sharing
        n, channels, *pixels = sizes[self.tensors[FIRST]]
        lanes, shared = sizes[self.tensors[OUTPUT]][1], channels // runs

        def to_operands(anchor: Array, partner: Array) -> tuple[Array, Array]:
            by_place = np.moveaxis(partner.reshape(shared, n, runs, *pixels), 0, 2)
            filters = self._as_filters(forward, anchor.reshape(lanes, shared, *forward.taps))
            return self._outward(self._as_channels(forward, by_place), filters)

        def by_lane(output: Array) -> Array:
            return self.order(OUTPUT).inward(output).swapaxes(0, 1).reshape(lanes, -1)

        counts = lanes, shared, prod(forward.taps), n * runs * prod(pixels)
        return [Factoring(*counts, SECOND, to_operands, by_lane, mixes_rest=forward.axes.sparse)]

    def _meeting_padding(self, shape: ConvShape, in_a: Array, in_b: Array) -> Array:
        """A tap may meet padding, or a zero that a stride inserts, anywhere in its lane."""
        return _any_in_each(self._by_lane(shape, in_b))[None]


class Forward(_Filtering):
    tensors = {FIRST: "x", SECOND: "w", OUTPUT: "y"}

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        return {"channels": as_conv(shape).reads, "taps": prod(as_conv(shape).taps)}

    @staticmethod
    def probe_sizes(lanes: int, length: int, rest: int) -> dict[str, int]:
        return {"n": 1, "c": length, "k": lanes, "pixels": rest}

    def _by_lane(self, shape: ConvShape, filters: Array) -> Array:
        return filters

    def _as_filters(self, shape: ConvShape, by_lane: Array) -> Array:
        return by_lane

    def _as_channels(self, shape: ConvShape, by_place: Array) -> Array:
        images = by_place.reshape(shape.tensor_sizes["x"])
        if not shape.axes.sparse:
            return images
        return images[:, np.argsort(connections.table_of(shape).ravel()[: shape.c])]

    def _lower(self, shape: ConvShape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        return lowering.forward(shape, connections.gathered(shape, a), b, multiply)


class InputGradient(_Filtering):
    """This is also the forward pass of a transposed convolution."""

    tensors = {FIRST: "y", SECOND: "w", OUTPUT: "x"}

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        conv = as_conv(shape)
        name = "channels" if conv.axes.transposed else "filters"
        return {name: conv.forward.k * conv.sharing // conv.groups, "taps": prod(conv.taps)}

    @staticmethod
    def probe_sizes(lanes: int, length: int, rest: int) -> dict[str, int]:
        return {"n": 1, "c": lanes, "k": length, "pixels": rest}

    def _by_lane(self, shape: ConvShape, filters: Array) -> Array:
        swapped = lowering.swap_channels(filters, shape.groups)
        if not shape.axes.sparse:
            return swapped
        return connections.by_channel(shape, swapped[None]).reshape(shape.c, -1, *shape.taps)

    def _as_filters(self, shape: ConvShape, by_lane: Array) -> Array:
        if shape.axes.sparse:
            copies = by_lane.reshape(shape.c, shape.sharing, -1, *shape.taps)
            channels = connections.table_of(shape).ravel()
            by_lane = copies[channels, np.arange(len(channels)) // shape.c]
        return lowering.swap_channels(by_lane, shape.groups)

    def _as_channels(self, shape: ConvShape, by_place: Array) -> Array:
        n, runs, shared = by_place.shape[:3]
        sizes = n, runs, shape.sharing, shared // shape.sharing, prod(shape.outputs)
        return by_place.reshape(sizes).swapaxes(1, 2).reshape(shape.tensor_sizes["y"])

    def _lower(self, shape: ConvShape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        result = lowering.input_gradient(shape, a, b, multiply)
        if not shape.axes.sparse:
            return result
        return np.asarray(connections.by_channel(shape, result).sum(axis=2))


class WeightGradient(ConvPass):
    """Each filter is a lane, and the gradient of its outputs is the anchor."""

    tensors = {FIRST: "x", SECOND: "y", OUTPUT: "w"}

    def sum_axes(self, shape: Shape) -> dict[str, int]:
        return {"batch": shape["n"], "pixels": prod(as_conv(shape).outputs)}

    @staticmethod
    def probe_sizes(lanes: int, length: int, rest: int) -> dict[str, int]:
        return {"n": length, "c": rest, "k": lanes, "pixels": 1}

    def factorings(self, shape: Shape) -> list[Factoring]:
        forward = as_conv(shape).forward
        n, c, k = forward.n, forward.c, forward.k

        def to_operands(anchor: Array, partner: Array) -> tuple[Array, Array]:
            gradient = anchor.reshape(k, n, *forward.outputs).swapaxes(0, 1)
            return self._outward(partner.reshape(forward.tensor_sizes["x"]), gradient)

        def by_lane(output: Array) -> Array:
            return self.order(OUTPUT).inward(output).reshape(k, -1)

        inner, rest = prod(forward.outputs), c * prod(forward.pixels)
        return [Factoring(k, n, inner, rest, SECOND, to_operands, by_lane)]

    def _lower(self, shape: ConvShape, a: Array, b: Array, multiply: MatrixProduct) -> Array:
        return lowering.weight_gradient(shape, connections.gathered(shape, a), b, multiply)

    def _meeting_padding(self, shape: ConvShape, in_a: Array, in_b: Array) -> Array:
        """A gradient may meet padding at any tap, and a pixel the zeros that a stride inserts."""
        filters = _any_in_each(in_b.swapaxes(0, 1))[:, None]
        if all(direction.stride == 1 for direction in shape.directions):
            return filters
        channels = _any_in_each(connections.gathered(shape, in_a).swapaxes(0, 1))
        by_group = channels.reshape(shape.groups, -1)
        return np.asarray(filters | np.repeat(by_group, shape.k // shape.groups, axis=0))


def _any_in_each(marks: Array) -> Array:
    """Return, for each index of the first axis, whether any element there is marked."""
    return np.asarray(marks.any(axis=tuple(range(1, marks.ndim))))
