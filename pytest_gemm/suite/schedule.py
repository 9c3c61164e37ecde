"""Orders a test's cases, and shares the time between tests."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import zip_longest

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model import settings
from pytest_gemm.model.case import Case
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.session import Session
from pytest_gemm.suite.requirement import Requirement

_FINGERPRINT_CALLS = 600
_SMALLEST_SHARE = 0.03
_MOST_KEPT = 5000  # cases of one test that stay listed until it runs
_MOST_COUNTED = 12_000  # of the effort of one test, so that the dearest do not starve the rest
_SMALL_COST = 10  # of the one case that always runs in a test with no quick ones
_TURN = 8  # cases of one kind in a row
_KEPT_FOR_A_LATER_TEST = 0.005  # of the time limit
_MARGIN = 1.5  # on an estimate of the budget that would do


class Schedule:
    """Under a budget, each test gets its share of what is left, so savings go to the next test.

    With no budget, a test may use nearly all that is left of the time limit. A few seconds are
    kept for each later test, so that an incomplete run still looks for every kind of bug.
    """

    def __init__(self, plan: Plan, requirements: Iterable[Requirement]) -> None:
        self._plan, self._budget = plan, plan.settings.budget
        self._left = self._seconds = settings.TIME_LIMIT if self._budget is None else self._budget
        self._has_warned = False
        self._work: dict[Requirement, int] = {}  # multiply-adds
        self._wanted = self._effort_done = 0.0  # by the tests so far, had none been cut
        self._share = 1.0  # of the test that is running
        self._listed: dict[Requirement, list[Case]] = {}
        self._needs: dict[Requirement, tuple[float, float]] = {}  # calls, and their effort
        for requirement in requirements:
            cases = list(dict.fromkeys(requirement.cases_for(plan)))
            if len(cases) <= _MOST_KEPT:
                self._listed[requirement] = cases
            probes = _FINGERPRINT_CALLS if requirement.reading and not requirement.promise else 0
            self._work[requirement] = sum(
                plan.operation.counts.multiply_adds(case.shape) for case in cases
            )
            effort = sum(plan.operation.counts.cost(case.shape) for case in cases)
            self._needs[requirement] = len(cases) + probes, min(effort, _MOST_COUNTED) + probes

    def cases(self, requirement: Requirement, plan: Plan) -> tuple[list[Case], list[Case]]:
        """Those that are run whatever the time, and then the rest. The seed fixes the order."""
        cases = self._listed.pop(requirement, None)
        if cases is None or plan is not self._plan:
            cases = list(dict.fromkeys(requirement.cases_for(plan)))
        first = dict.fromkeys(_always(requirement, plan, cases))
        rest = _in_turns(plan, [case for case in cases if case not in first])
        return ([], [*first, *rest]) if self._budget is None else (list(first), rest)

    def allowance(self, requirement: Requirement) -> float:
        """By number of calls or by their size, whichever gives more: either may be what is slow.

        A test may also have what the later ones, at the pace so far, will clearly not need.
        """
        own = self._needs.pop(requirement, (1, 1))
        later = [sum(need[index] for need in self._needs.values()) for index in (0, 1)]
        shares = [need / (need + others) for need, others in zip(own, later, strict=True) if need]
        self._share, left = max([*shares, _SMALLEST_SHARE]), max(self._left, 0)
        spare = left - 2 * later[1] * self._wanted / self._effort_done if self._effort_done else 0
        self._effort_done += own[1]
        if self._budget is None:
            kept = _KEPT_FOR_A_LATER_TEST * self._seconds
            return max(left - kept * len(self._needs), min(left, kept))
        return max(left * self._share, min(spare, left / 2))

    def spend(self, seconds: float, limit: Limit) -> float:
        """Returns a budget under which this test would have had all the time that it wanted."""
        wanted = seconds + limit.lacked
        needed = self._wanted + (wanted + limit.longest_cut) / self._share
        self._left, self._wanted = self._left - seconds, self._wanted + wanted
        return _MARGIN * needed

    @property
    def seconds_left(self) -> float:
        return max(self._left, 0)

    def time_warning(self, session: Session) -> str:
        """Return a warning the first time that the measured speed puts the end past the limit."""
        if self._budget is not None or self._has_warned or not self._needs:
            return ""
        calls = sum(int(calls) for calls, _ in self._needs.values())
        to_come = session.forecast(calls, sum(self._work[test] for test in self._needs))
        if to_come <= self._left:
            return ""
        self._has_warned = True
        minutes = (self._seconds - self._left + to_come) / 60
        return (
            f"at the speed measured so far, these tests need about {minutes:,.0f} minutes. They"
            f" will stop after {self._seconds / 60:g} as incomplete. To accept a partial run, give"
            " --gemm-budget=SECONDS; --gemm-level=quick or a declared max_shape makes it shorter."
        )


def _always(requirement: Requirement, plan: Plan, cases: list[Case]) -> Iterable[Case]:
    if plan.shapes.listed is None:
        if quick := cases if plan.is_quick else list(requirement.cases_for(plan.quick)):
            return quick
        small = [case for case in cases if plan.operation.counts.cost(case.shape) <= _SMALL_COST]
        return sorted(small, key=lambda case: plan.operation.counts.multiply_adds(case.shape))[:1]
    # One large shape of the user's would make even the quick cases take hours.
    first_at_each = {case.shape: case for case in reversed(cases)}.values()
    cheapest_first = sorted(first_at_each, key=lambda case: plan.operation.counts.cost(case.shape))
    sweeps_shapes = len(cases) <= len(plan.shapes.listed) * len(plan.cases.outputs) + len(
        plan.cases.listed_transposes
    )
    return cheapest_first if sweeps_shapes else cheapest_first[:1]


def _in_turns(plan: Plan, cases: list[Case]) -> list[Case]:
    """Each kind of shape takes its turn, so that a run which is cut short has met them all.

    Cases at one shape stay together, since they share their data and often a compilation.
    """
    by_shape, length = defaultdict(list), _TURN * (8 if plan.dialect.specialises else 1)
    for case in cases:
        by_shape[_specialisation(plan, case) if plan.dialect.specialises else case.shape].append(
            case
        )
    turns = [
        one[start : start + length]
        for one in by_shape.values()
        for start in range(0, len(one), length)
    ]
    random.Random(plan.settings.seed).shuffle(turns)

    by_kind = defaultdict(list)
    for turn in turns:
        lengths = turn[0].shape.lengths.values()
        by_kind[tuple((size.bit_length() + 1) // 3 for size in lengths)].append(turn)
    kinds = sorted(by_kind.values(), key=lambda kind: plan.operation.counts.cost(kind[0][0].shape))
    return [case for each in zip_longest(*kinds, fillvalue=()) for turn in each for case in turn]


def _specialisation(plan: Plan, case: Case) -> Hashable:
    """Cases that Triton is likely to compile once for. It looks at sizes, strides and addresses."""
    sizes = case.shape.lengths.values()
    return tuple((size == 1, size % 16 == 0) for size in sizes), case.layouts, case.route
