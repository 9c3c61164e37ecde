"""Base classes for asv, which tracks a kernel over the commits of a repository."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_gemm.timing.asv_project import project_under_asv
from pytest_gemm.timing.history import Entry, Request, entry_for
from pytest_gemm.timing.workload import Workload

__all__ = ["KernelBenchmarks", "SimulatorBenchmarks"]

Tracker = Callable[..., float]

_MEANING = "1"  # raise it if what a benchmark measures changes


def _tracked(title: str, unit: str) -> Callable[[Tracker], Tracker]:
    def describe(method: Tracker) -> Tracker:
        vars(method).update(pretty_name=title, unit=unit)
        return method

    return describe


class KernelBenchmarks(ABC):
    """Time, peak memory and error. A kernel that fails the quick suite fails all three.

    A subclass sets `kernels`. asv takes every rise for a regression, so no rate is tracked.
    """

    shapes: Sequence[str] = ("512x512x512",)
    dtype: str | None = None  # by default, the first that the kernel declares
    declaration: Mapping[str, Any] = {}
    skip_unregistered = False  # for a history in which some of the kernels came later

    # Read by asv.
    param_names = ("kernel", "shape")
    params: list[list[str]]
    timeout = 600
    repeat = (10, 30, 5.0)  # samples in each round: at least, at most, and for how many seconds
    warmup_time = 0.2
    version: str  # results of another version are not compared

    _chosen: tuple[str, str] | None = None
    _entry: Entry

    @property
    @abstractmethod
    def kernels(self) -> Sequence[str]:
        """Registered names, or `module:function`. Being abstract hides this class from asv."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.version = vars(cls).get("version") or f"{_MEANING} {cls.dtype or ''}".strip()
        kernels: object = cls.kernels
        if not isinstance(kernels, property):
            cls.params = [_listed("kernels", kernels), _listed("shapes", cls.shapes)]

    def setup_cache(self) -> str:
        """A folder that lasts as long as one commit's run, so that a kernel is verified once."""
        return os.getcwd()

    def setup(self, folder: str, kernel: str, shape: str) -> None:
        if self._chosen == (kernel, shape):  # asv calls this again before every sample
            return
        vars(self).pop("_workload", None)
        benchmark_file = getattr(sys.modules.get(type(self).__module__), "__file__", None)
        shapes, project = tuple(self.shapes), project_under_asv(benchmark_file)
        request = Request(
            kernel, shapes, self.dtype, self.declaration, self.skip_unregistered, project
        )
        self._entry = entry_for(request, shape, Path(folder))
        self._chosen = kernel, shape

    def teardown(self, folder: str, kernel: str, shape: str) -> None:
        if "_workload" in vars(self):
            self._workload.check_last()

    def timer(self) -> float:
        """asv's clock. Its first reading, before any sample starts, loads the kernel."""
        return self._workload.clock()

    def time_call(self, folder: str, kernel: str, shape: str) -> None:
        self._workload.call()

    @_tracked("peak memory allocated by one call", "bytes")
    def track_peak_memory(self, folder: str, kernel: str, shape: str) -> float:
        return self._entry.peak_bytes

    @_tracked("root mean square error", "u·|A||B|")
    def track_error(self, folder: str, kernel: str, shape: str) -> float:
        return self._entry.error

    @cached_property
    def _workload(self) -> Workload:
        return self._entry.warm_workload()


class SimulatorBenchmarks(KernelBenchmarks):
    """For kernels with `simulated(*arguments)`, which returns `cycles` and `utilisation`."""

    @_tracked("simulated cycles", "cycles")
    def track_simulated_cycles(self, folder: str, kernel: str, shape: str) -> float:
        return float(self._entry.simulated["cycles"])

    @_tracked("simulated idle cells, 100% less utilisation", "%")
    def track_simulated_idle(self, folder: str, kernel: str, shape: str) -> float:
        return 100 * (1 - float(self._entry.simulated["utilisation"]))


def _listed(name: str, values: object) -> list[str]:
    if not (isinstance(values, list | tuple) and values and all(type(x) is str for x in values)):
        raise TypeError(f"`{name}` must be a list of strings, and not empty; it is {values!r}")
    return list(values)
