"""Predicts how long a call will take, from the calls made so far."""

import math
from collections import defaultdict, deque
from functools import cache
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from pytest_gemm.model.shapes import Shape, sizes_of

_MOST_AXES = 20
_KEPT_TIMES = 9  # for each shape
_TILE = 8


class Pace:
    """Assumes only that growing an axis by some factor costs at most that factor.

    That holds for a kernel that pads to tiles or compiles for each shape, which a rate in
    operations a second would not describe. Two kinds of call may take a shortcut, and so vouch
    for no others: empty ones, and those in whole tiles when the shape in question is ragged.
    """

    def __init__(self) -> None:
        self._times: dict[Shape, deque[float]] = defaultdict(lambda: deque(maxlen=_KEPT_TIMES))
        self._axes: dict[str, int] = {}
        self._log_sizes = cache(self._logarithms)
        self._every = _Timings()
        self._ragged = _Timings()

    def record(self, shape: Shape, seconds: float) -> None:
        self._times[shape].append(seconds)
        if _is_empty(shape):
            return
        # The median passes over both a call that compiled and one that alpha = 0 cut short.
        usual = median_low(self._times[shape])
        for timings in (self._every,) if _is_round(shape) else (self._every, self._ragged):
            timings.set(shape, self._log_sizes(shape), usual)

    def knows(self, shape: Shape) -> bool:
        return shape in self._times

    def at_most(self, shape: Shape) -> float:
        """Seconds, or 0 when nothing is known yet."""
        timings = self._ragged if self._ragged.rows and not _is_round(shape) else self._every
        return timings.least_bound(self._log_sizes(shape))

    def _logarithms(self, shape: Shape) -> NDArray[np.float64]:
        sizes = np.ones(_MOST_AXES)
        for axis, size in sizes_of(shape).items():
            sizes[self._axes.setdefault(axis, len(self._axes))] = max(size, 1)
        return np.log(sizes[: len(self._axes)])


class _Timings:
    """Logarithms in a table, since every case asks and thousands of shapes may answer."""

    def __init__(self) -> None:
        self.rows: dict[Shape, int] = {}
        self._sizes = np.zeros((_MOST_AXES, 64))
        self._seconds = np.zeros(64)

    def set(self, shape: Shape, log_sizes: NDArray[np.float64], seconds: float) -> None:
        row = self.rows.setdefault(shape, len(self.rows))
        if row == len(self._seconds):
            self._sizes = np.pad(self._sizes, ((0, 0), (0, row)))
            self._seconds = np.pad(self._seconds, (0, row))
        self._sizes[: len(log_sizes), row] = log_sizes
        self._seconds[row] = math.log(max(seconds, 1e-6))

    def least_bound(self, log_sizes: NDArray[np.float64]) -> float:
        if not (count := len(self.rows)):
            return 0.0
        growth = np.maximum(log_sizes[:, None] - self._sizes[: len(log_sizes), :count], 0)
        return math.exp((self._seconds[:count] + growth.sum(axis=0)).min())


def _is_round(shape: Shape) -> bool:
    return all(size % _TILE == 0 for size in shape[:3])


def _is_empty(shape: Shape) -> bool:
    return 0 in (*shape[:3], getattr(shape, "batch", None))
