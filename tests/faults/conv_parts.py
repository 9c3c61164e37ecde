"""Correct convolutions in NCHW and OIHW, from which those of the collection are built."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

EVERY_PADDING = "symmetric,asymmetric,negative"


@dataclass(frozen=True)
class Geometry:
    stride: tuple = (1, 1)
    padding: tuple = (0, 0)
    dilation: tuple = (1, 1)
    groups: int = 1

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def sides(self):
        return [both if isinstance(both, tuple) else (both, both) for both in self.padding]


def as_forward(body):
    """Return `body(x, w, geometry)` with PyTorch's signature, and the bias correctly added."""

    def conv2d(x, w, bias=None, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
        return biased(body(x, w, Geometry(stride, padding, dilation, groups)), bias)

    return conv2d


def as_grad_input(body):
    return lambda input_size, w, dy, stride, padding, dilation, groups: body(
        input_size, w, dy, Geometry(stride, padding, dilation, groups)
    )


def as_grad_weight(body):
    return lambda x, weight_size, dy, stride, padding, dilation, groups: body(
        x, weight_size, dy, Geometry(stride, padding, dilation, groups)
    )


def biased(y, bias):
    return y if bias is None else y + bias[:, None, None]


def padded(x, sides, mode="constant"):
    """Return the images with padding on each side. A negative amount crops them."""
    grown = np.pad(x, [(0, 0), (0, 0), *np.maximum(sides, 0)], mode)
    (top, bottom), (left, right) = np.maximum(np.negative(sides), 0)
    return grown[:, :, top : grown.shape[2] - bottom, left : grown.shape[3] - right]


def span(taps, geometry):
    return [(count - 1) * step + 1 for count, step in zip(taps, geometry.dilation, strict=True)]


def windows(padded_images, taps, geometry):
    """Return a writable view with the axes n, c, r, s, out_h, out_w."""
    every = sliding_window_view(padded_images, span(taps, geometry), (2, 3), writeable=True)
    steps = (slice(None, None, step) for step in (*geometry.stride, *geometry.dilation))
    return every[:, :, *steps].transpose(0, 1, 4, 5, 2, 3)


def _grouped(tensor, groups):
    n, channels, *rest = tensor.shape
    return tensor.reshape(n, groups, channels // groups * np.prod(rest[:-2], dtype=int), -1)


def _by_group(w, groups):
    return np.ascontiguousarray(w).reshape(groups, len(w) // groups, -1)


def forward(x, w, geometry):
    taken = windows(padded(x, geometry.sides), w.shape[2:], geometry)
    y = _by_group(w, geometry.groups) @ _grouped(taken, geometry.groups)
    return y.reshape(len(x), len(w), *taken.shape[4:])


def grad_input(size, w, dy, geometry, combine=np.add):
    (top, bottom), (left, right) = geometry.sides
    dx = np.zeros((*size[:2], top + size[2] + bottom, left + size[3] + right), dy.dtype)
    taken = windows(dx, w.shape[2:], geometry)
    products = (_by_group(w, geometry.groups).mT @ _grouped(dy, geometry.groups)).reshape(
        taken.shape
    )
    for i, j in np.ndindex(w.shape[2:]):
        taken[:, :, i, j] = combine(taken[:, :, i, j], products[:, :, i, j])
    return padded(dx, np.negative(geometry.sides))


def grad_weight_by_image(x, size, dy, geometry):
    taken = _grouped(windows(padded(x, geometry.sides), size[2:], geometry), geometry.groups)
    return (_grouped(dy, geometry.groups) @ taken.mT).reshape(len(x), *size)


def grad_weight(x, size, dy, geometry):
    return grad_weight_by_image(x, size, dy, geometry).sum(axis=0)


def only(tensor, *index):
    """Return a copy with zeros outside the index."""
    kept = np.zeros(tensor.shape, tensor.dtype)
    kept[index] = tensor[index]
    return kept


def cut_or_filled(y, shape):
    """Return what a kernel leaves in an output of this shape if it computes another shape."""
    sides = [(0, wanted - size) for wanted, size in zip(shape[2:], y.shape[2:], strict=True)]
    return padded(y, sides)
