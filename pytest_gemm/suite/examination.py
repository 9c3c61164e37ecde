"""One kernel in one format, taken through the suite a test at a time."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property

from pytest_gemm.checks import fingerprint, trials
from pytest_gemm.checks.examiner import Examiner, Outcome, Status
from pytest_gemm.checks.fingerprint.widths import Unobservable
from pytest_gemm.checks.pace import Pace
from pytest_gemm.checks.plan import Plan
from pytest_gemm.checks.requirement import Requirement, first_case
from pytest_gemm.diagnosis import Diagnosis, Diagnostician
from pytest_gemm.diagnosis.rerun import SUITE_PATH, rerun_whole
from pytest_gemm.execution.runner import Runner
from pytest_gemm.model.case import Case
from pytest_gemm.model.finding import Finding, Sign
from pytest_gemm.model.fingerprint import Fingerprint
from pytest_gemm.model.results import CheckResult
from pytest_gemm.suite.requirements import requirements_for
from pytest_gemm.suite.schedule import Budget, schedule
from pytest_gemm.suite.tally import tally

_FINGERPRINT_SECONDS = (3.0, 10.0)  # at least, at most
_SHORT_TIMEOUT = 0.5


class Examination:
    def __init__(
        self,
        runner: Runner,
        plan: Plan,
        trial: trials.Trial | None = None,
        format_was_found: bool = False,
    ) -> None:
        self.requirements = requirements_for(plan)
        self._examiner = Examiner(runner, plan, Pace())
        self._trial = trial
        self._format_was_found = format_was_found
        self._selected = self.requirements
        self._diagnostician = Diagnostician()
        self._fingerprint: Fingerprint | None = None
        self._started = False

    @property
    def plan(self) -> Plan:
        return self._examiner.plan

    @property
    def kernel_name(self) -> str:
        return self._examiner.runner.target.name

    @property
    def examiner(self) -> Examiner:
        """Set to the form of call that the kernel takes, which the first use finds by trial."""
        if not self._started:
            self._started = True
            dialects = self._examiner.runner.describe().dialects
            self._trial = self._trial or trials.settle(self._examiner, dialects)
            self._examiner = self._examiner.under(self._trial.plan)
        return self._examiner

    def test_id(self, requirement: Requirement) -> str:
        return f"{SUITE_PATH}/{requirement.name}[{self.kernel_name}-{self.plan.formats}]"

    def select(self, requirements: Iterable[Requirement]) -> None:
        """Share the budget between these tests alone."""
        self._selected = list(requirements)

    def unmatched_xfails(self) -> list[str]:
        """Declared patterns that match none of the tests."""
        ids = [self.test_id(requirement) for requirement in self.requirements]
        patterns = self.plan.declaration.xfail
        return [pattern for pattern in patterns if not any(_matches(pattern, one) for one in ids)]

    def run(self, requirement: Requirement) -> CheckResult:
        result = CheckResult(self.kernel_name, self.plan.formats.name, requirement.name)
        result.test_id, result.notes = self.test_id(requirement), self._notes()
        blockers = (one.finding.tests for one in self._diagnostician.known if one.ends_the_run)
        if any(tests and requirement.name not in tests for tests in blockers):
            return replace(result, status="skipped", reason="the first call failed")
        allowance = self._budget.allowance(requirement)
        diagnosis = self._search(requirement, result, allowance)
        self.examiner.answer_key.forget()  # or memory would grow with each kernel and format
        if requirement.reading and not diagnosis:
            try:
                with self._spending():
                    diagnosis = self._read_fingerprint(requirement, result, allowance)
            except Unobservable as reason:
                result.notes.append(f"not checked: {reason}")
                return replace(result, status="skipped", reason=str(reason))
        return self._concluded(requirement, result, diagnosis)

    @cached_property
    def _budget(self) -> Budget:
        return Budget(self.examiner.plan, self._selected)

    @contextmanager
    def _spending(self) -> Iterator[None]:
        """Diagnosis has its own time, and is not charged to the budget."""
        started = time.monotonic()
        try:
            yield
        finally:
            self._budget.spend(time.monotonic() - started)

    def _search(
        self, requirement: Requirement, result: CheckResult, allowance: float
    ) -> Diagnosis | None:
        """A cause that is already known must not hide a new one, so its cases are passed over."""
        cases = schedule(requirement, self.examiner.plan, self.examiner.pace)
        deadline = time.monotonic() + allowance
        queue = deque((case, math.inf) for case in cases.always)
        queue.extend((case, deadline) for case in cases.time_allowing)
        met = None
        while queue:
            with self._spending():
                failure, earlier = self._sweep(queue, result)
            if failure is None:
                break
            diagnosis = self._diagnose(failure, earlier)
            if not diagnosis.finding.tests or not diagnosis.predicts(failure.case):
                return diagnosis
            met = met or diagnosis
            queue = deque(entry for entry in queue if not diagnosis.predicts(entry[0]))
        return met

    def _sweep(
        self, queue: deque[tuple[Case, float]], result: CheckResult
    ) -> tuple[Outcome | None, list[Case]]:
        """Take cases, each with its deadline, until one fails. Returns it, and those before it."""
        earlier: list[Case] = []
        while queue:
            case, deadline = queue.popleft()
            if not self.examiner.can_afford(case, 2 * (deadline - time.monotonic())):
                result.left_out += 1
                continue
            outcome = self._outcome_of(case)
            tally(result, self.examiner.plan, outcome)
            if outcome.failed:
                return outcome, earlier
            if outcome.status is not Status.UNCHECKED:
                earlier.append(case)
        return None, earlier

    def _outcome_of(self, case: Case) -> Outcome:
        # A failed trial is not made again: it may have taken minutes, or not happen twice.
        trial = self._trial
        if trial and trial.outcome.failed and trial.outcome.case == case:
            self._trial = None
            return trial.outcome
        return self.examiner.run(case)

    def _diagnose(self, failure: Outcome, earlier: list[Case]) -> Diagnosis:
        plan = self.plan
        firsts = [case.but(output=output) for case in first_case(plan) for output in plan.outputs]
        is_first_call = failure.case in firsts and not self._diagnostician.known
        if failure.sign is Sign.HUNG and failure.case not in firsts:
            self._examiner = replace(self._examiner, short_timeout=_SHORT_TIMEOUT)
        return self._diagnostician.diagnose(self.examiner, failure, earlier, is_first_call)

    def _read_fingerprint(
        self, requirement: Requirement, result: CheckResult, allowance: float
    ) -> Diagnosis | None:
        assert requirement.reading
        if self._fingerprint is None:
            least, most = _FINGERPRINT_SECONDS
            seconds, suspect = min(max(allowance, least), most), bool(self._diagnostician.known)
            self._fingerprint = fingerprint.measure(self.examiner, seconds, suspect=suspect)
            result.notes += self._other_formats()
        result.fingerprint = self._fingerprint
        finding = requirement.reading(self.plan, self._fingerprint)
        if finding is None:
            return None
        finding.dtype = result.dtype
        finding.rerun = rerun_whole(self.examiner.runner.target, self.plan)
        return self._diagnostician.remember(Diagnosis(finding))

    def _concluded(
        self, requirement: Requirement, result: CheckResult, diagnosis: Diagnosis | None
    ) -> CheckResult:
        test_id = self.test_id(requirement)
        expected = self.plan.declaration.xfail
        pattern = next((one for one in expected if _matches(one, test_id)), None)
        if diagnosis and pattern:
            # It does not count as reported, so it excuses no other test.
            return replace(
                result, status="xfailed", reason=expected[pattern], finding=diagnosis.finding
            )
        if diagnosis:
            return self._reported(requirement, result, diagnosis)
        if not result.run:
            return replace(result, status="skipped", reason=_why_nothing_ran(result))
        if pattern and not result.left_out and not self.plan.settings.is_narrowed:
            message = f"xfail {pattern!r} is stale: {test_id} passes"
            finding = Finding("interface", message, result.dtype, cause=f"xfail:{pattern}")
            finding.rerun = rerun_whole(self.examiner.runner.target, self.plan)
            return replace(result, status="failed", finding=finding)
        return result

    def _reported(
        self, requirement: Requirement, result: CheckResult, diagnosis: Diagnosis
    ) -> CheckResult:
        finding = diagnosis.finding
        if not finding.tests:
            finding.tests.append(requirement.name)
            self._examiner = self._examiner.under(self.plan.but(**diagnosis.detour))
        if finding.tests[0] == requirement.name:
            return replace(result, status="failed", finding=finding)
        return replace(
            result, status="known", reason=f"same cause as {finding.tests[0]}", finding=finding
        )

    def _notes(self) -> list[str]:
        runner, dialect = self.examiner.runner, self.plan.dialect
        described = runner.describe()
        notes = [described.note, described.blind_spots.get(replace(dialect, pairs=True))]
        if dialect.device == "emulated":
            notes.append("emulated: the CUDA source ran on the CPU, with the CPU's rounding")
        elif (dialect.arrays, dialect.device) != ("numpy", "cpu"):
            notes.append(f"called with {dialect.arrays} arrays on {dialect.device}")
        if self.plan.usual_order != "row":
            notes.append("it refuses row-major operands, so its base layout is column-major")
        if runner.in_process:
            notes.append("run in process: stray reads, crashes and hangs are not caught")
        return [note for note in notes if note]

    def _other_formats(self) -> list[str]:
        if not self._format_was_found or self._diagnostician.known:
            return []
        others = ", ".join(map(str, trials.seemingly_accepted(self.examiner)))
        note = f"no format is declared, so it was tested in {self.plan.formats}"
        return [f"{note}; it also seems to accept {others} (see --gemm-dtype)" if others else note]


def _matches(pattern: str, test_id: str) -> bool:
    """Any part of the id may match. Brackets stand for themselves, since ids have them."""
    return fnmatchcase(test_id, f"*{pattern.replace('[', '[[]')}*")


def _why_nothing_ran(result: CheckResult) -> str:
    if result.refused:
        return f"the kernel refused every case ({', '.join(result.refusals) or result.refused})"
    if result.left_out:
        return f"no time for any of its {result.left_out} cases"
    return "none of its cases could fail at these shapes and formats"
