"""The definition, compiled: a loop for each axis, and no reuse.

All three passes visit the same triples of image pixel, filter tap and output pixel. They differ
only in which of the three is summed into, so one loop nest serves them all, in every rank.
"""

from enum import IntEnum

import numpy as np
from numba import njit

from reference_kernels.conv.family import Family
from reference_kernels.conv.layer import Layer, Sizes
from reference_kernels.conv.passes import Array


class _Target(IntEnum):
    OUTPUTS = 0
    IMAGES = 1
    FILTERS = 2


@njit(cache=True, nogil=True)
def _sum_volumes(
    target: _Target,
    stride: Sizes,
    dilation: Sizes,
    before: Sizes,
    table: Array,
    images: Array,
    filters: Array,
    outputs: Array,
) -> None:
    depth, height, width = images.shape[2:]
    group_filters = len(filters) // len(table)
    for n, k, z, y, x in np.ndindex(outputs.shape):
        channels = table[k // group_filters]
        for c, h, i, j in np.ndindex(filters.shape[1:]):
            plane = z * stride[0] + h * dilation[0] - before[0]
            row = y * stride[1] + i * dilation[1] - before[1]
            column = x * stride[2] + j * dilation[2] - before[2]
            if not (0 <= plane < depth and 0 <= row < height and 0 <= column < width):
                continue
            pixel = n, channels[c], plane, row, column
            tap, output = (k, c, h, i, j), (n, k, z, y, x)
            if target == _Target.OUTPUTS:
                outputs[output] += images[pixel] * filters[tap]
            elif target == _Target.IMAGES:
                images[pixel] += outputs[output] * filters[tap]
            else:
                filters[tap] += outputs[output] * images[pixel]


def _sum_into(target: _Target, shape: Layer, table: Array, *tensors: Array) -> None:
    """numba compiles anew for each rank, layout and read-only array, so it sees one kind."""
    missing = 3 - len(shape.taps)
    plain = (np.require(one, requirements=["C", "ALIGNED", "WRITEABLE"]) for one in tensors)
    images, filters, outputs = (np.expand_dims(one, tuple(range(2, 2 + missing))) for one in plain)
    stride, dilation, before = (
        (0,) * missing + one for one in (shape.stride, shape.dilation, shape.before)
    )
    _sum_volumes(
        target, stride, dilation, before, np.ascontiguousarray(table), images, filters, outputs
    )


def _forward(shape: Layer, table: Array, images: Array, filters: Array) -> Array:
    outputs = np.zeros(shape.output_shape, images.dtype)
    _sum_into(_Target.OUTPUTS, shape, table, images, filters, outputs)
    return outputs


def _grad_input(shape: Layer, table: Array, filters: Array, grad_output: Array) -> Array:
    gradient = np.zeros(shape.input_shape, filters.dtype)
    _sum_into(_Target.IMAGES, shape, table, gradient, filters, grad_output)
    return gradient


def _grad_weight(shape: Layer, table: Array, images: Array, grad_output: Array) -> Array:
    gradient = np.zeros(shape.weight_shape, images.dtype)
    _sum_into(_Target.FILTERS, shape, table, images, gradient, grad_output)
    return gradient


_FAMILY = Family(_forward, _grad_input, _grad_weight)
conv1d, conv1d_grad_input, conv1d_grad_weight, conv_transpose1d = _FAMILY.of_rank(1)
conv2d, conv2d_grad_input, conv2d_grad_weight, conv_transpose2d = _FAMILY.of_rank(2)
conv3d, conv3d_grad_input, conv3d_grad_weight, conv_transpose3d = _FAMILY.of_rank(3)
