"""Base classes for asv, which tracks a kernel over the commits of a repository."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_gemm.timing.asv_project import project_under_asv
from pytest_gemm.timing.history import BenchmarkRequest, VerifiedShape, entry_for
from pytest_gemm.timing.workload import Workload

__all__ = ["KernelBenchmarks", "SimulatorBenchmarks"]

Tracker = Callable[..., float]

_VERSION = "1"  # Increase it whenever a benchmark starts to measure something else.


def _tracked(title: str, unit: str) -> Callable[[Tracker], Tracker]:
    def describe(method: Tracker) -> Tracker:
        vars(method).update(pretty_name=title, unit=unit)
        return method

    return describe


class KernelBenchmarks(ABC):
    """Tracks time, peak memory and error. A kernel that fails the quick suite fails all three.

    A subclass sets `kernels`. No rate is tracked, since asv reports every rise as a regression.
    """

    shapes: Sequence[str] = ("512x512x512",)
    dtype: str | None = None  # by default, the first that the kernel declares
    declaration: Mapping[str, Any] = {}
    skip_unregistered = False  # for a history in which some of the kernels came later

    # asv reads these attributes.
    param_names = ("kernel", "shape")
    params: list[list[str]]
    timeout = 600
    repeat = (10, 30, 5.0)  # samples in each round: at least, at most, and for how many seconds
    warmup_time = 0.2
    version: str  # asv does not compare results of different versions.

    _chosen: tuple[str, str] | None = None
    _entry: VerifiedShape

    @property
    @abstractmethod
    def kernels(self) -> Sequence[str]:
        """Registered names, or `module:function`. Being abstract hides this class from asv."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.version = vars(cls).get("version") or f"{_VERSION} {cls.dtype or ''}".strip()
        kernels: object = cls.kernels
        if not isinstance(kernels, property):
            cls.params = [_listed("kernels", kernels), _listed("shapes", cls.shapes)]

    def setup_cache(self) -> str:
        """Return a folder that lasts for one commit's run, so that a kernel is verified once."""
        return os.getcwd()

    def setup(self, folder: str, kernel: str, shape: str) -> None:
        if self._chosen == (kernel, shape):  # asv calls this again before every sample
            return
        vars(self).pop("_workload", None)
        benchmark_file = getattr(sys.modules.get(type(self).__module__), "__file__", None)
        shapes, project = tuple(self.shapes), project_under_asv(benchmark_file)
        request = BenchmarkRequest(
            kernel, shapes, self.dtype, self.declaration, self.skip_unregistered, project
        )
        self._entry = entry_for(request, shape, Path(folder))
        self._chosen = kernel, shape

    def teardown(self, folder: str, kernel: str, shape: str) -> None:
        if "_workload" in vars(self):
            self._workload.check_last()

    def timer(self) -> float:
        """Read the clock for asv. The first reading, before any sample, loads the kernel."""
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
    """Also tracks the `cycles` and `utilisation` that a kernel's `simulated` method returns."""

    @_tracked("simulated cycles", "cycles")
    def track_simulated_cycles(self, folder: str, kernel: str, shape: str) -> float:
        return float(self._entry.simulated["cycles"])

    @_tracked("simulated idle cells, 100% less utilisation", "%")
    def track_simulated_idle(self, folder: str, kernel: str, shape: str) -> float:
        return 100 * (1 - float(self._entry.simulated["utilisation"]))


def _listed(name: str, values: object) -> list[str]:
    entries = list(values) if isinstance(values, list | tuple) else []
    if not entries or any(type(entry) is not str for entry in entries):
        raise TypeError(f"`{name}` must be a list of strings, and not empty; it is {values!r}")
    return entries
