"""Looks for calls that take each path through a Python kernel's own code.

A comparison that has gone only one way is a goal. The call that came nearest to the other way is
changed, by the numbers that were compared or at random, until one gets there.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from random import Random

from pytest_gemm.model.case import MODES, Case
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.trace import Branch, Miss, Place, Trace
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.moves import SHORT, Moves
from pytest_gemm.runner.plan import Plan
from pytest_gemm.runner.session import Session

# In tiny calls: for reaching all goals, and again for more shapes on the paths that were found.
EFFORTS = {Level.STANDARD: 12_000, Level.THOROUGH: 100_000}
_DEAREST = 1 / 5  # of that, for one call
_ELEMENTS = 50_000  # that take as long as a tiny call
_THIN = 3  # tiny calls that one axis with room is worth, at least
_CHEAP = 100
_TRIES = 300  # for one goal
_SHAPES_ON_A_PATH = 16
_MOST_LISTED = 12  # lines

Reform = Callable[[Case, Random], Case]


def effort_of(plan: Plan, case: Case) -> float:
    """In tiny calls. A shape that nobody chose may cost the kernel more than it costs to check."""
    operation, calls = plan.operation, 1 + MODES[case.mode].earlier_calls
    return calls * max(operation.cost(case.shape), operation.footprint(case.shape) / _ELEMENTS)


class _Ended(Exception):
    """The time is up, or the kernel has brought its process down."""


class Steering:
    def __init__(self, session: Session, limit: Limit, reform: Reform) -> None:
        """`reform` gives a case other data, layouts or scalars."""
        self._session, self._limit, self._reform = session, limit, reform
        self._plan, self._rng = session.plan, Random(session.plan.settings.seed)
        self._moves, self._effort = Moves(self._plan, self._rng), EFFORTS[self._plan.level]
        self._spent = 0.0
        self._traces: dict[Case, Trace] = {}
        self._taken: dict[Branch, Case] = {}
        self._nearest: dict[Branch, tuple[Miss, Case]] = {}
        self._troubled: list[Case] = []

    def paths(self, seeds: Sequence[Case]) -> list[list[Case]]:
        """The cases found on each path that the first seed does not take, the cheapest first."""
        try:
            for seed in seeds:
                self._watch(seed)
            self._pursue_goals()
            paths = self._paths()
            for index, (feature, _) in enumerate(paths):
                self._spread(feature, (2 * self._effort - self._spent) / (len(paths) - index))
        except _Ended:
            pass
        finally:
            self._session.worker.restart()
        return [*([one] for one in self._troubled[:3]), *(cases for _, cases in self._paths())]

    def unreached(self) -> str:
        """The lines that no watched call ran, in the functions that one did."""
        traces = [] if self._troubled else list(self._traces.values())  # or a call was cut short
        places = {x for one in traces for x in one.statements} - {
            x for one in traces for x in one.ran
        }
        listed = groupby(sorted(places)[:_MOST_LISTED], key=lambda place: place.file)
        words = [f"{Path(file).name}:{', '.join(str(x.line) for x in own)}" for file, own in listed]
        more = len(places) - _MOST_LISTED
        return "; ".join(words) + f" and {more} more" * (more > 0)

    def _cost(self, case: Case) -> float:
        return effort_of(self._plan, case)

    def _rank(self, case: Case) -> float:
        """Cheap cases come first, unless they are so thin that little could show."""
        lengths = self._plan.operation.lengths(case.shape).values()
        return (self._cost(case) + _THIN) * 2.0 ** sum(size < SHORT for size in lengths)

    def _watch(self, case: Case) -> None:
        is_affordable = self._cost(case) <= _DEAREST * self._effort
        if case in self._traces or not (is_affordable and self._plan.admits(case)):
            return
        if not self._limit.allows(case.shape):
            if self._limit.seconds_left <= 0:
                raise _Ended
            return
        answer = self._session.watch(case)
        self._spent += self._cost(case)
        if answer.symptom and (answer.symptom.sign.is_fatal or not self._plan.may_refuse(case)):
            self._troubled.append(case)
            if answer.symptom.sign.is_fatal:
                raise _Ended
        self._traces[case] = trace = answer.trace or Trace()
        for branch in trace.taken:
            self._taken.setdefault(branch, case)
        for goal, miss in trace.missed.items():
            best, known = self._nearest.setdefault(goal, (miss, case))
            if (miss.gap, self._rank(case)) < (best.gap, self._rank(known)):
                self._nearest[goal] = miss, case

    def _pursue_goals(self) -> None:
        tries, spent = Counter[Branch](), defaultdict[Branch, float](float)
        levers: dict[Branch, list[str]] = {}
        while self._spent < self._effort:
            goals = [one for one in self._nearest if one not in self._taken and tries[one] < _TRIES]
            if not goals:
                return
            goal, before = min(goals, key=lambda one: (spent[one], one)), self._spent
            miss, case = self._nearest[goal]
            if goal not in levers:
                levers[goal] = self._levers(goal)
            elif nearer := self._changed(case, miss, levers[goal]):
                self._watch(nearer)
            tries[goal] += 1
            spent[goal] += self._spent - before

    def _levers(self, goal: Branch) -> list[str]:
        """The axes that change what is compared. Growing any other would only cost time."""
        miss, case = self._nearest[goal]
        found = []
        for axis in self._plan.operation.lengths(case.shape) if self._cost(case) < _CHEAP else ():
            if shape := self._moves.doubled(case.shape, axis):
                self._watch(other := case.but(shape=shape))
                seen = self._traces.get(other, Trace()).missed.get(goal, miss)
                found += [axis] * (seen.compared != miss.compared)
        return found

    def _changed(self, case: Case, miss: Miss, levers: list[str]) -> Case | None:
        rng, moves = self._rng, self._moves
        are_sizes = all(x.is_integer() for pair in miss.compared for x in pair)
        are_sizes &= max(map(max, miss.compared)) > 1
        (move,) = rng.choices(
            ("towards", "near", "crossed", "form"), (7, 1, 1, 1) if are_sizes else (1, 3, 2, 4)
        )
        if move == "form":
            return self._reform(case, rng)
        if move == "towards":
            shape = moves.towards(case.shape, miss.compared, levers)
        elif move == "near":
            shape = moves.near(case.shape)
        else:
            shape = moves.crossed(case.shape, self._another_shape(case.shape))
        return shape and case.but(shape=shape)

    def _another_shape(self, like: Shape) -> Shape:
        if self._rng.random() < 0.5:
            return self._plan.operation.shape_anywhere(self._rng, like)
        return self._taken[self._rng.choice(sorted(self._taken))].shape

    def _paths(self) -> list[tuple[Place | Branch, list[Case]]]:
        """Lines and choices that the same calls reach are one path, and the first stands for it."""
        reaching = defaultdict[Place | Branch, list[Case]](list)
        for case in sorted(self._traces, key=self._rank):
            for feature in _features(self._traces[case]):
                reaching[feature].append(case)
        usual = set(_features(next(iter(self._traces.values()), Trace())))
        paths = {tuple(cases): one for one, cases in reaching.items() if one not in usual}
        return [(feature, self._varied(cases)) for cases, feature in paths.items()]

    def _varied(self, cases: Sequence[Case]) -> list[Case]:
        """One for each set of comparisons that leads there, and then other shapes."""
        by_way = {frozenset(self._traces[one].taken): one for one in reversed(cases)}
        by_shape = {one.shape: one for one in reversed(cases)}
        ways = sorted(by_way.values(), key=self._rank)[: _SHAPES_ON_A_PATH // 2]
        shapes = sorted(by_shape.values(), key=self._rank)
        step = -(-len(shapes) // _SHAPES_ON_A_PATH)
        return sorted(dict.fromkeys([*ways, *shapes[::step]]), key=self._rank)

    def _spread(self, feature: Place | Branch, effort: float) -> None:
        """Find more shapes that have it: cheaper, larger, ragged and round."""
        end, rng, moves = self._spent + effort, self._rng, self._moves
        cases = [one for one, trace in self._traces.items() if feature in _features(trace)]
        for _ in range(_TRIES):
            if self._spent >= end or len({one.shape for one in cases}) >= 2 * _SHAPES_ON_A_PATH:
                return
            case = min(rng.choices(cases, k=2), key=self._rank)
            move = rng.choice((moves.near, moves.near, moves.filled_out))
            other = case.but(shape=move(case.shape) or case.shape)
            if other.shape != case.shape and rng.random() < 0.2:
                other = self._reform(other, rng)
            if other not in self._traces:
                self._watch(other)
                cases += [other] * (feature in _features(self._traces.get(other, Trace())))


def _features(trace: Trace) -> Iterator[Place | Branch]:
    yield from sorted(trace.ran)
    yield from sorted(one for one in trace.taken if one.chooses)
