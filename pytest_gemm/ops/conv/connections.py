"""Sparse connectivity, as in cuda-convnet: a table of the channels that each group reads."""

from functools import lru_cache

import numpy as np

from pytest_gemm.model.formats import Array
from pytest_gemm.ops.conv.shape import (
    ConvShape,
)


@lru_cache(64)
def table_for(channels: int, groups: int, sharing: int) -> Array:
    """One row for each group. Each of `sharing` runs of rows has every channel once.

    A channel is in the same column in every run, so that the data can give it one place in a sum.
    """
    rng = np.random.default_rng([channels, groups, sharing])
    first = rng.permutation(channels).reshape(groups // sharing, -1)
    return np.concatenate([rng.permuted(first, axis=0) for _ in range(sharing)]).astype(np.int32)


def table_of(shape: ConvShape) -> Array:
    return table_for(shape.c, shape.groups, shape.sharing)


def gathered(shape: ConvShape, images: Array) -> Array:
    """With the channels of each group side by side, as an ordinary grouped convolution has them."""
    return images[:, table_of(shape).ravel()] if shape.axes.sparse else images


def by_channel(shape: ConvShape, copies: Array) -> Array:
    """From gathered channels on axis 1, to channels on that axis and their copies on the next."""
    places = np.argsort(table_of(shape), axis=None, kind="stable")
    return copies[:, places.reshape(shape.c, shape.sharing)]
