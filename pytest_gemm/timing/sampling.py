"""How often a call is repeated, by which clock, and what is made of its times."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from math import ceil
from typing import Any

import numpy as np

from pytest_gemm.kernels.kernel import Dialect

Timed = Callable[[], object]

# Longer than the time for which the threads of the last library to run keep spinning.
_WARM_UP_SECONDS = 0.2
# Long enough that reading the clock, and the first launch on an idle GPU, do not count.
_ROUND_SECONDS = 0.01
Timer = Callable[[], float]  # seconds, once the device has done all that it was given


@dataclass(frozen=True)
class Effort:
    """A call is timed for about `seconds`, and in at least `rounds` rounds."""

    seconds: float = 1.0
    rounds: int = 5

    def warm_up(self, call: Timed, clock: Timer) -> tuple[int, int]:
        """Returns the number of rounds to time, and of calls in each."""
        call()  # it may compile
        end = time.perf_counter() + min(_WARM_UP_SECONDS, self.seconds)
        each = _mean_seconds(call, clock, 1)
        while time.perf_counter() < end:
            each = _mean_seconds(call, clock, self._calls_in_a_round(each))
        calls = self._calls_in_a_round(each)
        return max(self.rounds, ceil(self.seconds / (each * calls)), 1), calls

    def sample(self, call: Timed, clock: Timer) -> list[float]:
        """The seconds that a call takes, in each round."""
        rounds, calls = self.warm_up(call, clock)
        return [_mean_seconds(call, clock, calls) for _ in range(rounds)]

    def _calls_in_a_round(self, each: float) -> int:
        return max(ceil(min(_ROUND_SECONDS, self.seconds) / each), 1)


def median_and_spread(samples: Sequence[float]) -> tuple[float, float]:
    """The spread is the interquartile range, as a share of the median."""
    lower, median, upper = map(float, np.quantile(samples, [0.25, 0.5, 0.75]))
    return median, (upper - lower) / median


def _mean_seconds(call: Timed, clock: Timer, calls: int) -> float:
    start = clock()
    for _ in range(calls):
        call()
    return max((clock() - start) / calls, 1e-8)  # a coarse clock may not have moved


class _EventTimer:
    """The GPU's own time, from events."""

    def __init__(
        self,
        new_event: Callable[[], Any],
        milliseconds_between: Callable[[Any, Any], float],
        synchronise: Callable[[], None],
    ) -> None:
        self._new_event = new_event
        self._milliseconds_between = milliseconds_between
        self._synchronise = synchronise
        self._last = self._mark()
        self._seconds = 0.0

    def __call__(self) -> float:
        # Summed step by step, since an interval is a float32 that a long one would make coarse.
        earlier, self._last = self._last, self._mark()
        self._seconds += self._milliseconds_between(earlier, self._last) / 1e3
        return self._seconds

    def _mark(self) -> Any:
        self._synchronise()  # an event alone would not wait for work on another stream
        event = self._new_event()
        event.record()
        event.synchronize()
        return event


def timer_for(dialect: Dialect) -> Timer:
    """JAX has no events: there each call waits for its result, under the host's clock."""
    if dialect.device != "cuda" or dialect.arrays == "jax":
        return time.perf_counter
    cuda = import_module(dialect.arrays).cuda
    if dialect.arrays == "cupy":
        return _EventTimer(cuda.Event, cuda.get_elapsed_time, cuda.runtime.deviceSynchronize)
    new_event = partial(cuda.Event, enable_timing=True)
    return _EventTimer(new_event, cuda.Event.elapsed_time, cuda.synchronize)
