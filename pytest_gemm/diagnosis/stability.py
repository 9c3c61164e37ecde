"""Does the failure belong to the case alone, to the calls before it, or to chance?"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.model.case import ONCE, Case
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.outcome import Outcome, Status
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.runner.wording import describe_case

_SHORT_HISTORIES = ("repeated", "after-other-data", "after-a-loop")
_REPEATS = 12
_RARE_REPEATS = 60
_FAILURES_IN_A_SCRIPT = 30  # expected, so that a run with none is out of the question


class Instability(NamedTuple):
    explanation: Explanation
    earlier: Sequence[Case] = ()  # the calls after which it fails
    repeats: int = 0  # calls among which it is sure to fail
    is_certain: bool = False

    @property
    def cause(self) -> str:
        return "state:earlier-calls" if self.is_certain else "state:intermittent"


def instability(inquiry: Inquiry, earlier: Sequence[Case]) -> Instability | None:
    """None if the case, or one that is then adopted, fails every time in a fresh process."""
    case = inquiry.case
    if inquiry.sign is Sign.HUNG or SCENARIOS[case.scenario].options.threads > 1:
        return None
    alone = _afresh(inquiry, case)
    if not alone.failed:
        return _of_history(inquiry, earlier)
    inquiry.outcome = alone
    if inquiry.sign.is_fatal or inquiry.sign is Sign.BITS_DIFFER:
        return None
    inquiry.begin_stage(0.2, weight=0.2)
    if SCENARIOS[case.scenario].has_history:
        once = _afresh(inquiry, case.but(scenario=ONCE))
        inquiry.outcome = once if once.failed else alone
    return _intermittent([True, *_repeats(inquiry, _REPEATS)])


def fails_afresh(inquiry: Inquiry) -> bool:
    """As it must for the rerun command and the script."""
    case = inquiry.case
    if inquiry.sign.is_fatal:  # a damaged heap can crash a later call than the one at fault
        return _afresh(inquiry, case).sign is inquiry.sign
    return _afresh(inquiry, case).failed and all(inquiry.session.run(case).failed for _ in range(3))


def _afresh(inquiry: Inquiry, case: Case) -> Outcome:
    inquiry.session.worker.restart()
    return inquiry.session.run(case)


def _of_history(inquiry: Inquiry, earlier: Sequence[Case]) -> Instability | None:
    """For a case that has just passed as the first call of a process."""
    inquiry.begin_stage(0.3, weight=0.3)
    seen = [False, *_repeats(inquiry, _RARE_REPEATS)]
    if not _never_recovers(seen) and (found := _intermittent(seen)):
        return found
    for mode in _SHORT_HISTORIES if inquiry.case.scenario == ONCE else ():
        again = _afresh(inquiry, inquiry.case.but(scenario=mode))
        if again.failed and _afresh(inquiry, again.case.but(scenario=mode)).failed:
            inquiry.outcome = again._replace(case=again.case.but(scenario=mode))
            return None
    if any(seen):
        count = seen.index(True)
        message = f"after {count} right {'call' if count == 1 else 'calls'}, every call is wrong"
        return Instability(Explanation(message), repeats=2 * count, is_certain=True)
    inquiry.begin_stage(1)
    if earlier and all(_fails_after(inquiry, earlier) for _ in range(2)):
        return _of_earlier_calls(inquiry, _narrowed(inquiry, earlier))
    note = "it is intermittent, or depends on calls that earlier tests made"
    return Instability(Explanation("it failed once, and not when repeated", notes=[note]))


def _never_recovers(seen: list[bool]) -> bool:
    return seen == sorted(seen) and sum(seen) >= _REPEATS


def _narrowed(inquiry: Inquiry, earlier: Sequence[Case]) -> Sequence[Case]:
    """Cut ever smaller pieces from either end, for as long as it still fails."""
    cut = len(earlier) - 1
    while cut and inquiry.may_try(inquiry.case):
        parts = (earlier[cut:], earlier[:-cut])
        kept = next((part for part in parts if _fails_after(inquiry, part)), None)
        earlier = kept or earlier
        cut = len(earlier) // 2 if kept or cut > len(earlier) // 2 else cut // 2
    return earlier


def _of_earlier_calls(inquiry: Inquiry, earlier: Sequence[Case]) -> Instability:
    first = describe_case(inquiry.plan, earlier[0])
    calls = f"one call: {first}" if len(earlier) == 1 else f"{len(earlier)} calls, from {first}"
    note = f"it passes alone in a fresh process, and fails again after {calls}"
    explanation = Explanation("the result depends on earlier calls", notes=[note])
    return Instability(explanation, earlier, is_certain=True)


def _fails_after(inquiry: Inquiry, earlier: Sequence[Case]) -> bool:
    inquiry.session.worker.restart()
    if any(
        one.status is Status.LEFT_OUT for one in inquiry.session.outcomes(earlier, inquiry.limit)
    ):
        return False
    return inquiry.session.run(inquiry.case).failed


def _repeats(inquiry: Inquiry, count: int) -> Iterator[bool]:
    """Whether each further call fails."""
    for _ in range(count):
        if inquiry.may_try(inquiry.case):
            yield inquiry.session.run(inquiry.case).failed


def _intermittent(seen: list[bool]) -> Instability | None:
    failures, calls = sum(seen), len(seen)
    if failures in (0, calls):
        return None
    explanation = Explanation(f"it is intermittent: {failures} of {calls} identical calls fail")
    return Instability(explanation, repeats=_FAILURES_IN_A_SCRIPT * calls // failures)
