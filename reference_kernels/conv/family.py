"""From a rung's three passes, PyTorch's functions for every rank, and their transposes.

A pass receives a checked `Layer`, the channels that each group reads, and two operands that are
not empty and share one format.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import pytest_gemm
from reference_kernels.conv.layer import Layer, Padding, Steps, check_size, layer, transposed_layer
from reference_kernels.conv.passes import DECLARED, Array, common_format

Pass = Callable[[Layer, Array, Array, Array], Array]
Function = Callable[..., Array]
_BY_NAME = ["symmetric", "asymmetric", "negative", "same", "valid"]


@dataclass(frozen=True)
class Family:
    forward: Pass  # of images and filters
    grad_input: Pass  # of filters and the output's gradient
    grad_weight: Pass  # of images and the output's gradient

    def of_rank(self, rank: int) -> tuple[Function, Function, Function, Function]:
        """The convolution, its two gradients, and the transposed convolution."""

        def conv(
            input: Array,
            weight: Array,
            bias: Array | None = None,
            stride: Steps = 1,
            padding: Padding = 0,
            dilation: Steps = 1,
            groups: int = 1,
            *,
            connections: Array | None = None,
        ) -> Array:
            dtype = common_format(input=input, weight=weight)
            shape, table = checked(
                input.shape, weight.shape, stride, padding, dilation, groups, connections
            )
            if shape.is_empty:
                return _with_bias(np.zeros(shape.output_shape, dtype), bias)
            return _with_bias(self.forward(shape, table, input, weight), bias)

        def grad_input(
            input_size: Sequence[int],
            weight: Array,
            grad_output: Array,
            stride: Steps = 1,
            padding: Padding = 0,
            dilation: Steps = 1,
            groups: int = 1,
            *,
            connections: Array | None = None,
        ) -> Array:
            dtype = common_format(weight=weight, grad_output=grad_output)
            shape, table = checked(
                input_size, weight.shape, stride, padding, dilation, groups, connections
            )
            check_size("grad_output", grad_output.shape, shape.output_shape)
            if shape.is_empty:
                return np.zeros(shape.input_shape, dtype)
            return self.grad_input(shape, table, weight, grad_output)

        def grad_weight(
            input: Array,
            weight_size: Sequence[int],
            grad_output: Array,
            stride: Steps = 1,
            padding: Padding = 0,
            dilation: Steps = 1,
            groups: int = 1,
            *,
            connections: Array | None = None,
        ) -> Array:
            dtype = common_format(input=input, grad_output=grad_output)
            shape, table = checked(
                input.shape, weight_size, stride, padding, dilation, groups, connections
            )
            check_size("grad_output", grad_output.shape, shape.output_shape)
            if shape.is_empty:
                return np.zeros(shape.weight_shape, dtype)
            return self.grad_weight(shape, table, input, grad_output)

        def transpose(
            input: Array,
            weight: Array,
            bias: Array | None = None,
            stride: Steps = 1,
            padding: Padding = 0,
            output_padding: Steps = 0,
            groups: int = 1,
            dilation: Steps = 1,
        ) -> Array:
            common_format(input=input, weight=weight)
            sizes = input.shape, weight.shape
            shape = transposed_layer(
                rank, *sizes, stride, padding, output_padding, dilation, groups
            )
            images = grad_input(shape.input_shape, weight, input, stride, padding, dilation, groups)
            return _with_bias(images, bias)

        def checked(*arguments: Any) -> tuple[Layer, Array]:
            images, filters, stride, padding, dilation, groups, connections = arguments
            is_sparse = connections is not None
            groups = len(connections) if is_sparse and groups == 1 else groups
            shape = layer(rank, images, filters, stride, padding, dilation, groups, is_sparse)
            return shape, _table(shape, connections)

        return (
            self._published(conv, f"conv{rank}d", paddings=_BY_NAME),
            self._published(grad_input, f"conv{rank}d_grad_input", paddings=_BY_NAME),
            self._published(grad_weight, f"conv{rank}d_grad_weight", paddings=_BY_NAME),
            self._published(transpose, f"conv_transpose{rank}d"),
        )

    def _published(self, function: Function, name: str, **keys: Any) -> Function:
        function.__name__ = function.__qualname__ = name
        function.__module__ = self.forward.__module__
        return pytest_gemm.kernel(op=name, **(DECLARED | keys))(function)


def _table(shape: Layer, connections: Array | None) -> Array:
    if connections is None:
        return np.arange(shape.c).reshape(shape.groups, shape.reads)
    table = np.asarray(connections)
    check_size("connections", table.shape, (shape.groups, shape.reads))
    if table.dtype.kind not in "iu" or not ((table >= 0) & (table < shape.c)).all():
        raise ValueError(f"connections must be channels, from 0 to {shape.c - 1}")
    return table.astype(np.intp)


def _with_bias(outputs: Array, bias: Array | None) -> Array:
    if bias is not None:
        common_format(input=outputs, bias=bias)
        check_size("bias", bias.shape, outputs.shape[1:2])
        outputs += bias.reshape(len(bias), *[1] * (outputs.ndim - 2))
    return outputs
