"""Finds out whether a failure is due to its case alone, to the calls before it, or to chance."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.model.case import ONCE, Case
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.outcome import Outcome, Status
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.runner.wording import describe_case

_SCENARIOS_WITH_A_SHORT_HISTORY = ("repeated", "after-other-data", "after-a-loop")
_REPEATS_AFTER_A_FAILURE, _REPEATS_AFTER_A_PASS = 12, 60
_CONFIRMATIONS = 3
# A script repeats an intermittent call so often that this many failures are expected.
_FAILURES_IN_A_SCRIPT = 30


class Instability(NamedTuple):
    """A failure that one call of its case does not reliably repeat."""

    explanation: Explanation
    earlier: Sequence[Case] = ()  # the calls after which it fails
    repeats: int = 0  # a number of identical calls among which one is sure to fail
    is_deterministic: bool = False  # It depends on earlier calls, and not on chance.

    @property
    def cause(self) -> str:
        return "state:earlier-calls" if self.is_deterministic else "state:intermittent"


def find_instability(inquiry: Inquiry, earlier: Sequence[Case]) -> Instability | None:
    """Return None if the case fails every time in a fresh process, and otherwise say why not.

    It also returns None if the case always fails in another scenario, or cannot usefully be
    repeated. It sets `inquiry.outcome` to the simplest failure that it has seen in a fresh process.
    """
    case, scenario = inquiry.case, SCENARIOS[inquiry.case.scenario]
    if inquiry.sign is Sign.HUNG or scenario.options.threads > 1:
        return None  # Each hang takes the whole timeout, and a race of threads is chance anyway.
    alone = _run_in_a_fresh_process(inquiry, case)
    if not alone.failed:
        return _what_else_it_needs(inquiry, earlier)
    inquiry.outcome = alone
    if inquiry.sign.is_fatal or inquiry.sign is Sign.BITS_DIFFER:
        return None  # Each crash costs a restart, and bits that differ already come from repeats.
    inquiry.begin_phase(until=0.2, weight=0.2)
    if scenario.has_history:
        single_call = _run_in_a_fresh_process(inquiry, case.but(scenario=ONCE))
        if single_call.failed:
            inquiry.outcome = single_call
    return _intermittent([True, *_repeat(inquiry, _REPEATS_AFTER_A_FAILURE)])


def fails_afresh(inquiry: Inquiry) -> bool:
    """Return whether the case fails in a fresh process, and then again in that same process.

    The rerun command and the script need this.
    """
    outcome = _run_in_a_fresh_process(inquiry, inquiry.case)
    if inquiry.sign.is_fatal:  # A damaged heap can crash a later call than the one that did it.
        return outcome.sign is inquiry.sign
    repeats = (inquiry.session.run(inquiry.case) for _ in range(_CONFIRMATIONS))
    return outcome.failed and all(repeat.failed for repeat in repeats)


def _run_in_a_fresh_process(inquiry: Inquiry, case: Case) -> Outcome:
    inquiry.session.worker.restart()
    return inquiry.session.run(case)


def _what_else_it_needs(inquiry: Inquiry, earlier: Sequence[Case]) -> Instability | None:
    """Explain a failure whose case has just passed as the first call of a process."""
    inquiry.begin_phase(until=0.3, weight=0.3)
    failed = [False, *_repeat(inquiry, _REPEATS_AFTER_A_PASS)]
    if not _never_recovers(failed) and (intermittent := _intermittent(failed)):
        return intermittent
    if inquiry.case.scenario == ONCE and _adopt_a_short_history(inquiry):
        return None
    if any(failed):
        count = failed.index(True)
        message = f"after {count} correct {'call' if count == 1 else 'calls'}, every call is wrong"
        return Instability(Explanation(message), repeats=2 * count, is_deterministic=True)
    inquiry.begin_phase(until=1)
    # One failure after the earlier calls could be chance, so two are needed.
    if earlier and all(_fails_after(inquiry, earlier) for _ in range(2)):
        return _caused_by(inquiry, _narrowed(inquiry, earlier))
    note = "it is intermittent, or depends on calls that earlier tests made"
    return Instability(Explanation("it failed once, and not when repeated", notes=[note]))


def _never_recovers(failed: list[bool]) -> bool:
    """Return whether some passes were followed by many failures and nothing else."""
    failures = sum(failed)
    return failures >= _REPEATS_AFTER_A_FAILURE and all(failed[-failures:])


def _adopt_a_short_history(inquiry: Inquiry) -> bool:
    """Adopt a scenario of a few calls in which the case fails twice, if there is one."""
    for scenario in _SCENARIOS_WITH_A_SHORT_HISTORY:
        outcome = _run_in_a_fresh_process(inquiry, inquiry.case.but(scenario=scenario))
        # The call that failed may be one of the scenario's earlier calls, which has its own case.
        case = outcome.case.but(scenario=scenario)
        if outcome.failed and _run_in_a_fresh_process(inquiry, case).failed:
            inquiry.outcome = outcome._replace(case=case)
            return True
    return False


def _narrowed(inquiry: Inquiry, earlier: Sequence[Case]) -> Sequence[Case]:
    """Return the earlier calls that matter, by cutting ever smaller pieces from either end."""
    cut = len(earlier) - 1  # The first try keeps only the last call, or only the first.
    while cut and inquiry.may_try(inquiry.case):
        parts = (earlier[cut:], earlier[:-cut])
        if kept := next((part for part in parts if _fails_after(inquiry, part)), None):
            earlier, cut = kept, len(kept) // 2
        elif cut > len(earlier) // 2:
            cut = len(earlier) // 2
        else:
            cut //= 2
    return earlier


def _caused_by(inquiry: Inquiry, earlier: Sequence[Case]) -> Instability:
    first = describe_case(inquiry.plan, earlier[0])
    calls = f"one call: {first}" if len(earlier) == 1 else f"{len(earlier)} calls, from {first}"
    note = f"it passes alone in a fresh process, and fails again after {calls}"
    explanation = Explanation("the result depends on earlier calls", notes=[note])
    return Instability(explanation, earlier, is_deterministic=True)


def _fails_after(inquiry: Inquiry, earlier: Sequence[Case]) -> bool:
    """Return whether the case fails after these calls in a fresh process, if there is time."""
    inquiry.session.worker.restart()
    outcomes = inquiry.session.outcomes(earlier, inquiry.limit)
    if any(outcome.status is Status.LEFT_OUT for outcome in outcomes):
        return False
    return inquiry.session.run(inquiry.case).failed


def _repeat(inquiry: Inquiry, count: int) -> Iterator[bool]:
    """Run the case again and again while the limit allows, and yield whether each call fails."""
    for _ in range(count):
        if inquiry.may_try(inquiry.case):
            yield inquiry.session.run(inquiry.case).failed


def _intermittent(failed: list[bool]) -> Instability | None:
    """Return an instability if some of these identical calls failed and others passed."""
    failures, calls = sum(failed), len(failed)
    if failures in (0, calls):
        return None
    explanation = Explanation(f"it is intermittent: {failures} of {calls} identical calls fail")
    return Instability(explanation, repeats=_FAILURES_IN_A_SCRIPT * calls // failures)
