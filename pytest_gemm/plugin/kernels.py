"""Keeps one worker alive at a time, so that memory stays flat however many kernels there are."""

import pytest

from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.plugin.exits import ending_the_run, usage_errors
from pytest_gemm.suite.opening import Suites


class Kernels:
    """The targets of a run, each loaded when it is first needed."""

    def __init__(self, targets: list[Target], settings: Settings) -> None:
        self.targets = targets
        self.settings = settings
        self._opened: dict[str, Suites] = {}
        self._active: Suites | None = None

    def open(self, target: Target) -> Suites:
        """Return a target's suites, and stop the worker of any other target."""
        if self._active is not None and self._active.target is not target:
            self.close()
        if target.name not in self._opened:
            with ending_the_run(), usage_errors():
                self._opened[target.name] = Suites(target, self.settings)
        self._active = self._opened[target.name]
        return self._active

    def close(self) -> None:
        if self._active is not None:
            self._active.close()
        self._active = None


KERNELS = pytest.StashKey[Kernels]()
