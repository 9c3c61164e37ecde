"""One kernel in one format, taken through the specification a test at a time."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING

from pytest_gemm import fingerprint
from pytest_gemm.cases.plan import Plan
from pytest_gemm.fingerprint.widths import Unobservable
from pytest_gemm.model.case import Case
from pytest_gemm.model.errors import Unavailable
from pytest_gemm.model.results import KINDS, CheckResult, Finding, Fingerprint
from pytest_gemm.runner import trials
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.outcome import Outcome, Status
from pytest_gemm.runner.session import Session
from pytest_gemm.runner.wording import SUITE_PATH, rerun_whole
from pytest_gemm.suite.coverage import notes_on, unchecked_by
from pytest_gemm.suite.requirement import (
    Reading,
    Requirement,
    cases_to_measure,
    requirements_for,
)
from pytest_gemm.suite.schedule import Schedule
from pytest_gemm.suite.tally import tally

if TYPE_CHECKING:
    from pytest_gemm.diagnosis import Causes
    from pytest_gemm.diagnosis.investigation import Diagnosis

_SHARE_FOR_MEASURING = 1 / 6  # of the budget, and beside it
_LEAST_FOR_MEASURING = 3.0  # seconds
_MOST_HANGS = 4


class Suite:
    def __init__(self, session: Session, trial: trials.Trial | None = None) -> None:
        """`trial` is the one that found its form of call, if that has been made."""
        self.requirements = requirements_for(session.plan)
        self.worker, self.name = session.worker, session.worker.target.name
        self.notes: list[str] = []
        self.unchecked: dict[str, str] = {}  # each with the reason, if it has one
        # The first result of each cause. The suites of one kernel share it.
        self.reported: dict[tuple[str, str], CheckResult] = {}
        self.tests_by_format: dict[str, int] = {}
        self.short_passes: list[str] = []  # the names of the kernel's
        self.forward: Suite | None = None  # that of the kernel itself, if this is of a gradient
        self.was_interrupted = False  # while a failure was being diagnosed
        self._session = session
        self._trial, self._is_settled = trial, False
        self._selected = self.requirements
        self._known: list[Diagnosis] = []
        self._fingerprint: Fingerprint | None = None
        self._hangs = 0  # tests that have failed of one

    @property
    def plan(self) -> Plan:
        return self._session.plan

    @property
    def session(self) -> Session:
        """Set to the form of call that the kernel takes, which the first use finds by trial."""
        if not self._is_settled:
            dialects = self._session.worker.description.dialects
            dialects = (self.plan.dialect,) if self.forward else dialects
            self._trial = self._trial or trials.on_fixed_shapes(
                trials.settle, self._session, dialects
            )
            self._session, self._is_settled = self._session.under(self._trial.plan), True
        return self._session

    @property
    def can_be_called(self) -> bool:
        """Whether the first call gave a result. Ask before any test has run."""
        return bool(self.session and self._trial and self._trial.outcome.result is not None)

    @property
    def has_failed(self) -> bool:
        """Whether a test has reported a bug, or no call can get past one that is expected."""
        return any(known.finding.tests or known.ends_the_run for known in self._known)

    def has_xfailed_tests(self) -> bool:
        """Return whether a declared pattern expects any of its tests to fail."""
        patterns = {key for key in self.plan.declaration.xfail if not _is_a_cause(key)}
        return bool(patterns - self.unmatched_xfails())

    def absence(self) -> Unavailable | None:
        """What the first call shows the machine to lack. Ask before any test has run."""
        return self._trial.absent if self.session and self._trial else None

    def test_id(self, requirement: Requirement) -> str:
        return f"{SUITE_PATH}/{requirement.name}[{self.name}-{self.plan.name}]"

    def select(self, requirements: Iterable[Requirement]) -> None:
        """Share the budget between these tests alone."""
        self._selected = list(requirements)

    def forget(self) -> None:
        """Free the data that it has drawn, or memory would grow with each kernel and format."""
        self._session.problems.forget()

    def unmatched_xfails(self) -> set[str]:
        """Declared patterns that match none of the tests."""
        ids = [self.test_id(requirement) for requirement in self.requirements]
        patterns = (key for key in self.plan.declaration.xfail if not _is_a_cause(key))
        return {pattern for pattern in patterns if not any(_matches(pattern, one) for one in ids)}

    def run(self, requirement: Requirement) -> CheckResult:
        result = self._new_result(requirement)
        if reason := self._why_it_has_ended(requirement):
            return replace(result, status="skipped", reason=reason)

        allowance = self._schedule.allowance(requirement)
        limit = self.session.limit_for_a_test(allowance)
        diagnosis = self._search(requirement, result, limit)
        # Diagnosis has a limit of its own.
        spent = min(limit.seconds_spent, allowance if diagnosis else math.inf)
        needed = self._schedule.spend(spent, limit)
        if result.left_out:
            result.budget_needed, result.timeout_needed = needed, limit.timeout_needed

        if warning := self._schedule.time_warning(self.session):
            result.time_warning = f"{self.name} [{self.plan.name}]: {warning}"
        if requirement.reading and not diagnosis:
            try:
                diagnosis = self._read_fingerprint(requirement.reading, result)
            except Unobservable as reason:
                result.unchecked[f"the promise {requirement.promise}"] = str(reason)
                return replace(result, status="skipped", reason=str(reason))
        if not (self.plan.settings.is_narrowed or self.plan.settings.dtypes):
            met = {known.finding.cause for known in self._known}
            result.unmet_causes = sorted(
                filter(_is_a_cause, self.plan.declaration.xfail.keys() - met)
            )
        if requirement is self._selected[-1]:
            self.forget()
        return self._concluded(requirement, result, diagnosis)

    def _new_result(self, requirement: Requirement) -> CheckResult:
        plan, described = self.session.plan, self.worker.description
        result = CheckResult(self.name, plan.name, requirement.name)
        result.test_id = self.test_id(requirement)
        result.tests_in_format = len(self.requirements) * (requirement in self.requirements)
        result.tests_by_format, result.short_passes = self.tests_by_format, self.short_passes
        if not plan.variant:
            result.notes = [*notes_on(plan, described), *self.notes]
            result.unchecked = self.unchecked | dict(unchecked_by(plan, described))
            result.untried = [*plan.binding.untried, *described.unvaried]
        return result

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule(self.session.plan, self._selected)

    @cached_property
    def _causes(self) -> "Causes":
        from pytest_gemm.diagnosis import Causes  # a kernel that passes does not wait for it

        return Causes(self._known, self.plan.declaration.xfail)

    def _why_it_has_ended(self, requirement: Requirement) -> str | None:
        blockers = (known.finding.tests for known in self._known if known.ends_the_run)
        if any(tests and requirement.name not in tests for tests in blockers):
            return "the first call failed"
        if self.forward and any(known.ends_the_run for known in self.forward._known):
            return "the first call of the forward pass failed"
        settings = self.plan.settings
        if self._hangs >= min(
            max(2 * settings.diagnosis_seconds // settings.timeout, 1), _MOST_HANGS
        ):
            return "it has hung too often to wait for again"
        return None

    def _search(
        self, requirement: Requirement, result: CheckResult, limit: Limit
    ) -> "Diagnosis | None":
        """A known or excused cause must not hide a new one, so its cases are moved or dropped."""
        always, rest = map(deque, self._schedule.cases(requirement, self.plan))
        met: list[Diagnosis] = []
        earlier: list[Case] = []
        while failure := (
            self._sweep(always, None, result, earlier) or self._sweep(rest, limit, result, earlier)
        ):
            is_a_trial = bool(self._trial and failure is self._trial.outcome)
            self._trial = None
            before = limit.seconds_spent
            diagnosis = self._causes.diagnose(self.session, failure, earlier, is_a_trial)
            if diagnosis not in met:  # that has a limit of its own
                limit.excuse(limit.seconds_spent - before)
            self.was_interrupted = self._causes.was_interrupted
            is_excused = self._causes.is_excused(diagnosis)
            is_known = diagnosis.finding.tests and diagnosis.predicts(failure.case)
            if not (is_excused or is_known) or diagnosis.ends_the_run or self.was_interrupted:
                return diagnosis
            if diagnosis.predicts(failure.case):
                (always or rest).appendleft(failure.case)
            always, rest = (
                deque(self._causes.clear_of(diagnosis, self.plan, one)) for one in (always, rest)
            )
            if is_excused and diagnosis not in met:
                rest = deque([*always, *rest, *self._around(diagnosis, failure.case, requirement)])
                always.clear()  # each may cost a diagnosis, so now all are held to the time
            met.append(diagnosis)
            earlier.clear()
        return min(met, key=self._causes.is_excused) if met else None

    def _sweep(
        self, queue: deque[Case], limit: Limit | None, result: CheckResult, earlier: list[Case]
    ) -> Outcome | None:
        """Take cases until one fails, and add those that ran before it to `earlier`."""
        # A failed trial is not made again: it may have taken minutes, or not happen twice.
        tried = self._trial and self._trial.outcome
        is_next = tried and tried.failed and queue and tried.case == queue[0]
        for outcome in [tried] if tried and is_next else self.session.outcomes(queue, limit):
            if queue[0] in (outcome.case, outcome.came_before):
                queue.popleft()
            if outcome.status is Status.CANNOT_RUN and outcome.symptom:
                shape = self.plan.operation.shapes.describe(outcome.case.shape)
                raise outcome.symptom.as_error(f"{self.name} [{self.plan.name}] at {shape}")
            tally(result, self.plan, outcome)
            if outcome.failed:
                return outcome
            if outcome.problem:
                earlier.append(outcome.case)
        return None

    def _around(self, excused: "Diagnosis", case: Case, requirement: Requirement) -> list[Case]:
        """Go on in a way that lets other faults show, and return any further cases for that."""
        if not excused.finding.declaration:
            return []
        declared = self.plan.assigning(excused.finding.declaration)
        if declared.cases.admits(case):
            self._session = self.session.under(declared)
            return []
        listed = set(requirement.cases_for(self.plan))
        return [one for one in dict.fromkeys(requirement.cases_for(declared)) if one not in listed]

    def _read_fingerprint(self, reading: Reading, result: CheckResult) -> "Diagnosis | None":
        if self._fingerprint is None:
            limit, suspect = self._limit_for_measuring(), bool(self._known)
            self._fingerprint = fingerprint.measure(
                self.session, limit, *cases_to_measure(), suspect
            )
            if limit.cut:
                result.left_out += limit.cut
                result.budget_needed = (
                    4 * (limit.seconds_spent + 10 * limit.lacked) / _SHARE_FOR_MEASURING
                )
                result.timeout_needed = limit.timeout_needed
        result.fingerprint = self._fingerprint
        finding = reading(self.plan, self._fingerprint)
        if finding is None:
            return None
        finding.cause += self.plan.suffix
        finding.dtype, finding.rerun = (
            result.dtype,
            rerun_whole(self.session.worker.target, self.plan),
        )
        return self._causes.of_reading(finding)

    def _limit_for_measuring(self) -> Limit:
        budget = self.plan.settings.budget
        seconds = self._schedule.seconds_left if budget is None else budget * _SHARE_FOR_MEASURING
        return self.session.limit_for_a_test(max(seconds, _LEAST_FOR_MEASURING))

    def _concluded(
        self, requirement: Requirement, result: CheckResult, diagnosis: "Diagnosis | None"
    ) -> CheckResult:
        expected = self.plan.declaration.xfail
        pattern = next((key for key in expected if _matches(key, result.test_id)), None)
        if diagnosis:
            finding = diagnosis.finding
            if (key := finding.cause if finding.cause in expected else pattern) is None:
                return self._reported(requirement, replace(result, finding=finding), diagnosis)
            if diagnosis.ends_the_run and key == finding.cause:
                finding.tests.append(requirement.name)
            # Under a pattern it does not count as reported, so it excuses no other test.
            return replace(result, status="xfailed", reason=expected[key], finding=finding)
        if not result.run:
            return replace(result, status="skipped", reason=_why_nothing_ran(result))
        if pattern and not result.left_out and not self.plan.settings.is_narrowed:
            message = f"xfail {pattern!r} is stale: {result.test_id} passes"
            finding = Finding("interface", message, result.dtype, cause=f"xfail:{pattern}")
            finding.rerun = rerun_whole(self.session.worker.target, self.plan)
            return replace(result, status="failed", finding=finding)
        return result

    def _reported(
        self, requirement: Requirement, result: CheckResult, diagnosis: "Diagnosis"
    ) -> CheckResult:
        """A cause that another test or format has shown is not reported again."""
        finding = diagnosis.finding
        self._hangs += finding.kind == "hang"
        if not finding.tests:
            finding.tests.append(requirement.name)
            if diagnosis.detour:
                self._session = self.session.under(self.plan.but(**diagnosis.detour))
        first = self.reported.setdefault((finding.cause, finding.message), result)
        if finding.tests[0] != requirement.name:
            return replace(result, status="known", reason=f"same cause as {finding.tests[0]}")
        if first.dtype != result.dtype:
            return replace(result, status="known", reason=f"same cause as in {first.dtype}")
        return replace(result, status="failed")


def _is_a_cause(key: str) -> bool:
    kind, _, rest = key.partition(":")
    return kind in KINDS and bool(rest) and not rest.startswith(":")


def _matches(pattern: str, test_id: str) -> bool:
    """Any part of the id may match. Brackets stand for themselves, since ids have them."""
    return fnmatchcase(test_id, f"*{pattern.replace('[', '[[]')}*")


def _why_nothing_ran(result: CheckResult) -> str:
    if result.refused:
        return f"the kernel refused every case ({next(iter(result.refusals.values()))})"
    if result.left_out:
        return f"no time for any of its {result.left_out} cases"
    return "none of its cases could fail at these shapes and formats"
