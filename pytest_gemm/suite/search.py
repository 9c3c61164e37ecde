"""Runs the cases of one test until one of them fails in a way that is new."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from pytest_gemm.diagnosis.known import KnownCauses
from pytest_gemm.diagnosis.record import Diagnosis
from pytest_gemm.model.case import Case
from pytest_gemm.model.results import CheckResult
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.outcome import Outcome, Status
from pytest_gemm.runner.session import Session
from pytest_gemm.suite.case_queue import CaseQueue
from pytest_gemm.suite.requirement import Requirement
from pytest_gemm.suite.tally import tally


class SearchFilter(NamedTuple):
    """Narrows a search. By default every case is run and every failure is diagnosed."""

    keeps_case: Callable[[Case], bool] = lambda case: True
    ignores_failure: Callable[[Outcome], bool] = lambda failure: False


@dataclass
class CaseSearch:
    """One pass through a test's cases.

    A bug that is xfailed, or that an earlier test has reported, must not hide another bug. So such
    a failure does not end the search. The cases that would hit the same bug are moved to nearby
    shapes or dropped, and the search goes on with the rest.
    """

    requirement: Requirement
    session: Session  # The search changes it if a declaration avoids an xfailed bug.
    queue: CaseQueue
    limit: Limit
    known: KnownCauses
    result: CheckResult  # Every outcome is counted in it.
    ignores_failure: Callable[[Outcome], bool]
    failed_first_call: Outcome | None  # the kernel's very first call, until a failure is diagnosed
    was_interrupted: bool = field(default=False, init=False)  # by Ctrl-C, during a diagnosis
    _avoided: list[Diagnosis] = field(default_factory=list, init=False)

    def run(self) -> Diagnosis | None:
        """Return the first new bug, or else a reported one, or else an xfailed one, or None."""
        while True:
            failure, earlier_cases = self._next_failure()
            if failure is None:
                return min(self._avoided, key=self.known.is_xfailed, default=None)
            diagnosis = self._diagnose(failure, earlier_cases)
            if self.was_interrupted or not self._can_avoid(diagnosis, failure.case):
                return diagnosis
            self._avoid(diagnosis, failure.case)

    def _next_failure(self) -> tuple[Outcome | None, list[Case]]:
        """Run cases until one fails. Return that failure, and the cases that ran before it."""
        earlier_cases: list[Case] = []
        while failure := self._run_until_failure(earlier_cases):
            if not self.ignores_failure(failure):
                break
        return failure, earlier_cases

    def _run_until_failure(self, earlier_cases: list[Case]) -> Outcome | None:
        """Return the next failure of any kind, and append the cases before it to a list."""
        plan = self.session.plan
        for outcome in self.queue.outcomes(self.session, self.limit, self.failed_first_call):
            if outcome.status is Status.CANNOT_RUN and outcome.symptom:
                shape = plan.operation.shapes.describe(outcome.case.shape)
                raise outcome.symptom.as_error(f"{self.result.kernel} [{plan.name}] at {shape}")
            tally(self.result, plan, outcome)
            if outcome.failed:
                return outcome
            if outcome.problem:
                earlier_cases.append(outcome.case)
        return None

    def _diagnose(self, failure: Outcome, earlier_cases: list[Case]) -> Diagnosis:
        # The import is slow, and a kernel that passes should not wait for it.
        from pytest_gemm.diagnosis.diagnosers import FailureHistory, diagnose

        history = FailureHistory(self.known, earlier_cases, failure is self.failed_first_call)
        self.failed_first_call = None
        seconds_before = self.limit.seconds_spent
        diagnosis, self.was_interrupted = diagnose(self.session, failure, history)
        if diagnosis not in self._avoided:
            # Diagnosis has its own time limit. The test pays only for meeting a bug again.
            self.limit.extend(self.limit.seconds_spent - seconds_before)
        return diagnosis

    def _can_avoid(self, diagnosis: Diagnosis, case: Case) -> bool:
        """Return whether the search can go on past a failure."""
        if diagnosis.ends_the_run:
            return False
        return self.known.is_xfailed(diagnosis) or (
            diagnosis.is_reported and diagnosis.predicts(case)
        )

    def _avoid(self, diagnosis: Diagnosis, case: Case) -> None:
        """Change the remaining cases so that they do not hit a known bug."""
        if diagnosis.predicts(case):
            self.queue.put_back(case)  # At another shape it may still show something new.
        self.queue.rewrite(partial(self.known.moved_away_from, diagnosis, self.session.plan))
        if self.known.is_xfailed(diagnosis) and diagnosis not in self._avoided:
            self.queue.drop_guarantees()  # From now on, any case may cost a whole diagnosis.
            if diagnosis.finding.declaration:
                self._use_declaration(diagnosis.finding.declaration, case)
        self._avoided.append(diagnosis)

    def _use_declaration(self, declaration: str, case: Case) -> None:
        """Look for other bugs with the help of the declaration that covers an xfailed one."""
        plan = self.session.plan
        declared = plan.assigning(declaration)
        if declared.cases.admits(case):
            # It changes how results are judged, as `multiply=tf32` does.
            self.session = self.session.under(declared)
        else:
            # It excludes cases, as `multiple_of` does, and the test then lists others instead.
            listed = set(self.requirement.cases_for(plan))
            instead = dict.fromkeys(self.requirement.cases_for(declared))
            self.queue.add(other for other in instead if other not in listed)
