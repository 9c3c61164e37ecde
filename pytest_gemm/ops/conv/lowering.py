"""Each pass as a stack of matrix products, one for each group, on tensors in the usual orders.

A table for each direction says which place a tap reads for each place of the result. Stride,
dilation and padding live in those tables alone. Every sum is whole within one product.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

import numpy as np

from pytest_gemm.model.formats import Array
from pytest_gemm.ops.contraction import MatrixProduct
from pytest_gemm.ops.conv.shape import (
    ConvShape,
    Direction,
)

PIECE = 2**23  # about how many elements of a lowered matrix are built at once
_WORTH_PHASES = 2**18  # the same

_ZERO = -1  # in a table: the row or column of zeros that follows the tensor's own


def forward(shape: ConvShape, images: Array, filters: Array, multiply: MatrixProduct) -> Array:
    tables = [_pixels_read(one) for one in shape.directions]
    return _correlate(images, filters, tables, shape.groups, multiply)


def input_gradient(
    shape: ConvShape, gradient: Array, filters: Array, multiply: MatrixProduct
) -> Array:
    tables, groups = [_outputs_reached(one) for one in shape.directions], shape.groups
    by_channel = swap_channels(filters, groups)
    if shape.n * shape.k * prod(table.size for table in tables) < _WORTH_PHASES:
        return _correlate(gradient, by_channel, tables, groups, multiply)
    # Pixels a stride apart meet the same few taps, and the others would only add zeros.
    result = None
    for phase in product(*map(_phases, tables, (one.stride for one in shape.directions))):
        pixels, taps = zip(*phase, strict=True)
        cut = [table[met, these] for table, met, these in zip(tables, taps, pixels, strict=True)]
        filters = by_channel
        for axis, met in enumerate(taps, 2):
            filters = filters.take(met, axis)
        part = _correlate(gradient, filters, cut, groups, multiply)
        if result is None:
            result = np.empty((shape.n, len(by_channel), *shape.pixels), part.dtype)
        result[..., *pixels] = part
    return np.asarray(result)


def _phases(table: Array, stride: int) -> Iterator[tuple[slice, Array]]:
    """The pixels of each, and the taps that reach any of them, or else the first."""
    for first in range(min(stride, table.shape[1])):
        taps = np.flatnonzero((table[:, first::stride] != _ZERO).any(axis=1))
        yield slice(first, None, stride), taps if taps.size else np.zeros(1, int)


def weight_gradient(
    shape: ConvShape, images: Array, gradient: Array, multiply: MatrixProduct
) -> Array:
    (rows, *columns), groups = map(_pixels_read, shape.directions), shape.groups
    length = prod(shape.outputs) * shape.n
    by_filter = np.moveaxis(gradient, 0, -1).reshape(groups, -1, length)
    strips = _strips(images, columns, groups)
    step = max(PIECE // (groups * len(rows) * length), 1)
    pieces = []
    for first in range(0, strips.shape[1], step):
        windows = strips[:, first : first + step].take(rows, axis=2)
        pieces.append(multiply(by_filter, windows.reshape(groups, -1, length).mT))
    result = np.concatenate(pieces, axis=2).reshape(shape.k, -1, *map(len, (*columns, rows)))
    return np.moveaxis(result, -1, 2)


def swap_channels(filters: Array, groups: int) -> Array:
    """Filters with their input and output channels exchanged inside each group."""
    outputs, inputs, *taps = filters.shape
    grouped = filters.reshape(groups, outputs // groups, inputs, *taps).swapaxes(1, 2)
    return grouped.reshape(groups * inputs, outputs // groups, *taps)


def _offsets(direction: Direction) -> Array:
    return np.arange(direction.taps)[:, None] * direction.dilation - direction.before


def _pixels_read(direction: Direction) -> Array:
    """By tap and output."""
    pixels = np.arange(direction.outputs) * direction.stride + _offsets(direction)
    return np.where((pixels >= 0) & (pixels < direction.pixels), pixels, _ZERO)


def _outputs_reached(direction: Direction) -> Array:
    """By tap and pixel."""
    outputs, between = np.divmod(
        np.arange(direction.pixels) - _offsets(direction), direction.stride
    )
    return np.where((between == 0) & (outputs >= 0) & (outputs < direction.outputs), outputs, _ZERO)


def _strips(tensor: Array, columns: Sequence[Array], groups: int) -> Array:
    """Unrolled in all directions but the first: (group, channel and taps, row, place and image)."""
    n, channels, *pixels = tensor.shape
    strips = np.zeros((channels, *(size + 1 for size in pixels), n), tensor.dtype)
    strips[:, *map(slice, pixels)] = tensor.transpose(*range(1, tensor.ndim), 0)
    for done, table in enumerate(columns):
        strips = strips.take(table, axis=2 + 2 * done)
    taps, places = range(2, strips.ndim - 1, 2), range(3, strips.ndim - 1, 2)
    width = prod(table.shape[1] for table in columns) * n
    return strips.transpose(0, *taps, 1, *places, -1).reshape(groups, -1, pixels[0] + 1, width)


def _correlate(
    tensor: Array, filters: Array, tables: Sequence[Array], groups: int, multiply: MatrixProduct
) -> Array:
    (rows, *columns), sizes = tables, [table.shape[1] for table in tables]
    rows_last = filters.transpose(0, 1, *range(3, filters.ndim), 2)
    by_filter = rows_last.reshape(groups, len(filters) // groups, -1)
    length = by_filter.shape[2]
    strips = _strips(tensor, columns, groups)
    step = max(PIECE // (groups * length * strips.shape[3]), 1)
    pieces = []
    for first in range(0, sizes[0], step):
        windows = strips.take(rows[:, first : first + step], axis=2)
        pieces.append(multiply(by_filter, windows.reshape(groups, length, -1)))
    result = np.concatenate(pieces, axis=2).reshape(len(filters), *sizes, len(tensor))
    return result.transpose(-1, *range(result.ndim - 1))
