"""Lays out a huge operand by repeating one period of it, and picks two periods of a result."""

from typing import NamedTuple

import numpy as np

from pytest_gemm.kernels.arrays.interface import View
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.layouts import corner, extent_of
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.numerics.rounding import widened

_ALIGNMENT = 4096


class FullSize(NamedTuple):
    """The sizes and strides that an operand has in the worker. The call carries only a period."""

    shape: ArrayShape
    strides: tuple[int, ...]  # in elements


def laid_out(period: Array, whole: FullSize) -> tuple[Array, View]:
    """Return a new buffer that holds a huge operand, filled by repeating a period, and its view."""
    first_element, span = extent_of(*whole)
    size = period.itemsize
    block = np.empty(span * size + _ALIGNMENT, np.uint8)
    memory = block[-block.ctypes.data % _ALIGNMENT :][: span * size]
    strides = tuple(stride * size for stride in whole.strides)
    view = View(first_element * size, whole.shape, strides, period.dtype)
    for part in _periods(view.over(memory), period.shape):
        part[...] = corner(period, part.shape)
    return memory, view


def first_and_most_different(result: Array, period_shape: ArrayShape) -> Array:
    """Return the first period of a result and the one that differs most from it, stacked.

    The periods of a correct result need not be equal, since each may be rounded differently.
    """
    first, *others = _periods(result, period_shape)

    def distance(other: Array) -> float:
        same_part = corner(first, other.shape)  # The last period may be shorter.
        if (other == same_part).all():
            return 0
        mine, firsts = widened(other), widened(same_part)
        differs = (mine != firsts) & ~(np.isnan(mine) & np.isnan(firsts))
        distances = np.abs(mine[differs] - firsts[differs])
        return float(np.nan_to_num(distances, nan=np.inf).max(initial=0))

    most_different = max(others, key=distance, default=first)
    pair = np.stack([first, first])
    corner(pair[1], most_different.shape)[...] = most_different
    return pair


def _periods(values: Array, sizes: ArrayShape) -> list[Array]:
    """Split an array into views of one period each, along the only axis on which it repeats."""
    for axis, (whole, period) in enumerate(zip(values.shape, sizes, strict=True)):
        if whole != period:
            return np.split(values, range(period, whole, period), axis)
    return [values]
