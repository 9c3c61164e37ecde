"""Winograd's F(2×2, 3×3): 16 multiplications give a 2×2 tile of outputs, in place of 36.

With d a 4×4 tile of the image and g a filter, the outputs are Aᵀ[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]A. Summing
over channels turns the 16 elementwise products into 16 GEMMs. The transforms mix neighbouring
pixels and later cancel them, so the error is small only beside the largest values: normwise.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reference_kernels.conv import passes
from reference_kernels.conv.geometry import Geometry
from reference_kernels.conv.padding import pad
from reference_kernels.conv.passes import Array

_DENSE_3X3 = {"r": 3, "s": 3, "stride_h": 1, "stride_w": 1, "dilation_h": 1, "dilation_w": 1}


@passes.forward(accuracy="normwise", min_shape={"r": 3, "s": 3}, max_shape=_DENSE_3X3)
def conv2d(shape: Geometry, images: Array, filters: Array, bias: Array) -> Array:
    """Convolve with 3×3 filters, at stride 1 and dilation 1, by Winograd's minimal filtering."""
    for name, required in _DENSE_3X3.items():
        if (given := getattr(shape, name)) != required:
            raise ValueError(f"Winograd F(2×2, 3×3) needs {name} = {required}, not {given}")

    # An odd output size gets one more row or column, to fill the last tile.
    bottom, right = shape.bottom + shape.out_h % 2, shape.right + shape.out_w % 2
    padded = pad(images, (shape.top, shape.left), (bottom, right))
    tiles = sliding_window_view(padded, (4, 4), axis=(2, 3))[:, :, ::2, ::2]
    down, across = tiles.shape[2:4]

    u = _on_both_axes(_filter_transform, filters.transpose(2, 3, 0, 1))
    v = _on_both_axes(_image_transform, tiles.transpose(4, 5, 1, 0, 2, 3))
    u = u.reshape(4, 4, shape.groups, shape.group_filters, shape.group_channels)
    v = v.reshape(4, 4, shape.groups, shape.group_channels, -1)
    y = _on_both_axes(_output_transform, u @ v).reshape(2, 2, shape.k, shape.n, down, across)

    outputs = y.transpose(3, 2, 4, 0, 5, 1).reshape(shape.n, shape.k, 2 * down, 2 * across)
    biased: Array = outputs[:, :, : shape.out_h, : shape.out_w] + bias[:, None, None]
    return biased


def _on_both_axes(transform: Callable[[Array], Sequence[Array]], tiles: Array) -> Array:
    """T·x·Tᵀ, on the two leading axes."""
    return np.stack(transform(np.stack(transform(tiles), axis=1)), axis=1)


def _filter_transform(g: Array) -> Sequence[Array]:
    return g[0], (g[0] + g[1] + g[2]) / 2, (g[0] - g[1] + g[2]) / 2, g[2]


def _image_transform(d: Array) -> Sequence[Array]:
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]


def _output_transform(m: Array) -> Sequence[Array]:
    return m[0] + m[1] + m[2], m[1] - m[2] - m[3]
