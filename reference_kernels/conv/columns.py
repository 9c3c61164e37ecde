"""Between images and the matrices whose columns are their windows."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reference_kernels.conv.layer import Layer
from reference_kernels.conv.padding import pad
from reference_kernels.conv.passes import Array


def im2col(shape: Layer, images: Array) -> Array:
    """One matrix for each group: channels and taps down, images and output pixels across."""
    windows = _windows(shape, pad(images, shape.before, shape.after))
    return windows.reshape(shape.groups, shape.reads * prod(shape.taps), -1)


def col2im(shape: Layer, columns: Array) -> Array:
    """The transpose of `im2col`: each pixel is the sum of its copies."""
    copies = columns.reshape(shape.groups * shape.reads, *shape.taps, -1, *shape.outputs)
    sizes = map(sum, zip(shape.before, shape.pixels, shape.after, strict=True))
    padded = np.zeros((copies.shape[1 + len(shape.taps)], len(copies), *sizes), columns.dtype)
    windows = _windows(shape, padded)
    # Windows overlap, so one addition of them all would lose terms. Within one tap they do not.
    for tap in np.ndindex(shape.taps):
        windows[:, *tap] += copies[:, *tap]
    return pad(padded, [-side for side in shape.before], [-side for side in shape.after])


def _windows(shape: Layer, padded: Array) -> Array:
    """A writable view of the padded images, with the axes channel, taps…, image, outputs…."""
    spans = tuple(
        (taps - 1) * gap + 1 for taps, gap in zip(shape.taps, shape.dilation, strict=True)
    )
    places, taps = range(2, padded.ndim), range(padded.ndim, padded.ndim + len(spans))
    dense = sliding_window_view(padded, spans, axis=tuple(places), writeable=True)
    steps = (slice(None, None, step) for step in shape.stride + shape.dilation)
    return dense[:, :, *steps].transpose(1, *taps, 0, *places)
