"""Sparse connectivity, as in cuda-convnet: a table of the channels that each group reads."""

from functools import lru_cache

import numpy as np

from pytest_gemm.model.dtypes import Array
from pytest_gemm.ops.conv.shape import ConvShape


@lru_cache(64)
def table_for(channels: int, groups: int, sharing: int) -> Array:
    """Return a (groups, channels of a group) table in which every channel comes `sharing` times.

    Its rows form `sharing` runs, and each run has every channel once. A channel is in the same
    column in every run, so that a generator can give it one position in the sum.
    """
    rng = np.random.default_rng([channels, groups, sharing])
    first = rng.permutation(channels).reshape(groups // sharing, -1)
    return np.concatenate([rng.permuted(first, axis=0) for _ in range(sharing)]).astype(np.int32)


def table_of(shape: ConvShape) -> Array:
    return table_for(shape.c, shape.groups, shape.sharing)


def gathered(shape: ConvShape, images: Array) -> Array:
    """Return the images with each group's channels side by side, as in a grouped convolution."""
    return images[:, table_of(shape).ravel()] if shape.axes.sparse else images


def by_channel(shape: ConvShape, copies: Array) -> Array:
    """Rearrange (images, gathered channels, …) as (images, channels, copies of each, …)."""
    indices = np.argsort(table_of(shape), axis=None, kind="stable")
    return copies[:, indices.reshape(shape.c, shape.sharing)]
