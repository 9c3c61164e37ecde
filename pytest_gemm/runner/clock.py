"""Outside `timing`, only this file decides anything by time, and all that it can say is "stop".

Work is counted in *effort*: tiny calls, for a kernel of BLAS speed. A limit on effort cuts the
same work on every machine. One on time does not, so it counts what it cuts, for the report.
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

_KEPT_TIMES = 5  # the first, for each shape
_TILE = 8
_SAFE_SHARE_OF_TIMEOUT = 1 / 3
_SHORTEST_FOR_A_RATE = 0.01  # seconds
_CALLS_FOR_A_RATE = 3
_LEAST_STAGE = 0.05  # of a limit, for a stage whose share an earlier one has used up
T = TypeVar("T")


def for_seconds(items: Iterable[T], seconds: float) -> Iterator[T]:
    """Those that are reached before the time is up."""
    deadline = time.monotonic() + seconds
    return takewhile(lambda _: time.monotonic() < deadline, items)


class Clock:
    """Predicts a call's time, assuming only that growing an axis costs at most in proportion.

    That holds for a kernel that pads to tiles or compiles for each shape, which a rate in
    operations a second would not describe. Two kinds of call may take a shortcut, and so vouch
    for no others: empty ones, and those in whole tiles when the shape in question is ragged.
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
        if len(times) < _KEPT_TIMES:
            times.append(seconds)
            # The median passes over both a call that compiled and one that alpha = 0 cut short.
            self._usual[shape] = usual = median_low(times)
            if not self._operation.counts.is_empty(shape):
                for timings in (self._every,) if _is_round(shape) else (self._every, self._ragged):
                    timings.set(shape, usual)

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
        """Estimate the kernel's own seconds for so many calls, with so many multiply-adds in all.

        A typical call gives the cost of calling, and the largest ones so far give the rate. One
        that is hardly slower than a typical call says nothing about the rate, and the machine may
        have stalled in any one of them.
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
        """Seconds, or 0 when nothing is known yet."""
        if self.knows(shape):
            return self._usual[shape]
        is_ragged = self._ragged.rows and not _is_round(shape)
        return (self._ragged if is_ragged else self._every).least_bound(shape)


class Limit:
    """On one piece of work, which may have stages."""

    def __init__(self, clock: Clock, seconds: float, effort: float = math.inf) -> None:
        self.cut = 0  # times that it said no for lack of time
        self.lacked = 0.0  # seconds for which those asked
        self.longest_cut = 0.0  # of one call
        self._clock, self._seconds, self._started = clock, seconds, time.monotonic()
        self.until(1, effort)

    def until(self, share: float, effort: float | None = None) -> None:
        """Let the next stage run until this share of the time has gone, and for so much effort."""
        least = time.monotonic() + _LEAST_STAGE * self._seconds
        self._deadline = max(self._started + share * self._seconds, least)
        if effort is not None:
            self._most_effort = self._clock.effort + effort

    def excuse(self, seconds: float) -> None:
        """They have gone on other work."""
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
        """A timeout that would have let every call start, or 0 if this one did."""
        is_too_long = self.longest_cut > self._clock.longest_call
        return self.longest_cut / _SAFE_SHARE_OF_TIMEOUT if is_too_long else 0

    def has_room(self, shape: Shape, calls: int = 1) -> bool:
        """Whether these calls are sure to end in time, each well before it would be a hang."""
        left = self.seconds_left
        return left > 0 and self._clock.at_most(shape) <= min(
            left / calls, self._clock.longest_call
        )

    def can_call(self, shape: Shape, calls: int = 1) -> bool:
        """Return whether these calls may be started."""
        return self.has_room(shape, calls)

    def allows(self, shape: Shape, calls: int = 1) -> bool:
        """As `can_call`, for work that is dropped if the answer is no."""
        if self._clock.effort >= self._most_effort:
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
        """Let the next stage have all of the time, since no stage may be cut short for another."""
        super().until(1, effort)

    @property
    def timeout_needed(self) -> float:
        """A budget ends the longer waits of this limit, so the timeout must cover them too."""
        return max(super().timeout_needed, self._clock.longest_wait)

    def can_call(self, shape: Shape, calls: int = 1) -> bool:
        """A call that is predicted to come near the timeout is given a longer one."""
        seconds = self._clock.at_most(shape)
        if seconds > self._clock.longest_call:
            self._clock.expect_to_be_slow(shape)
        return seconds < self.seconds_left


class _Timings:
    """Logarithms in a table, since every case asks and thousands of shapes may answer."""

    def __init__(self, operation: Operation) -> None:
        self.rows: dict[Shape, int] = {}
        self._extents = operation.shapes.loop_extents
        self._sizes = np.zeros(
            (len(operation.shapes.loop_extents(operation.shapes.probe(1, 1, 1))), 64)
        )
        self._seconds = np.zeros(64)

    def set(self, shape: Shape, seconds: float) -> None:
        if shape not in self.rows:
            row = self.rows[shape] = len(self.rows)
            if row == len(self._seconds):
                self._sizes = np.pad(self._sizes, ((0, 0), (0, row)))
                self._seconds = np.pad(self._seconds, (0, row))
            self._sizes[:, row] = self._logarithms(shape)
        self._seconds[self.rows[shape]] = math.log(max(seconds, 1e-6))

    def least_bound(self, shape: Shape) -> float:
        if not (count := len(self.rows)):
            return 0.0
        growth = np.array(self._logarithms(shape))[:, None] - self._sizes[:, :count]
        return math.exp((self._seconds[:count] + np.maximum(growth, 0).sum(axis=0)).min())

    def _logarithms(self, shape: Shape) -> list[float]:
        return [math.log(max(extent, 1)) for extent in self._extents(shape)]


def _is_round(shape: Shape) -> bool:
    return not any(size % _TILE for size in islice(shape.sizes.values(), 3))
