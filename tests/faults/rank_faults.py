"""Convolutions in one and three dimensions, transposed, sparse and padded by name."""

from itertools import product

import numpy as np

from tests.faults.collection import faulty, right


def convolve(x, w, stride, sides, dilation):
    """Convolve in any rank. `sides` has the padding before and after, for each direction."""
    x, taps = np.pad(x, [(0, 0), (0, 0), *sides]), w.shape[2:]
    axes = list(zip(x.shape[2:], taps, stride, dilation, strict=True))
    sizes = [(size - (count - 1) * gap - 1) // step + 1 for size, count, step, gap in axes]
    y = np.zeros((len(x), *sizes, len(w)), x.dtype)
    for tap in product(*map(range, taps)):
        y += np.tensordot(x[:, :, *window(tap, sizes, stride, dilation)], w[:, :, *tap], (1, 1))
    return np.moveaxis(y, -1, 1)


def window(tap, sizes, stride, dilation):
    axes = zip(tap, sizes, stride, dilation, strict=True)
    return [slice(at * gap, at * gap + (size - 1) * step + 1, step) for at, size, step, gap in axes]


def transpose(x, w, stride, padding, output_padding):
    axes = zip(x.shape[2:], w.shape[2:], stride, output_padding, strict=True)
    sizes = [(size - 1) * step + count + appended for size, count, step, appended in axes]
    y = np.zeros((len(x), w.shape[1], *sizes), x.dtype)
    for tap in product(*map(range, w.shape[2:])):
        places = window(tap, x.shape[2:], stride, [1] * len(sizes))
        y[:, :, *places] += np.moveaxis(np.tensordot(x, w[:, :, *tap], (1, 0)), -1, 1)
    return y[:, :, *(slice(cut, size - cut) for cut, size in zip(padding, sizes, strict=True))]


def even(padding):
    return [(amount, amount) for amount in padding]


def sparse(x, w, connections):
    parts = zip(connections, np.split(w, len(connections)), strict=True)
    return np.hstack([convolve(x[:, row], f, (1, 1), even((0, 0)), (1, 1)) for row, f in parts])


def named_sides(x, w, stride, padding):
    axes = zip(x.shape[2:], w.shape[2:], stride, strict=True)
    needed = [max((size - 1) // step * step + taps - size, 0) for size, taps, step in axes]
    return [(total // 2, total - total // 2) if padding == "same" else (0, 0) for total in needed]


@right(op="conv1d")
def convolves_a_sequence(rng):
    return lambda x, w, stride, padding, dilation: convolve(x, w, stride, even(padding), dilation)


@right(op="conv3d")
def convolves_a_volume(rng):
    return lambda x, w, stride, padding, dilation: convolve(x, w, stride, even(padding), dilation)


@right(op="conv_transpose2d")
def scatters_each_tap(rng):
    return lambda x, w, stride, padding, output_padding: transpose(
        x, w, stride, padding, output_padding
    )


@right(op="conv2d")
def reads_its_connections(rng):
    return lambda x, w, connections: sparse(x, w, connections)


@right(op="conv2d")
def pads_by_name(rng):
    return lambda x, w, stride, padding="same": convolve(
        x, w, stride, named_sides(x, w, stride, padding), (1, 1)
    )


@faulty("geometry", op="conv_transpose2d")
def leaves_the_output_padding_unwritten(rng):
    def layer(x, w, stride, padding, output_padding):
        correct = transpose(x, w, stride, padding, output_padding)
        y, (height, width) = (
            np.full(correct.shape, np.nan, x.dtype),  # what `empty` holds varies from run to run
            np.subtract(correct.shape[2:], output_padding),
        )
        y[:, :, :height, :width] = correct[:, :, :height, :width]
        return y

    return layer


@faulty("geometry", op="conv_transpose1d")
def puts_the_output_padding_first(rng):
    def layer(x, w, stride, padding, output_padding):
        return transpose(x[..., ::-1], w[..., ::-1], stride, padding, output_padding)[..., ::-1]

    return layer


@faulty("geometry", op="conv3d")
def takes_the_height_dilation_for_the_depth(rng):
    def layer(x, w, dilation):
        sizes = convolve(x, w, (1, 1, 1), even((0, 0, 0)), dilation).shape[2:]
        room = [(0, w.shape[2] * dilation[1]), (0, 0), (0, 0)]
        return convolve(x, w, (1, 1, 1), room, (dilation[1], *dilation[1:]))[:, :, : sizes[0]]

    return layer


@faulty("edge", op="conv3d")
def skips_the_last_planes(rng):
    block = rng.choice((8, 16))

    def layer(x, w):
        y = convolve(x, w, (1, 1, 1), even((0, 0, 0)), (1, 1, 1))
        y[:, :, y.shape[2] // block * block or y.shape[2] :] = 0
        return y

    return layer


@faulty("size", op="conv1d")
def keeps_a_position_in_16_bits(rng):
    def layer(x, w):
        return convolve(x[..., np.arange(x.shape[2]).astype(np.uint16)], w, (1,), [(0, 0)], (1,))

    return layer


@faulty("geometry", op="conv2d", paddings="same,valid")
def puts_the_odd_zero_first(rng):
    def layer(x, w, stride, padding):
        sides = [both[::-1] for both in named_sides(x, w, stride, padding)]
        return convolve(x, w, stride, sides, (1, 1))

    return layer


@faulty("geometry", op="conv2d")
def reads_only_the_first_run_of_connections(rng):
    def layer(x, w, connections):
        first_run = connections[: x.shape[1] // connections.shape[1]]
        return sparse(x, w, np.resize(first_run, connections.shape))

    return layer
