"""A kernel's results, gathered from its tests in whichever processes ran them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_gemm.model.finding import KINDS, Finding
from pytest_gemm.model.fingerprint import Fingerprint
from pytest_gemm.model.results import CheckResult, Sensitivity
from pytest_gemm.reporting import text


@dataclass
class KernelReport:
    name: str
    seed: int
    results: list[CheckResult] = field(default_factory=list)
    timings: list[dict[str, Any]] = field(default_factory=list)
    level: str = "standard"
    finished: bool = True  # False if the run stopped early, in which case nothing has passed

    @property
    def verdict(self) -> str:
        if self.findings or any(one.status == "failed" for one in self.results):
            return "failed"
        checked = any(one.run for one in self.results if one.status == "passed")
        return "passed" if checked and self.finished else "skipped"

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def findings(self) -> list[Finding]:
        """One for each cause, root causes first."""
        in_format: dict[tuple[str, str], Finding] = {}
        merged: dict[tuple[str, str], Finding] = {}
        for result in self.results:
            if result.finding and result.status in ("failed", "known"):
                # Each xdist worker describes a cause in its own words. Two formats must agree.
                same = in_format.setdefault((result.dtype, result.finding.cause), result.finding)
                first = merged.setdefault((same.cause, same.message), replace(same, tests=[]))
                first.tests += [result.test_id] if result.test_id else []
        return sorted(merged.values(), key=lambda finding: KINDS.index(finding.kind))

    @property
    def fingerprint(self) -> dict[str, Fingerprint]:
        """By format."""
        return {one.dtype: one.fingerprint for one in self.results if one.fingerprint}

    @property
    def cases(self) -> dict[str, int]:
        keys = ("run", "refused", "left_out")
        return {key: sum(getattr(result, key) for result in self.results) for key in keys}

    @property
    def tests_not_run(self) -> int:
        """Of the formats that were touched. `-k`, `--lf` and `-x` leave tests out."""
        wanted = {one.dtype: one.tests_in_format for one in self.results if one.tests_in_format}
        done = {(one.dtype, one.test) for one in self.results if one.tests_in_format}
        return sum(wanted.values()) - len(done)

    @property
    def is_partial(self) -> bool:
        return bool(self.tests_not_run or self.cases["left_out"])

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for result in self.results for note in result.notes))

    @property
    def rounding_errors(self) -> list[list[float]]:
        return [error for result in self.results for error in result.rounding_errors]

    @property
    def sensitivity(self) -> Sensitivity:
        seen = [vars(result.sensitivity) for result in self.results]
        return Sensitivity(
            **{key: max(one[key] for one in seen) for key in vars(Sensitivity()) if seen}
        )

    def by_format(self) -> Iterator[tuple[str, "KernelReport"]]:
        for dtype in dict.fromkeys(result.dtype for result in self.results):
            yield dtype, replace(self, results=[one for one in self.results if one.dtype == dtype])

    def __str__(self) -> str:
        details = [line for one in self.findings for line in text.finding_lines(self.name, one)]
        return "\n".join([*details, *text.summary_lines(self), f"seed {self.seed}"])

    __repr__ = __str__
