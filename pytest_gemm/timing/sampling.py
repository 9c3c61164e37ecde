"""Chooses a clock and a number of repetitions, and summarises the measured times."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from math import ceil
from typing import Any

import numpy as np

from pytest_gemm.kernels.kernel import Backend

Timed = Callable[[], object]

# This outlasts the spinning of the threads of whichever library ran last.
_WARM_UP_SECONDS = 0.2
# In a round of this length, the cost of the clock and of waking an idle GPU is negligible.
_ROUND_SECONDS = 0.01
Timer = Callable[[], float]  # It waits for the device, and returns a time in seconds.


@dataclass(frozen=True)
class Effort:
    """A call is timed for about `seconds`, and in at least `rounds` rounds."""

    seconds: float = 1.0
    rounds: int = 5

    def warm_up(self, call: Timed, clock: Timer) -> tuple[int, int]:
        """Warm the call up, and return how many rounds to time and the calls per round."""
        call()  # The first call may compile.
        end = time.perf_counter() + min(_WARM_UP_SECONDS, self.seconds)
        per_call = _mean_seconds(call, clock, 1)
        while time.perf_counter() < end:
            per_call = _mean_seconds(call, clock, self._calls_in_a_round(per_call))
        calls = self._calls_in_a_round(per_call)
        return max(self.rounds, ceil(self.seconds / (per_call * calls)), 1), calls

    def sample(self, call: Timed, clock: Timer) -> list[float]:
        """Return the mean seconds of one call in each round."""
        rounds, calls = self.warm_up(call, clock)
        return [_mean_seconds(call, clock, calls) for _ in range(rounds)]

    def _calls_in_a_round(self, per_call: float) -> int:
        return max(ceil(min(_ROUND_SECONDS, self.seconds) / per_call), 1)


def median_and_spread(samples: Sequence[float]) -> tuple[float, float]:
    """Return the median, and the interquartile range as a share of the median."""
    lower, median, upper = map(float, np.quantile(samples, [0.25, 0.5, 0.75]))
    return median, (upper - lower) / median


def _mean_seconds(call: Timed, clock: Timer, calls: int) -> float:
    start = clock()
    for _ in range(calls):
        call()
    return max((clock() - start) / calls, 1e-8)  # A coarse clock may not have moved.


class _EventTimer:
    """A clock that reads the GPU's own time from CUDA events."""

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
        # CUDA gives intervals in float32, so short intervals are summed to keep the precision.
        earlier, self._last = self._last, self._mark()
        self._seconds += self._milliseconds_between(earlier, self._last) / 1e3
        return self._seconds

    def _mark(self) -> Any:
        self._synchronise()  # An event alone would not wait for work on another stream.
        event = self._new_event()
        event.record()
        event.synchronize()
        return event


def timer_for(backend: Backend) -> Timer:
    """Return the clock for a device. JAX has no events, so its calls wait for their results."""
    if backend.device != "cuda" or backend.arrays == "jax":
        return time.perf_counter
    cuda = import_module(backend.arrays).cuda
    if backend.arrays == "cupy":
        return _EventTimer(cuda.Event, cuda.get_elapsed_time, cuda.runtime.deviceSynchronize)
    new_event = partial(cuda.Event, enable_timing=True)
    return _EventTimer(new_event, cuda.Event.elapsed_time, cuda.synchronize)
