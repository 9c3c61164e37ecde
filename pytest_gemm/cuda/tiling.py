"""Turns an array and a box into the arguments of `cuTensorMapEncodeTiled`, for either device."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

TENSOR_MAP_BYTES = 128
_SWIZZLE_BYTES = (0, 32, 64, 128)  # in the order of `CUtensorMapSwizzle`
_STRIDE_ALIGNMENT = 16


class Tiling(NamedTuple):
    """What the driver is told about a tensor. Each sequence starts with the innermost axis."""

    dtype: np.dtype[Any]
    address: int
    sizes: list[int]
    strides: list[int]  # in bytes, from the second axis on
    box: list[int]
    steps: list[int]
    swizzle: int  # a `CUtensorMapSwizzle`

    @classmethod
    def of_array(cls, array: Any, address: int, box: Sequence[int], swizzle: int) -> "Tiling":
        """`box` follows the array's own order of axes, and `swizzle` is in bytes."""
        if len(box) != array.ndim or not array.ndim:
            raise ValueError(f"the box {tuple(box)} does not fit an array of shape {array.shape}")
        if swizzle not in _SWIZZLE_BYTES:
            raise ValueError(f"swizzle is {swizzle!r}, and it must be 0, 32, 64 or 128 bytes")
        if array.size and array.shape[-1] > 1 and array.strides[-1] != array.itemsize:
            raise ValueError(
                f"a tensor map needs a contiguous last axis, and the strides are {array.strides}"
            )
        sizes, strides = list(array.shape[::-1]), []
        span = sizes[0] * array.itemsize
        for size, stride in zip(sizes[1:], array.strides[-2::-1], strict=True):
            # An array's stride means nothing on an axis of size 1, but the driver checks it.
            strides.append(stride if size > 1 else span + -span % _STRIDE_ALIGNMENT)
            span = size * strides[-1]
        return cls(
            array.dtype,
            address,
            sizes,
            strides,
            box=[operator.index(size) for size in reversed(box)],
            steps=[1] * array.ndim,
            swizzle=_SWIZZLE_BYTES.index(swizzle),
        )
