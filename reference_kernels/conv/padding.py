"""Padding as an explicit copy, for the rungs that want whole windows."""

from collections.abc import Sequence

import numpy as np

from reference_kernels.conv.passes import Array


def pad(images: Array, before: Sequence[int], after: Sequence[int]) -> Array:
    """A copy with zeros added in each direction. A negative amount crops that side instead."""
    each = list(zip(images.shape[2:], before, after, strict=True))
    padded = np.zeros((*images.shape[:2], *map(sum, each)), images.dtype)
    sources, targets = zip(*(_kept(*direction) for direction in each), strict=True)
    padded[:, :, *targets] = images[:, :, *sources]
    return padded


def _kept(length: int, before: int, after: int) -> tuple[slice, slice]:
    """The pixels that survive cropping: where they are, and where they go."""
    source, target = max(-before, 0), max(before, 0)
    count = max(length - source - max(-after, 0), 0)
    return slice(source, source + count), slice(target, target + count)
