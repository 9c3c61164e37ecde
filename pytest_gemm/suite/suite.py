"""Runs the conformance tests on one kernel in one dtype, one test at a time.

`Suite.run` takes a test through these parts:

1. `Schedule` orders the test's cases and gives it a share of the time.
2. `CaseSearch` runs a `CaseQueue` until a case fails in a new way, and has that failure diagnosed.
3. If the test is about the fingerprint, the fingerprint is measured and read.
4. `verdict` decides the status, given the declared `Xfails` and the bugs reported so far.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from pytest_gemm import fingerprint
from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.known import KnownCauses
from pytest_gemm.diagnosis.record import Diagnosis
from pytest_gemm.fingerprint.widths import Unobservable
from pytest_gemm.model.errors import Unavailable
from pytest_gemm.model.results import CheckResult, Fingerprint
from pytest_gemm.model.symptom import EXIT
from pytest_gemm.runner import trials
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.session import Session
from pytest_gemm.runner.wording import SUITE_PATH, rerun_whole
from pytest_gemm.suite import verdict
from pytest_gemm.suite.case_queue import CaseQueue
from pytest_gemm.suite.coverage import note_on_the_gpu, notes_on, unchecked_by
from pytest_gemm.suite.requirement import (
    Reading,
    Requirement,
    cases_to_measure,
    requirements_for,
)
from pytest_gemm.suite.schedule import Schedule
from pytest_gemm.suite.search import CaseSearch, SearchFilter
from pytest_gemm.suite.xfails import Xfails

_FINGERPRINT_SHARE = 1 / 6  # of the budget, which the fingerprint may take on top of the budget
_LEAST_FINGERPRINT_SECONDS = 3.0
_MOST_HANGS = 4


class Suite:
    """The tests of one kernel in one dtype, and what they have found so far.

    A subclass may override the three steps `run`, `reason_to_skip` and `find_bug`.
    """

    def __init__(self, session: Session, trial: trials.Trial | None = None) -> None:
        """`trial` is the first call that found the kernel's calling convention, if it was made."""
        self.requirements = requirements_for(session.plan)
        self.worker, self.name = session.worker, session.worker.target.name
        self.xfails = Xfails(session.plan.declaration.xfail)
        self.known = KnownCauses(self.xfails.reasons.keys())
        self.was_interrupted = False  # by Ctrl-C, while a failure was being diagnosed

        # Whoever opens the suites of a kernel fills these in.
        self.notes: list[str] = []
        self.unchecked: dict[str, str] = {}  # what no test covers, with the reason if there is one
        self.reported: verdict.Reported = {}  # All the suites of one kernel share it.
        self.tests_by_dtype: dict[str, int] = {}
        self.short_passes: list[str] = []  # the names of all the kernel's short passes
        self.forward_suite: Suite | None = None  # if this suite checks a gradient

        self._session = session
        self._trial, self._knows_its_convention = trial, False
        self._selected = self.requirements
        self._fingerprint: Fingerprint | None = None
        self._hung_tests = 0

    @property
    def plan(self) -> Plan:
        return self._session.plan

    @property
    def session(self) -> Session:
        """The session in the kernel's calling convention, which the first use finds by trial."""
        if not self._knows_its_convention:
            self.settle_on(self._trial or self._first_trial())
        return self._session

    def _first_trial(self) -> trials.Trial:
        backends = (self.plan.backend,) if self.forward_suite else self.worker.description.backends
        return trials.on_usual_shapes(trials.settle, self._session, backends)

    def settle_on(self, trial: trials.Trial) -> None:
        """Call the kernel from now on as it was called in a trial."""
        self._trial, self._knows_its_convention = trial, True
        self._session = self._session.under(trial.plan)

    def change_plan(self, plan: Plan) -> None:
        """Run the remaining cases under another plan, for which the first call no longer counts."""
        self._session, self._trial = self.session.under(plan), None

    @property
    def can_be_called(self) -> bool:
        """Whether the first call gave a result. Ask before any test has run."""
        return bool(self.session and self._trial and self._trial.outcome.result is not None)

    @property
    def refuses_its_first_call(self) -> bool:
        """Whether the kernel chose to end the first call. Ask before any test has run."""
        if self.absence():
            return True
        if not (self._trial and (symptom := self._trial.outcome.symptom)):
            return False
        return symptom.ended_by == EXIT or (symptom.is_a_refusal and not symptom.is_unintended)

    def absence(self) -> Unavailable | None:
        """Return what the machine lacks, as the first call shows. Ask before any test has run."""
        return self._trial.absent if self.session and self._trial else None

    @property
    def has_failed(self) -> bool:
        """Whether a test has reported a bug, or an xfailed bug makes every call fail."""
        return any(diagnosis.is_reported or diagnosis.ends_the_run for diagnosis in self.known)

    def has_xfailed_tests(self) -> bool:
        """Return whether an `xfail` pattern matches any of the tests."""
        return bool(self.xfails.patterns - self.unmatched_xfails())

    def unmatched_xfails(self) -> set[str]:
        """Return the `xfail` patterns that match none of the tests."""
        return self.xfails.unmatched_patterns(list(map(self.test_id, self.requirements)))

    def test_id(self, requirement: Requirement) -> str:
        return f"{SUITE_PATH}/{requirement.name}[{self.name}-{self.plan.name}]"

    def select(self, requirements: Iterable[Requirement]) -> None:
        """Share the budget among these tests only."""
        self._selected = list(requirements)

    def forget(self) -> None:
        """Free the cached test data, so that memory does not grow with each kernel and dtype."""
        self._session.problems.forget()

    def run(self, requirement: Requirement) -> CheckResult:
        """Run one test and return its result."""
        earlier_move = self.worker.target.gpu_move
        result = self._run(requirement)
        if self.plan.backend.device == "emulated":
            move = self.worker.target.gpu_move
            result.notes += [note_on_the_gpu(self.worker.description, move), *self.worker.remarks]
            if move and move != earlier_move:
                reason = f"they had already run; declare gpu={move.gpu} to run all cases there"
                result.unchecked[f"the earlier cases on {move.gpu}"] = reason
        return result

    def _run(self, requirement: Requirement) -> CheckResult:
        result = self._new_result(requirement)
        if reason := self.reason_to_skip(requirement):
            return replace(result, status="skipped", reason=reason)

        diagnosis = self._find_bug_in_time(requirement, result)
        if requirement.reading and not diagnosis:
            try:
                diagnosis = self._read_fingerprint(requirement.reading, result)
            except Unobservable as reason:
                result.unchecked[f"the promise {requirement.promise}"] = str(reason)
                return replace(result, status="skipped", reason=str(reason))

        if not (self.plan.settings.is_narrowed or self.plan.settings.dtypes):
            found_causes = {known.finding.cause for known in self.known}
            result.unmet_causes = sorted(self.xfails.causes - found_causes)
        if requirement is self._selected[-1]:
            self.forget()
        if diagnosis:
            return self._report(diagnosis, result)
        return verdict.without_a_bug(result, self.xfails, self.session)

    def reason_to_skip(self, requirement: Requirement) -> str | None:
        """Return why a test is not worth running, given what the earlier tests found."""
        for diagnosis in self.known:
            is_from_another_test = requirement.name not in diagnosis.finding.tests
            if diagnosis.ends_the_run and diagnosis.is_reported and is_from_another_test:
                return "the first call failed"
        if self.forward_suite and any(
            diagnosis.ends_the_run for diagnosis in self.forward_suite.known
        ):
            return "the first call of the forward pass failed"
        settings = self.plan.settings
        affordable_hangs = max(2 * settings.diagnosis_seconds // settings.timeout, 1)
        if self._hung_tests >= min(affordable_hangs, _MOST_HANGS):
            return "it has hung too often to wait for again"
        return None

    def find_bug(
        self, requirement: Requirement, result: CheckResult, limit: Limit
    ) -> Diagnosis | None:
        """Return the bug that a test's cases show, if any. Every call is counted in `result`."""
        return self.search(requirement, result, limit, SearchFilter())

    def search(
        self, requirement: Requirement, result: CheckResult, limit: Limit, narrowing: SearchFilter
    ) -> Diagnosis | None:
        """Make one pass through a test's cases, and keep what it learns for the later tests."""
        guaranteed, timed = self._schedule.cases(requirement, self.plan)
        first_call = self._trial.outcome if self._trial else None
        search = CaseSearch(
            requirement,
            self.session,
            CaseQueue(guaranteed, timed, narrowing.keeps_case),
            limit,
            self.known,
            result,
            narrowing.ignores_failure,
            failed_first_call=first_call if first_call and first_call.failed else None,
        )
        diagnosis = search.run()
        self._session, self.was_interrupted = search.session, search.was_interrupted
        if diagnosis:
            self._trial = None  # A later test must not count the first call again.
        return diagnosis

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule(self.session.plan, self._selected)

    def _new_result(self, requirement: Requirement) -> CheckResult:
        plan, description = self.session.plan, self.worker.description
        result = CheckResult(self.name, plan.name, requirement.name)
        result.test_id = self.test_id(requirement)
        result.tests_in_dtype = len(self.requirements) if requirement in self.requirements else 0
        result.tests_by_dtype, result.short_passes = self.tests_by_dtype, self.short_passes
        if not plan.variant:
            result.notes = [*notes_on(plan, description), *self.notes]
            result.unchecked = self.unchecked | dict(unchecked_by(plan, description))
            result.untried = [*plan.binding.untried, *description.unvaried]
        return result

    def _find_bug_in_time(self, requirement: Requirement, result: CheckResult) -> Diagnosis | None:
        """Run `find_bug` within the test's share of the time, and charge the schedule for it."""
        seconds = self._schedule.seconds_for(requirement)
        limit = self.session.limit_for_a_test(seconds)
        diagnosis = self.find_bug(requirement, result, limit)
        # Diagnosis has its own time limit, so a failing test never pays more than its share.
        seconds_spent = min(limit.seconds_spent, seconds if diagnosis else math.inf)
        budget_needed = self._schedule.spend(seconds_spent, limit)
        if result.left_out:
            result.budget_needed, result.timeout_needed = budget_needed, limit.timeout_needed
        if warning := self._schedule.time_warning(self.session):
            result.time_warning = f"{self.name} [{self.plan.name}]: {warning}"
        return diagnosis

    def _read_fingerprint(self, reading: Reading, result: CheckResult) -> Diagnosis | None:
        """Return what a test finds wrong with the fingerprint, which is measured only once."""
        if self._fingerprint is None:
            self._fingerprint = self._measure_fingerprint(result)
        result.fingerprint = self._fingerprint
        finding = reading(self.plan, self._fingerprint)
        if finding is None:
            return None
        finding.cause += self.plan.suffix
        finding.dtype = result.dtype
        finding.rerun = rerun_whole(self.worker.target, self.plan)
        return self.known.add(Diagnosis(finding, family=finding.cause))

    def _measure_fingerprint(self, result: CheckResult) -> Fingerprint:
        budget = self.plan.settings.budget
        seconds = self._schedule.seconds_left if budget is None else budget * _FINGERPRINT_SHARE
        limit = self.session.limit_for_a_test(max(seconds, _LEAST_FINGERPRINT_SECONDS))
        has_a_bug = len(self.known) > 0
        measured = fingerprint.measure(self.session, limit, *cases_to_measure(), has_a_bug)
        if limit.cut:
            # Each probe that was cut would have led to more, so this estimate is generous.
            seconds_needed = 4 * (limit.seconds_spent + 10 * limit.lacked)
            result.left_out += limit.cut
            result.budget_needed = seconds_needed / _FINGERPRINT_SHARE
            result.timeout_needed = limit.timeout_needed
        return measured

    def _report(self, diagnosis: Diagnosis, result: CheckResult) -> CheckResult:
        """Return the result of a test that found a bug, and steer the later tests around it."""
        is_new = not diagnosis.is_reported
        result = verdict.with_a_bug(result, diagnosis, self.xfails, self.reported)
        if result.status != "xfailed":
            if diagnosis.finding.kind == "hang":
                self._hung_tests += 1
            if is_new and diagnosis.detour:
                self.change_plan(self.plan.but(**diagnosis.detour))
        return result
