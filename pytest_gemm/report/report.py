"""Gathers the results of one kernel's tests, and derives its verdict and summary from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_gemm.model.results import KINDS, CheckResult, Finding, Fingerprint, Sensitivity
from pytest_gemm.model.settings import Settings
from pytest_gemm.report.fingerprint_text import accuracy_rows, fingerprint_rows
from pytest_gemm.report.not_checked import not_checked
from pytest_gemm.report.text import finding_lines, options_to_finish, printable

_MOST_LISTED = 6  # short passes in the summary


@dataclass
class KernelReport:
    """What `check` returns. It is true only if the kernel passed, and prints as the summary does.

    It has `name`, `verdict`, `passed`, `partial`, `level`, `seed`, `cases`, `findings`,
    `fingerprint`, `not_checked` and `notes`, as in the JSON report. Its other attributes are
    internal.
    """

    name: str
    seed: int
    results: list[CheckResult] = field(default_factory=list)
    timings: list[dict[str, Any]] = field(default_factory=list)
    level: str = "standard"
    finished: bool = True  # If the run stopped early, no kernel has passed.
    has_a_budget: bool = False  # Without a budget, leaving a case out makes the run incomplete.
    must_be_complete: bool = False
    counts: list[dict[str, Any]] = field(
        default_factory=list
    )  # instead of timings, under emulation

    @classmethod
    def under(cls, name: str, settings: Settings) -> "KernelReport":
        """Return an empty report for a run with these settings."""
        return cls(
            name,
            settings.seed,
            level=settings.level.name.lower(),
            has_a_budget=settings.budget is not None,
            must_be_complete=settings.complete,
        )

    def __bool__(self) -> bool:
        return self.passed

    @property
    def verdict(self) -> str:
        """One of passed, failed, incomplete and skipped."""
        if self.findings or any(result.status == "failed" for result in self.results):
            return "failed"
        if not self.finished or (self.cases["left_out"] and not self.has_a_budget):
            return "incomplete"
        if self.must_be_complete and self.partial:
            return "failed"
        checked = any(result.run for result in self.results if result.status == "passed")
        return "passed" if checked else "skipped"

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def findings(self) -> list[Finding]:
        """One finding for each cause, with root causes first."""
        in_dtype: dict[tuple[str, str], Finding] = {}
        merged: dict[tuple[str, str], Finding] = {}
        for result in self.results:
            if result.finding and result.status in ("failed", "known"):
                # Two xdist workers may word one cause differently, so within a dtype the first
                # wording is used. Findings of two dtypes are merged only if their words agree.
                same = in_dtype.setdefault((result.dtype, result.finding.cause), result.finding)
                first = merged.setdefault((same.cause, same.message), replace(same, tests=[]))
                if result.test_id:
                    first.tests.append(result.test_id)
        return sorted(merged.values(), key=lambda finding: KINDS.index(finding.kind))

    @property
    def fingerprint(self) -> dict[str, Fingerprint]:
        """The fingerprint of each dtype."""
        return {result.dtype: result.fingerprint for result in self.results if result.fingerprint}

    @property
    def cases(self) -> dict[str, int]:
        """The numbers of cases that were run, refused, and left out for lack of time."""
        keys = ("run", "refused", "left_out")
        return {key: sum(getattr(result, key) for result in self.results) for key in keys}

    @property
    def tests_not_run(self) -> int:
        """The number of tests that options such as `-k`, `--lf` and `-x` left out."""
        wanted = {
            result.dtype: result.tests_in_dtype for result in self.results if result.tests_in_dtype
        }
        done = {
            (result.dtype, result.test)
            for result in self.results
            if result.tests_in_dtype and result.test
        }
        return sum(wanted.values()) - len(done)

    @property
    def partial(self) -> bool:
        """Whether a case or a test was left out."""
        return bool(self.tests_not_run or self.cases["left_out"])

    @property
    def untried(self) -> list[str]:
        """The parameters that every call left at their defaults."""
        tried = {name for result in self.results for name in result.tried}
        names = (name for result in self.results for name in result.untried)
        return list(dict.fromkeys(name for name in names if name not in tried))

    @property
    def not_checked(self) -> str:
        """The line that says what this level and this run did not check."""
        return not_checked(self.results, self.level, self.untried, self.tests_not_run)

    @property
    def to_finish(self) -> str:
        """The options under which no case would have been left out."""
        options = options_to_finish(self.results)
        return f"{options} --gemm-complete" if options and not self.has_a_budget else options

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for result in self.results for note in result.notes))

    @property
    def rounding_errors(self) -> list[list[float]]:
        return [error for result in self.results for error in result.rounding_errors]

    @property
    def sensitivity(self) -> Sensitivity:
        seen = [Sensitivity(), *(result.sensitivity for result in self.results)]
        return replace(
            max(seen, key=lambda sensitivity: sensitivity.longest_sum),
            operand_bits=max(sensitivity.operand_bits for sensitivity in seen),
            accumulator_bits=max(sensitivity.accumulator_bits for sensitivity in seen),
        )

    def by_dtype(self) -> Iterator[tuple[str, "KernelReport"]]:
        """Yield each dtype, variant and gradient, except for short passes that were not made."""
        made = (
            result
            for result in self.results
            if result.status != "skipped" or not result.is_short_pass or result.left_out
        )
        for dtype in dict.fromkeys(result.dtype for result in made):
            yield (
                dtype,
                replace(self, results=[result for result in self.results if result.dtype == dtype]),
            )

    def add_unselected_dtypes(self) -> None:
        """Add a skipped result for each dtype of which no test was selected."""
        wanted = next(
            (result.tests_by_dtype for result in self.results if result.tests_by_dtype), {}
        )
        touched, reason = {result.dtype for result in self.results}, "none of its tests were run"
        short = {name for result in self.results for name in result.short_passes}
        self.results += [
            CheckResult(
                self.name,
                dtype,
                "",
                "skipped",
                reason,
                tests_in_dtype=count,
                is_short_pass=dtype in short,
            )
            for dtype, count in wanted.items()
            if dtype not in touched
        ]

    def fail_stale_causes(self) -> None:
        """Fail a complete run in which a cause that `xfail` names never occurred."""
        unmet = [
            set(result.unmet_causes)
            for result in self.results
            if result.tests_in_dtype and result.run
        ]
        if self.passed and not self.partial and unmet and (stale := set.intersection(*unmet)):
            message = f"xfail {', '.join(map(repr, sorted(stale)))} is stale: no case fails of it"
            finding = Finding("interface", message, cause="xfail:stale")
            self.results.append(CheckResult(self.name, "", "", "failed", finding=finding))

    def summary(self) -> Iterator[tuple[str, str | None]]:
        """Yield the lines of the summary, each with the verdict that it states, or else None."""
        short: dict[str, int] = {}
        for dtype, part in self.by_dtype():
            if part.passed and not part.partial and part.results[0].is_short_pass:
                short[dtype] = part.cases["run"]
                continue
            title = f"{self.name} [{dtype}]" if dtype else self.name
            yield f"{title}  {': '.join(part.verdict_in_words())}", part.verdict
            for finding in part.findings:
                yield f"  {finding.kind}: {printable(finding.message)}", None
                if finding.command:
                    yield f"  {'try':<11} {finding.command}", None
            yield from ((f"  {label:<11} {words}", None) for label, words in part.rows())
        if short:
            calls = f"{sum(short.values()):,} calls in short passes"
            names, others = list(short)[:_MOST_LISTED], len(short) - _MOST_LISTED
            more = f" and {others} more" if others > 0 else ""
            yield f"  also passed {', '.join(names)}{more}: {calls}", None
        yield from ((f"  {'note':<11} {note}", None) for note in self.notes)
        yield f"  not checked {self.not_checked}", None

    def rows(self) -> Iterator[tuple[str, str]]:
        """Yield labelled rows for what was measured, and for the options that would finish."""
        for fingerprint in self.fingerprint.values():
            yield from fingerprint_rows(fingerprint)
        yield from accuracy_rows(self.rounding_errors, self.sensitivity if self.passed else None)
        if self.to_finish:
            yield "to finish", self.to_finish

    def verdict_in_words(self) -> tuple[str, str]:
        """Return the verdict, and the counts or the reason behind it."""
        cases, results = self.cases, self.results
        if self.verdict == "incomplete" and not self.finished:
            return "incomplete", f"the run stopped after {cases['run']:,} of its calls"
        xfailed = sum(result.status == "xfailed" for result in results)
        if self.verdict == "skipped":
            reason = next(
                (result.reason for result in results if result.reason), "nothing was checked"
            )
            return "failed as declared" if xfailed else "skipped", printable(reason)

        is_partial = self.partial and not self.findings
        words = [f"{cases['run']:,} {'call' if cases['run'] == 1 else 'calls'} checked"]
        if cases["refused"]:
            words.append(f"{cases['refused']:,} refused")
        if cases["left_out"]:
            words.append(f"{cases['left_out']:,} left out for time")
        if is_partial and self.tests_not_run:
            words.append(f"{self.tests_not_run} of its tests not selected")
        if xfailed:
            words.append(f"{xfailed} of its tests failed as declared")
        if self.verdict == "incomplete":
            return "incomplete", ", ".join(words)
        verdict = "passed" if self.passed else "FAILED"
        return f"{verdict}, partial" if is_partial else verdict, ", ".join(words)

    def __str__(self) -> str:
        details = [line for finding in self.findings for line in finding_lines(self.name, finding)]
        return "\n".join([*details, *(line for line, _ in self.summary()), f"seed {self.seed}"])

    __repr__ = __str__
