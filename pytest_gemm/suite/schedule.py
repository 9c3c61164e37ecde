"""Orders each test's cases, and shares the time between the tests."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import zip_longest
from typing import NamedTuple

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model import settings
from pytest_gemm.model.case import Case
from pytest_gemm.model.shapes import Shape
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.session import Session
from pytest_gemm.suite.requirement import Requirement

_FINGERPRINT_CALLS = 600  # about how many calls it takes to measure the fingerprint
_SMALLEST_SHARE = 0.03  # of the remaining budget, for one test
_MAX_CACHED_CASES = 5000  # A longer list of one test's cases is built again when the test runs.
_MAX_COUNTED_EFFORT = 12_000  # cost units, so that an expensive test does not starve the others
_SMALL_COST = 10  # cost units of the one case that always runs in a test with no quick cases
_TURN = 8  # cases at one shape that run in a row
_SPECIALISED_TURN = 64  # the same, for cases that share a compilation
_TRITON_ALIGNMENT = 16  # Triton compiles separately for sizes that are multiples of it.
_KEPT_FOR_A_LATER_TEST = 0.005  # of the time limit
_SAFETY_FACTOR = 2  # on the time that the later tests are predicted to need
_BUDGET_MARGIN = 1.5  # on the budget that the report suggests


class _Demand(NamedTuple):
    """How much work a test has."""

    calls: int
    effort: float  # cost units
    multiply_adds: int


class Schedule:
    """Gives each test of a suite its time, and its cases in order.

    Under a budget, each test gets a share of the time that is left, so time that one test saves
    goes to the next. With no budget, a test may use nearly all that is left of the time limit. A
    few seconds are kept for each later test, so that an incomplete run still looks for every kind
    of bug.
    """

    def __init__(self, plan: Plan, requirements: Iterable[Requirement]) -> None:
        self._plan, self._budget = plan, plan.settings.budget
        self._total = settings.TIME_LIMIT if self._budget is None else self._budget  # seconds
        self._left = self._total
        self._has_warned = False
        self._share = 1.0  # of the remaining time, for the test that is running
        # What the tests so far would have taken, if none of their cases had been left out.
        self._seconds_wanted = self._effort_wanted = 0.0
        self._cached: dict[Requirement, list[Case]] = {}
        self._waiting: dict[Requirement, _Demand] = {}  # the tests that have not started
        for requirement in requirements:
            cases = list(dict.fromkeys(requirement.cases_for(plan)))
            if len(cases) <= _MAX_CACHED_CASES:
                self._cached[requirement] = cases
            self._waiting[requirement] = _demand_of(requirement, plan, cases)

    def cases(self, requirement: Requirement, plan: Plan) -> tuple[list[Case], list[Case]]:
        """Return the cases that run even if the budget is spent, and then the others.

        With no budget, the time limit applies to every case. The seed fixes their order.
        """
        cases = self._cached.pop(requirement, None)
        if cases is None or plan is not self._plan:
            cases = list(dict.fromkeys(requirement.cases_for(plan)))
        essential = dict.fromkeys(_essential_cases(requirement, plan, cases))
        rest = _interleaved(plan, [case for case in cases if case not in essential])
        return ([], [*essential, *rest]) if self._budget is None else (list(essential), rest)

    def seconds_for(self, requirement: Requirement) -> float:
        """Return the seconds that a test may take, and count it as started.

        Its share is by number of calls or by effort, whichever is larger, since either can make a
        kernel slow. It may also use time that the later tests will clearly not need.
        """
        demand = self._waiting.pop(requirement, _Demand(calls=1, effort=1, multiply_adds=0))
        later_calls = sum(later.calls for later in self._waiting.values())
        later_effort = sum(later.effort for later in self._waiting.values())
        self._share = max(
            _share_of(demand.calls, later_calls),
            _share_of(demand.effort, later_effort),
            _SMALLEST_SHARE,
        )
        left, spare = self.seconds_left, 0.0
        if self._effort_wanted:
            later_seconds = later_effort * self._seconds_wanted / self._effort_wanted
            spare = left - _SAFETY_FACTOR * later_seconds
        self._effort_wanted += demand.effort
        if self._budget is None:
            kept = _KEPT_FOR_A_LATER_TEST * self._total
            return max(left - kept * len(self._waiting), min(left, kept))
        return max(left * self._share, min(spare, left / 2))

    def spend(self, seconds: float, limit: Limit) -> float:
        """Record a test's time. Return a budget under which none of its cases would be left out."""
        wanted = seconds + limit.lacked
        needed = self._seconds_wanted + (wanted + limit.longest_cut) / self._share
        self._left -= seconds
        self._seconds_wanted += wanted
        return _BUDGET_MARGIN * needed

    @property
    def seconds_left(self) -> float:
        return max(self._left, 0)

    def time_warning(self, session: Session) -> str:
        """Return a warning the first time that the measured speed puts the end past the limit."""
        if self._budget is not None or self._has_warned or not self._waiting:
            return ""
        calls = sum(demand.calls for demand in self._waiting.values())
        multiply_adds = sum(demand.multiply_adds for demand in self._waiting.values())
        to_come = session.forecast(calls, multiply_adds)
        if to_come <= self._left:
            return ""
        self._has_warned = True
        minutes = (self._total - self._left + to_come) / 60
        return (
            f"at the speed measured so far, these tests need about {minutes:,.0f} minutes. They"
            f" will stop after {self._total / 60:g} as incomplete. To accept a partial run, give"
            " --gemm-budget=SECONDS; --gemm-level=quick or a declared max_shape makes it shorter."
        )


