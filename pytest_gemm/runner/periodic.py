"""A call too large to hold twice. Its operands repeat along one axis, and so must its result.

Only one period is drawn and judged. The worker lays it out again and again, and answers with the
first period of the result, and the one that differs most.
"""

from typing import NamedTuple

import numpy as np

from pytest_gemm.kernels.arrays.interface import View
from pytest_gemm.model.case import Case
from pytest_gemm.model.formats import Array
from pytest_gemm.model.layouts import corner, reach
from pytest_gemm.model.shapes import ArrayShape, Shape
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.runner.plan import Plan

_PERIOD = 61  # a prime, so that an index which wraps comes to other values
_ALIGNMENT = 4096


class Whole(NamedTuple):
    """The sizes and strides of an operand of which a call holds one period."""

    shape: ArrayShape
    strides: tuple[int, ...]  # in elements


def axis_of(plan: Plan, shape: Shape) -> str | None:
    operation = plan.operation
    is_plain = not (operation.companions or operation.derived or operation.differentiates)
    axes = operation.independent_axes if is_plain else ()
    return max(axes, key=lambda axis: getattr(shape, axis), default=None)


def one_period(plan: Plan, case: Case) -> Case | None:
    if (axis := axis_of(plan, case.shape)) is None:
        return None
    period = min(_PERIOD * plan.limits.multiple_of.get(axis, 1), getattr(case.shape, axis))
    return case.but(shape=case.shape._replace(**{axis: period}), mode="once")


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
