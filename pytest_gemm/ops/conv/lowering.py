"""Computes each pass by im2col, as a stack of matrix products with one for each group.

Tensors are in PyTorch's axis orders. Each direction has an index table of shape (taps, positions of
the result), which says what element a tap reads at each position. Stride, dilation and padding
appear only in those tables. No sum is split between two matrix products, so the result is exact if
`multiply` is.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

import numpy as np

from pytest_gemm.model.dtypes import Array
from pytest_gemm.ops.contraction import MatrixProduct
from pytest_gemm.ops.conv.shape import ConvShape, Direction

PIECE = 2**23  # about how many elements of a lowered matrix are built at once
_WORTH_PHASES = 2**18  # elements of a lowered matrix, past which it pays to skip its zeros

_ZERO = -1  # A table's index for padding. `_strips` appends a zero along each direction.


def forward(shape: ConvShape, images: Array, filters: Array, multiply: MatrixProduct) -> Array:
    """Return y (N×K×outputs) from x (N×C×pixels) and w (K×C/groups×taps)."""
    tables = [_pixels_read(direction) for direction in shape.directions]
    return _correlate(images, filters, tables, shape.groups, multiply)


def input_gradient(
    shape: ConvShape, gradient: Array, filters: Array, multiply: MatrixProduct
) -> Array:
    """Return the gradient of x (N×C×pixels), from that of y (N×K×outputs) and from w."""
    tables, groups = [_outputs_reached(direction) for direction in shape.directions], shape.groups
    by_channel = swap_channels(filters, groups)
    if shape.n * shape.k * prod(table.size for table in tables) < _WORTH_PHASES:
        return _correlate(gradient, by_channel, tables, groups, multiply)
    # Pixels a stride apart meet the same few taps, and the others would only add zeros.
    result = None
    for phase in product(
        *map(_phases, tables, (direction.stride for direction in shape.directions))
    ):
        pixels, taps = zip(*phase, strict=True)
        phase_tables = [
            table[phase_taps, phase_pixels]
            for table, phase_taps, phase_pixels in zip(tables, taps, pixels, strict=True)
        ]
        filters = by_channel
        for axis, phase_taps in enumerate(taps, 2):
            filters = filters.take(phase_taps, axis)
        part = _correlate(gradient, filters, phase_tables, groups, multiply)
        if result is None:
            result = np.empty((shape.n, len(by_channel), *shape.pixels), part.dtype)
        result[..., *pixels] = part
    return np.asarray(result)


def _phases(table: Array, stride: int) -> Iterator[tuple[slice, Array]]:
    """Yield each set of pixels that are a stride apart, with the taps that reach it.

    A set that no tap reaches gets the first tap, so that its product is not empty.
    """
    for first in range(min(stride, table.shape[1])):
        taps = np.flatnonzero((table[:, first::stride] != _ZERO).any(axis=1))
        yield slice(first, None, stride), taps if taps.size else np.zeros(1, int)


def weight_gradient(
    shape: ConvShape, images: Array, gradient: Array, multiply: MatrixProduct
) -> Array:
    """Return the gradient of w (K×C/groups×taps), from x and from the gradient of y."""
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
    """Return filters with their input and output channels exchanged inside each group."""
    outputs, inputs, *taps = filters.shape
    grouped = filters.reshape(groups, outputs // groups, inputs, *taps).swapaxes(1, 2)
    return grouped.reshape(groups * inputs, outputs // groups, *taps)


def _offsets(direction: Direction) -> Array:
    return np.arange(direction.taps)[:, None] * direction.dilation - direction.before


def _pixels_read(direction: Direction) -> Array:
    """Return the (taps, outputs) table of the pixel that each tap reads for each output."""
    pixels = np.arange(direction.outputs) * direction.stride + _offsets(direction)
    return np.where((pixels >= 0) & (pixels < direction.pixels), pixels, _ZERO)


def _outputs_reached(direction: Direction) -> Array:
    """Return the (taps, pixels) table of the output to which each tap sends each pixel."""
    outputs, remainder = np.divmod(
        np.arange(direction.pixels) - _offsets(direction), direction.stride
    )
    return np.where(
        (remainder == 0) & (outputs >= 0) & (outputs < direction.outputs), outputs, _ZERO
    )


def _strips(tensor: Array, columns: Sequence[Array], groups: int) -> Array:
    """Apply im2col in every direction except the first, which the caller does in pieces.

    The result has shape (groups, channels × taps, rows + 1, positions × images).
    """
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
    """Return (images, filters, positions…), where the tables say what each tap reads."""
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