def _demand_of(requirement: Requirement, plan: Plan, cases: list[Case]) -> _Demand:
    counts = plan.operation.counts
    probes = _FINGERPRINT_CALLS if requirement.reading and not requirement.promise else 0
    effort = sum(counts.cost(case.shape) for case in cases)
    return _Demand(
        calls=len(cases) + probes,
        effort=min(effort, _MAX_COUNTED_EFFORT) + probes,
        multiply_adds=sum(counts.multiply_adds(case.shape) for case in cases),
    )


def _share_of(amount: float, rest: float) -> float:
    return amount / (amount + rest) if amount else 0


def _essential_cases(requirement: Requirement, plan: Plan, cases: list[Case]) -> list[Case]:
    """Return the cases that run under any budget. Usually they are those of the quick level."""
    counts = plan.operation.counts
    if plan.shapes.listed is None:
        quick = cases if plan.is_quick else list(requirement.cases_for(plan.quick))
        if quick:
            return quick
        small = [case for case in cases if counts.cost(case.shape) <= _SMALL_COST]
        return sorted(small, key=lambda case: counts.multiply_adds(case.shape))[:1]
    # One large shape of the user's could make even the quick cases take hours. So a test that
    # makes only plain calls runs one at each shape, and any other test runs just one case.
    first_at_each_shape = {case.shape: case for case in reversed(cases)}.values()
    cheapest_first = sorted(first_at_each_shape, key=lambda case: counts.cost(case.shape))
    plain_calls = len(plan.shapes.listed) * len(plan.cases.outputs)
    has_only_plain_calls = len(cases) <= plain_calls + len(plan.cases.listed_transposes)
    return cheapest_first if has_only_plain_calls else cheapest_first[:1]


def _interleaved(plan: Plan, cases: list[Case]) -> list[Case]:
    """Order cases so that a run which is cut short has still met every class of size.

    The classes take turns, the cheapest first. One turn is a few cases at the same shape, since
    those share their data and often a compilation.
    """
    turns = _split_into_turns(plan, cases)
    random.Random(plan.settings.seed).shuffle(turns)
    by_class = defaultdict(list)
    for turn in turns:
        by_class[_size_class(turn[0].shape)].append(turn)
    cost = plan.operation.counts.cost
    classes = sorted(by_class.values(), key=lambda class_turns: cost(class_turns[0][0].shape))
    rounds = zip_longest(*classes, fillvalue=())
    return [case for round_of_turns in rounds for turn in round_of_turns for case in turn]


def _split_into_turns(plan: Plan, cases: list[Case]) -> list[list[Case]]:
    """Split cases into short lists that share a shape, or for Triton a compilation."""
    specialises = plan.backend.specialises
    groups = defaultdict(list)
    for case in cases:
        groups[_specialisation(case) if specialises else case.shape].append(case)
    length = _SPECIALISED_TURN if specialises else _TURN
    return [
        group[start : start + length]
        for group in groups.values()
        for start in range(0, len(group), length)
    ]


def _size_class(shape: Shape) -> tuple[int, ...]:
    """Return the order of magnitude of each length, in steps of a factor of 8."""
    return tuple((size.bit_length() + 1) // 3 for size in shape.lengths.values())


def _specialisation(case: Case) -> Hashable:
    """Return a key that is equal for cases which Triton is likely to compile just once.

    Triton specialises a kernel on its sizes, its strides and the alignment of its addresses.
    """
    sizes = case.shape.lengths.values()
    size_traits = tuple((size == 1, size % _TRITON_ALIGNMENT == 0) for size in sizes)
    return size_traits, case.layouts, case.route
