"""Convolution as a product of spectra, at a cost that does not grow with the filter.

At each frequency the sum over channels is one complex GEMM. Every output depends on every pixel
of its image, so the error is normwise and one NaN spoils the whole image.
"""

import numpy as np

from reference_kernels.conv import passes
from reference_kernels.conv.geometry import Geometry
from reference_kernels.conv.padding import pad
from reference_kernels.conv.passes import Array

# A filter's spectrum is as large as an image, so only this much of them is held at once.
SPECTRA_BYTES = 32 << 20


@passes.forward(accuracy="normwise")
def conv2d(shape: Geometry, images: Array, filters: Array, bias: Array) -> Array:
    """Convolve by the fast Fourier transform. A stride only discards outputs."""
    padded = pad(images, (shape.top, shape.left), (shape.bottom, shape.right))
    # The product wraps around the edges, but only in outputs past those that are kept.
    size = padded.shape[2], padded.shape[3]
    rows = slice(0, shape.out_h * shape.stride_h, shape.stride_h)
    columns = slice(0, shape.out_w * shape.stride_w, shape.stride_w)
    image_spectra = _spectra(padded.reshape(shape.n, shape.groups, -1, *size), size)

    grouped = filters.reshape(shape.groups, shape.group_filters, *filters.shape[1:])
    outputs = np.empty((shape.n, *grouped.shape[:2], shape.out_h, shape.out_w), images.dtype)
    count = max(SPECTRA_BYTES // padded[0].nbytes, 1)
    for first in range(0, shape.group_filters, count):
        block = slice(first, first + count)
        filter_spectra = _spectra(_dilated(shape, grouped[:, block].swapaxes(0, 1)), size)
        # The conjugate makes it a correlation, which is what PyTorch calls convolution.
        product = image_spectra @ filter_spectra.conj().mT
        dense = np.fft.irfft2(product.transpose(3, 0, 4, 1, 2), size)
        outputs[:, :, block] = dense[..., rows, columns]
    biased: Array = outputs.reshape(shape.output_shape) + bias[:, None, None]
    return biased


def _spectra(planes: Array, size: tuple[int, int]) -> Array:
    """From (item, group, channel, y, x), one item × channel matrix per group and frequency."""
    return np.ascontiguousarray(np.fft.rfft2(planes, size).transpose(1, 3, 4, 0, 2))


def _dilated(shape: Geometry, filters: Array) -> Array:
    span = (shape.r - 1) * shape.dilation_h + 1, (shape.s - 1) * shape.dilation_w + 1
    dilated = np.zeros((*filters.shape[:-2], *span), filters.dtype)
    dilated[..., :: shape.dilation_h, :: shape.dilation_w] = filters
    return dilated
