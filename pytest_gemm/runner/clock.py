"""Predicts how long calls take, and decides when there is no time left for one.

Outside `timing`, only this file makes decisions by the clock, and its only decision is to stop.

Work can be limited in seconds or in *effort*, which is the sum of the calls' cost units. Checking
one tiny call of a fast kernel costs one unit. A limit on effort leaves out the same work on every
machine. A limit in seconds does not, so it counts what it leaves out, for the report.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import nlargest
from itertools import islice, takewhile
from statistics import median_low
from typing import TypeVar

import numpy as np

from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.operation import Operation

_KEPT_TIMES = 5  # Only the first few calls at each shape are recorded.
_TILE = 8  # A shape whose sizes are multiples of it may take a fast path.
_SAFE_SHARE_OF_TIMEOUT = 1 / 3
_SHORTEST_FOR_A_RATE = 0.01  # seconds
_CALLS_FOR_A_RATE = 3
_LEAST_PHASE = 0.05  # of a limit's time; a phase gets it even if earlier phases used up its share
_INITIAL_CAPACITY = 64  # shapes
T = TypeVar("T")


def for_seconds(items: Iterable[T], seconds: float) -> Iterator[T]:
    """Yield items until this many seconds have passed."""
    deadline = time.monotonic() + seconds
    return takewhile(lambda _: time.monotonic() < deadline, items)


class Clock:
    """Predicts the time of a call from the times of earlier calls.

    It assumes only that making one axis n times longer makes a call at most n times slower. That
    also holds for a kernel that pads to tiles or compiles for each shape, which a rate in FLOP/s
    would not describe. Two kinds of call may take a fast path, so they are not used to predict
    slower calls: an empty shape predicts nothing, and a tile-aligned shape predicts no ragged
    shape.
    """

    def __init__(self, operation: Operation, timeout: float) -> None:
        self.effort = 0.0
        self.longest_call = timeout * _SAFE_SHARE_OF_TIMEOUT
        self._operation, self._work = operation, operation.counts.multiply_adds
        self._times: dict[Shape, list[float]] = defaultdict(list)
        self._usual: dict[Shape, float] = {}
        self._slow_shapes: set[Shape] = set()
        self._every, self._ragged = _Timings(operation), _Timings(operation)

    def record(self, shape: Shape, seconds: float) -> None:
        times = self._times[shape]
        if len(times) >= _KEPT_TIMES:
            return
        times.append(seconds)
        # The median ignores both a call that compiled and one that returned early at alpha = 0.
        self._usual[shape] = usual = median_low(times)
        if not self._operation.counts.is_empty(shape):
            self._every.set(shape, usual)
            if not _is_aligned(shape):
                self._ragged.set(shape, usual)

    def knows(self, shape: Shape) -> bool:
        return shape in self._times

    def expect_to_be_slow(self, shape: Shape) -> None:
        """Let calls at this shape outlast the timeout, as far as the measured speed explains."""
        self._slow_shapes.add(shape)

    def timeout_for(self, shape: Shape) -> float:
        """Return the seconds after which a call at this shape is taken for a hang."""
        predicted = self.at_most(shape) if shape in self._slow_shapes else 0
        return max(predicted, self.longest_call) / _SAFE_SHARE_OF_TIMEOUT

    @property
    def longest_wait(self) -> float:
        """The longest timeout that a slow shape has been given, or 0 if none was slow."""
        return max(map(self.timeout_for, self._slow_shapes), default=0)

    def forecast(self, calls: int, work: int) -> float:
        """Estimate the kernel's own seconds for `calls` calls with `work` multiply-adds in all.

        The median call gives the overhead of a call, and the largest calls so far give the time per
        multiply-add. A call that is hardly slower than the median says nothing about that rate. The
        median of several rates is used, since the machine may have stalled during one call.
        """
        if not self._usual:
            return 0.0
        typical, rates = median_low(self._usual.values()), []
        for shape in nlargest(_CALLS_FOR_A_RATE, self._usual, key=self._work):
            beyond_typical = self._usual[shape] - typical
            has_a_rate = beyond_typical > max(4 * typical, _SHORTEST_FOR_A_RATE)
            rates.append(beyond_typical / max(self._work(shape), 1) if has_a_rate else 0)
        return calls * typical + work * median_low(rates)

    def at_most(self, shape: Shape) -> float:
        """Return an upper bound on the seconds of a call, or 0 if no call has been timed yet."""
        if self.knows(shape):
            return self._usual[shape]
        is_ragged = self._ragged.indices and not _is_aligned(shape)
        return (self._ragged if is_ragged else self._every).least_bound(shape)


class Limit:
    """Limits the seconds and the effort of one piece of work, which may have several phases."""

    def __init__(self, clock: Clock, seconds: float, effort: float = math.inf) -> None:
        self.cut = 0  # the number of cases that were left out for lack of time
        self.lacked = 0.0  # the predicted seconds of those cases together
        self.longest_cut = 0.0  # the predicted seconds of the slowest of them
        self._clock, self._seconds, self._started = clock, seconds, time.monotonic()
        self.until(1, effort)

    def until(self, share: float, effort: float | None = None) -> None:
        """Let the next phase run until this share of the time has gone, and for so much effort."""
        least = time.monotonic() + _LEAST_PHASE * self._seconds
        self._deadline = max(self._started + share * self._seconds, least)
        if effort is not None:
            self._max_effort = self._clock.effort + effort

    def extend(self, seconds: float) -> None:
        """Extend the limit by seconds that were spent on other work."""
        self._started += seconds
        self._deadline += seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def seconds_spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def timeout_needed(self) -> float:
        """A timeout under which every call could have started, or 0 if this one is enough."""
        is_too_long = self.longest_cut > self._clock.longest_call
        return self.longest_cut / _SAFE_SHARE_OF_TIMEOUT if is_too_long else 0

    def has_room(self, shape: Shape, calls: int = 1) -> bool:
        """Return whether these calls are sure to end in time, each well before the timeout."""
        left = self.seconds_left
        seconds_per_call = min(left / calls, self._clock.longest_call)
        return left > 0 and self._clock.at_most(shape) <= seconds_per_call

    def can_call(self, shape: Shape, calls: int = 1) -> bool:
        """Return whether these calls may be started."""
        return self.has_room(shape, calls)

    def allows(self, shape: Shape, calls: int = 1) -> bool:
        """Return whether these calls may start. If time is short, count them as left out."""
        if self._clock.effort >= self._max_effort:
            return False
        if self.can_call(shape, calls):
            return True
        seconds = self._clock.at_most(shape)
        self.cut, self.lacked = self.cut + 1, self.lacked + seconds
        self.longest_cut = max(self.longest_cut, seconds)
        return False


class SafetyLimit(Limit):
    """The limit of a run with no budget, which leaves a case out only if it cannot end in time."""

    def until(self, share: float, effort: float | None = None) -> None:
        """Let the next phase have all of the time, since no phase may be cut short for another."""
        super().until(1, effort)

    @property
    def timeout_needed(self) -> float:
        """The timeout to suggest with a budget, under which slow calls get no extra time."""
        return max(super().timeout_needed, self._clock.longest_wait)

    def can_call(self, shape: Shape, calls: int = 1) -> bool:
        """Return whether a call can end in time, and extend its timeout if it is to be slow."""
        seconds = self._clock.at_most(shape)
        if seconds > self._clock.longest_call:
            self._clock.expect_to_be_slow(shape)
        return seconds < self.seconds_left


class _Timings:
    """The times of many shapes, from which the time of another shape can be bounded.

    Every case asks for a bound, and there may be thousands of shapes. So the logarithms of their
    loop extents, (loops, shapes), and of their times, (shapes,), are kept in NumPy arrays.
    """

    def __init__(self, operation: Operation) -> None:
        self.indices: dict[Shape, int] = {}
        self._extents = operation.shapes.loop_extents
        loop_count = len(self._extents(operation.shapes.probe(1, 1, 1)))
        self._sizes = np.zeros((loop_count, _INITIAL_CAPACITY))
        self._seconds = np.zeros(_INITIAL_CAPACITY)

    def set(self, shape: Shape, seconds: float) -> None:
        if shape not in self.indices:
            index = self.indices[shape] = len(self.indices)
            if index == len(self._seconds):
                self._sizes = np.pad(self._sizes, ((0, 0), (0, index)))
                self._seconds = np.pad(self._seconds, (0, index))
            self._sizes[:, index] = self._logarithms(shape)
        self._seconds[self.indices[shape]] = math.log(max(seconds, 1e-6))

    def least_bound(self, shape: Shape) -> float:
        """Scale each known time by how much longer this shape's loops are, and return the least."""
        if not (count := len(self.indices)):
            return 0.0
        growth = np.array(self._logarithms(shape))[:, None] - self._sizes[:, :count]
        return math.exp((self._seconds[:count] + np.maximum(growth, 0).sum(axis=0)).min())

    def _logarithms(self, shape: Shape) -> list[float]:
        return [math.log(max(extent, 1)) for extent in self._extents(shape)]


def _is_aligned(shape: Shape) -> bool:
    """Return whether the first three axes, such as M, N and K, are multiples of a small tile."""
    return not any(size % _TILE for size in islice(shape.sizes.values(), 3))
