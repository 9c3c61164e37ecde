"""Copy each window into a column of a matrix, and every pass becomes a GEMM.

With filters W (k × taps), columns X (taps × pixels) and outputs Y (k × pixels), the passes are
Y = W·X, dX = Wᵀ·dY and dW = dY·Xᵀ. The price is X, which holds each pixel once for each tap.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from reference_kernels.conv.columns import col2im, im2col
from reference_kernels.conv.family import Family
from reference_kernels.conv.layer import Layer
from reference_kernels.conv.passes import Array
from reference_kernels.cpu.parallel import matmul

# As many images are unrolled at once as fit in this, and always at least one.
COLUMN_BYTES = 16 << 20


def _forward(shape: Layer, table: Array, images: Array, filters: Array) -> Array:
    outputs = np.empty(shape.output_shape, images.dtype)
    weights = filters.reshape(shape.groups, shape.k // shape.groups, -1)
    for batch in _batches(shape, images.itemsize):
        product = _multiply_groups(weights, im2col(shape, _gathered(images[batch], table)))
        outputs[batch] = product.reshape(shape.k, -1, *shape.outputs).swapaxes(0, 1)
    return outputs


def _grad_input(shape: Layer, table: Array, filters: Array, grad_output: Array) -> Array:
    gradient = np.zeros(shape.input_shape, filters.dtype)
    weights = filters.reshape(shape.groups, shape.k // shape.groups, -1)
    for batch in _batches(shape, filters.itemsize):
        copies = col2im(
            shape, _multiply_groups(weights.mT, _output_rows(shape, grad_output[batch]))
        )
        if _is_in_order(table, shape.c):
            gradient[batch] = copies
        else:
            np.add.at(gradient[batch].swapaxes(0, 1), table.ravel(), copies.swapaxes(0, 1))
    return gradient


def _grad_weight(shape: Layer, table: Array, images: Array, grad_output: Array) -> Array:
    gradient = np.zeros(shape.weight_shape, images.dtype)
    for batch in _batches(shape, images.itemsize):
        rows = _output_rows(shape, grad_output[batch])
        columns = im2col(shape, _gathered(images[batch], table))
        gradient += _multiply_groups(rows, columns.mT).reshape(shape.weight_shape)
    return gradient


def _is_in_order(table: Array, channels: int) -> bool:
    return np.array_equal(table.ravel(), np.arange(channels))


def _gathered(images: Array, table: Array) -> Array:
    """With the channels of each group side by side."""
    return images if _is_in_order(table, images.shape[1]) else images[:, table.ravel()]


def _batches(shape: Layer, itemsize: int) -> Iterator[slice]:
    image_bytes = shape.groups * shape.reads * prod(shape.taps + shape.outputs) * itemsize
    count = max(COLUMN_BYTES // image_bytes, 1)
    return (slice(first, first + count) for first in range(0, shape.n, count))


def _multiply_groups(left: Array, right: Array) -> Array:
    product = np.empty((len(left), left.shape[1], right.shape[2]), left.dtype)
    for a, b, c in zip(left, right, product, strict=True):
        matmul(a, b, c)
    return product


def _output_rows(shape: Layer, outputs: Array) -> Array:
    return outputs.swapaxes(0, 1).reshape(shape.groups, shape.k // shape.groups, -1)


_FAMILY = Family(_forward, _grad_input, _grad_weight)
conv1d, conv1d_grad_input, conv1d_grad_weight, conv_transpose1d = _FAMILY.of_rank(1)
conv2d, conv2d_grad_input, conv2d_grad_weight, conv_transpose2d = _FAMILY.of_rank(2)
conv3d, conv3d_grad_input, conv3d_grad_weight, conv_transpose3d = _FAMILY.of_rank(3)
