"""Lays out a huge operand by repeating one period of it, and picks two periods of a result."""

from typing import NamedTuple

import numpy as np

from pytest_gemm.kernels.arrays.interface import View
from pytest_gemm.model.formats import Array
from pytest_gemm.model.layouts import corner, reach
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.numerics.rounding import widened

_ALIGNMENT = 4096


class Whole(NamedTuple):
    """The sizes and strides of an operand of which a call holds one period."""

    shape: ArrayShape
    strides: tuple[int, ...]  # in elements


def laid_out(period: Array, whole: Whole) -> tuple[Array, View]:
    before, span = reach(*whole)
    size = period.itemsize
    block = np.empty(span * size + _ALIGNMENT, np.uint8)
    memory = block[-block.ctypes.data % _ALIGNMENT :][: span * size]
    view = View(before * size, whole.shape, tuple(x * size for x in whole.strides), period.dtype)
    for part in _periods(view.over(memory), period.shape):
        part[...] = corner(period, part.shape)
    return memory, view


def telling_periods(result: Array, sizes: ArrayShape) -> Array:
    """The first, and then the one that is farthest from it. Any may be rounded otherwise."""
    first, *others = _periods(result, sizes)

    def distance(other: Array) -> float:
        if (other == (same := corner(first, other.shape))).all():
            return 0
        return float(np.nan_to_num(np.abs(widened(other) - widened(same)), nan=np.inf).max())

    odd = max(others, key=distance, default=first)
    found = np.stack([first, first])
    corner(found[1], odd.shape)[...] = odd
    return found


def _periods(values: Array, sizes: ArrayShape) -> list[Array]:
    for axis, (whole, period) in enumerate(zip(values.shape, sizes, strict=True)):
        if whole != period:
            return np.split(values, range(period, whole, period), axis)
    return [values]
