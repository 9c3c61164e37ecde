"""The suite's tests, as pytest items."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, Self

import pytest

from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.settings import Target
from pytest_gemm.plugin.exits import ending_the_run
from pytest_gemm.plugin.kernels import KERNELS
from pytest_gemm.report.text import finding_lines, options_to_finish
from pytest_gemm.suite.requirement import Requirement
from pytest_gemm.suite.suite import Suite

# These are attached to the test's report, which xdist sends back from its workers.
RESULTS = pytest.StashKey[list[CheckResult]]()


class SuiteItem(pytest.Item):
    """Turns the `CheckResult` of one test into pytest's outcome."""

    @classmethod
    def make(cls, parent: pytest.Collector, nodeid: str, **attributes: Any) -> Self:
        file, _, name = nodeid.partition("::")
        path = parent.config.rootpath / file
        item = cls.from_parent(parent, name=name, nodeid=nodeid, path=path, **attributes)
        item.extra_keyword_matches.add(path.name)
        return item

    @abstractmethod
    def examine(self) -> CheckResult: ...

    def runtest(self) -> None:
        with ending_the_run(self.session):
            result = self.examine()
        self.stash[RESULTS] = [result]
        self.user_properties += [("gemm_note", note) for note in result.notes]  # for JUnit
        if result.left_out:
            self._report_left_out(result)
        if result.status == "skipped":
            raise pytest.skip.Exception(result.reason, _use_item_location=True)
        if result.status in ("known", "xfailed"):
            pytest.xfail(result.reason)
        if result.finding:
            lines = [*finding_lines(result.kernel, result.finding), *self.source_lines()]
            pytest.fail("\n".join(lines), pytrace=False)

    def _report_left_out(self, result: CheckResult) -> None:
        """Record that time ran out, and skip or fail the test unless a partial run is accepted."""
        cut = f"{result.left_out} cases were left out for time; see {options_to_finish([result])}"
        self.user_properties += [("gemm_left_out", result.left_out), ("gemm_partial", cut)]
        if result.finding and result.status != "xfailed":
            return
        if self.config.stash[KERNELS].settings.budget is None:
            reason = f"incomplete: the time limit was reached, and {cut}"
            raise pytest.skip.Exception(reason, _use_item_location=True)
        if self.config.getoption("gemm_complete"):
            pytest.fail(f"--gemm-complete: {cut}", pytrace=False)

    def source_lines(self) -> list[str]:
        return []

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, pytest.fail.Exception):
            return excinfo.value.msg
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class RequirementItem(SuiteItem):
    """One conformance test, for one kernel and dtype."""

    def __init__(
        self, *, target: Target, suite: Suite, requirement: Requirement, **node: Any
    ) -> None:
        super().__init__(**node)
        self.target = target
        self.suite = suite
        self.requirement = requirement

    def examine(self) -> CheckResult:
        self.config.stash[KERNELS].open(self.target)
        result = self.suite.run(self.requirement)
        if self.suite.was_interrupted:
            self.session.shouldstop = "while a failure was being diagnosed"
        return result

    def source_lines(self) -> list[str]:
        path, line = self.requirement.place
        return [f"  {'required':<15} {self.requirement.words}", f"  {'':<15} {path}:{line}"]

    def reportinfo(self) -> tuple[Path, int, str]:
        path, line = self.requirement.place
        return path, line - 1, self.name


class FixedItem(SuiteItem):
    """A result that was already known when the kernel was loaded, such as an import error."""

    def __init__(self, *, result: CheckResult, **node: Any) -> None:
        super().__init__(**node)
        self.result = result

    def examine(self) -> CheckResult:
        return self.result
