"""A kernel's results, gathered from its tests in whichever processes ran them."""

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
    finished: bool = True  # False if the run stopped early, in which case nothing has passed
    has_a_budget: bool = False  # without one, a case that is left out makes the run incomplete
    must_be_complete: bool = False
    counts: list[dict[str, Any]] = field(default_factory=list)  # for timings, under emulation

    @classmethod
    def under(cls, name: str, settings: Settings) -> "KernelReport":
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
        if self.findings or any(one.status == "failed" for one in self.results):
            return "failed"
        if not self.finished or (self.cases["left_out"] and not self.has_a_budget):
            return "incomplete"
        if self.must_be_complete and self.partial:
            return "failed"
        checked = any(one.run for one in self.results if one.status == "passed")
        return "passed" if checked else "skipped"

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
        """`-k`, `--lf` and `-x` leave tests out."""
        wanted = {one.dtype: one.tests_in_format for one in self.results if one.tests_in_format}
        done = {(one.dtype, one.test) for one in self.results if one.tests_in_format and one.test}
        return sum(wanted.values()) - len(done)

    @property
    def partial(self) -> bool:
        """Whether a case or a test was left out."""
        return bool(self.tests_not_run or self.cases["left_out"])

    is_partial = partial  # its name in the first release

    @property
    def untried(self) -> list[str]:
        """The parameters that every call left at their defaults."""
        tried = {name for result in self.results for name in result.tried}
        names = (name for result in self.results for name in result.untried)
        return list(dict.fromkeys(name for name in names if name not in tried))

    @property
    def not_checked(self) -> str:
        """What no test looked at, with the level."""
        return not_checked(self.results, self.level, self.untried, self.tests_not_run)

    @property
    def to_finish(self) -> str:
        """Options under which no case would have been left out."""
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
            max(seen, key=lambda one: one.longest_sum),
            operand_bits=max(one.operand_bits for one in seen),
            accumulator_bits=max(one.accumulator_bits for one in seen),
        )

    def by_format(self) -> Iterator[tuple[str, "KernelReport"]]:
        """Yield each dtype, variant and gradient, except for short passes that were not made."""
        made = (
            one
            for one in self.results
            if one.status != "skipped" or not one.is_short_pass or one.left_out
        )
        for dtype in dict.fromkeys(result.dtype for result in made):
            yield dtype, replace(self, results=[one for one in self.results if one.dtype == dtype])

    def add_unselected_formats(self) -> None:
        wanted = next((one.tests_by_format for one in self.results if one.tests_by_format), {})
        touched, reason = {one.dtype for one in self.results}, "none of its tests were run"
        short = {name for result in self.results for name in result.short_passes}
        self.results += [
            CheckResult(
                self.name,
                dtype,
                "",
                "skipped",
                reason,
                tests_in_format=count,
                is_short_pass=dtype in short,
            )
            for dtype, count in wanted.items()
            if dtype not in touched
        ]

    def fail_stale_causes(self) -> None:
        """Once every test has run, a cause that `xfail` names must have been met by one."""
        unmet = [set(one.unmet_causes) for one in self.results if one.tests_in_format and one.run]
        if self.passed and not self.partial and unmet and (stale := set.intersection(*unmet)):
            message = f"xfail {', '.join(map(repr, sorted(stale)))} is stale: no case fails of it"
            finding = Finding("interface", message, cause="xfail:stale")
            self.results.append(CheckResult(self.name, "", "", "failed", finding=finding))

    def summary(self) -> Iterator[tuple[str, str | None]]:
        """Its lines, each with its verdict if it states one."""
        short: dict[str, int] = {}
        for dtype, part in self.by_format():
            if part.passed and not part.partial and part.results[0].is_short_pass:
                short[dtype] = part.cases["run"]
                continue
            title = f"{self.name} [{dtype}]" if dtype else self.name
            yield f"{title}  {': '.join(part.verdict_in_words())}", part.verdict
            for one in part.findings:
                yield f"  {one.kind}: {printable(one.message)}", None
                yield from [(f"  {'try':<11} {one.command}", None)] * bool(one.command)
            yield from ((f"  {label:<11} {words}", None) for label, words in part.rows())
        if short:
            calls = f"{sum(short.values()):,} calls in short passes"
            names, others = list(short)[:_MOST_LISTED], len(short) - _MOST_LISTED
            more = f" and {others} more" if others > 0 else ""
            yield f"  also passed {', '.join(names)}{more}: {calls}", None
        yield from ((f"  {'note':<11} {note}", None) for note in self.notes)
        yield f"  not checked {self.not_checked}", None

    def rows(self) -> Iterator[tuple[str, str]]:
        """What was measured, and what it would take to finish."""
        for fingerprint in self.fingerprint.values():
            yield from fingerprint_rows(fingerprint)
        yield from accuracy_rows(self.rounding_errors, self.sensitivity if self.passed else None)
        if self.to_finish:
            yield "to finish", self.to_finish

    def verdict_in_words(self) -> tuple[str, str]:
        """The verdict, and what it rests on."""
        cases, results = self.cases, self.results
        if self.verdict == "incomplete" and not self.finished:
            return "incomplete", f"the run stopped after {cases['run']:,} of its calls"
        xfailed = sum(one.status == "xfailed" for one in results)
        if self.verdict == "skipped":
            reason = next((one.reason for one in results if one.reason), "nothing was checked")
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
        details = [line for one in self.findings for line in finding_lines(self.name, one)]
        return "\n".join([*details, *(line for line, _ in self.summary()), f"seed {self.seed}"])

    __repr__ = __str__
