"""The cases that one test has still to run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from pytest_gemm.model.case import Case
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.session import Session


class CaseQueue:
    """The guaranteed cases run first, however long they take. The timed ones run while time lasts.

    A case leaves the queue when its outcome is yielded. So the caller can stop at a failure,
    change the cases that are left, and go on.
    """

    def __init__(
        self, guaranteed: Iterable[Case], timed: Iterable[Case], keeps: Callable[[Case], bool]
    ) -> None:
        """Only the cases for which `keeps` is true enter the queue, now or later."""
        self._keeps = keeps
        self._guaranteed = deque(filter(keeps, guaranteed))
        self._timed = deque(filter(keeps, timed))

    def outcomes(self, session: Session, limit: Limit, reuse: Outcome | None) -> Iterator[Outcome]:
        """Run the cases in order, and yield their outcomes.

        `reuse` is a failure that has been seen already. If its case is next, the case is not run
        again, since the call may have taken minutes or may not fail twice.
        """
        for cases, limit_of_these in ((self._guaranteed, None), (self._timed, limit)):
            if reuse and cases and cases[0] == reuse.case:
                cases.popleft()
                yield reuse
            for outcome in session.outcomes(cases, limit_of_these):
                # A failure may come from a call that was only made on the way to the next case.
                if cases[0] in (outcome.case, outcome.requested_case):
                    cases.popleft()
                yield outcome

    def put_back(self, case: Case) -> None:
        """Make a case the next one to run."""
        (self._guaranteed or self._timed).appendleft(case)

    def rewrite(self, change: Callable[[Iterable[Case]], Iterable[Case]]) -> None:
        """Replace the cases that are left by what a function makes of them."""
        self._guaranteed = deque(change(self._guaranteed))
        self._timed = deque(change(self._timed))

    def add(self, cases: Iterable[Case]) -> None:
        """Append more cases, which run while time lasts."""
        self._timed.extend(filter(self._keeps, cases))

    def drop_guarantees(self) -> None:
        """Put every case under the time limit."""
        self._timed = self._guaranteed + self._timed
        self._guaranteed = deque()
