"""Runs cases on one kernel in one dtype."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.data.source import ProblemSource
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.call import Answer, Call, call_for
from pytest_gemm.runner.caller import Batch
from pytest_gemm.runner.clock import Clock, Limit, SafetyLimit
from pytest_gemm.runner.outcome import Outcome, Status
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.runner.worker import Worker

_LARGEST_BATCH = 32  # cases
_BATCH_EFFORT = 64  # cost units
_START_EFFORT, _HANG_EFFORT = 150, 700  # the cost units of a new worker process, and of a hang
_LARGEST_AHEAD = 2**23  # elements of a case whose data is generated before its turn
_ROOM = 2  # A case starts only if it would fit this many times, so that none takes all the time.

# `Session.approach` divides a shape's lengths by each of these in turn.
_DIVISORS = (4096, 1024, 256, 64, 16, 8, 4, 2)
_SHORTEST_APPROACH = 16  # for each axis
_LARGEST_APPROACH = 2**27  # elements

# After a block this large is freed, glibc reuses smaller blocks instead of mapping new pages.
np.empty(31 * 2**20, np.uint8)


class _PreparedCase(NamedTuple):
    """The problems of one case, and the call for each."""

    problems: list[Problem]
    calls: list[Call]


class Session:
    """Generates the data of cases, sends their calls to the worker, and judges the answers.

    Cases go to the worker in batches. While the worker runs one batch, this process computes the
    reference results and generates the data of the next batch.
    """

    def __init__(self, worker: Worker, plan: Plan, clock: Clock | None = None) -> None:
        self.worker, self.plan = worker, plan
        self.problems = ProblemSource(plan.operation, plan.arithmetic, plan.settings.seed)
        self._ready: dict[Case, _PreparedCase] = {}  # the batch that is likely to be next
        self._clock = clock or Clock(plan.operation, plan.settings.timeout)

    def under(self, plan: Plan) -> "Session":
        """Return a session for another plan, with the same worker."""
        has_same_speed = plan.operation.name == self.plan.operation.name
        return Session(self.worker, plan, self._clock if has_same_speed else None)

    def declaring(self, **keys: Any) -> "Session":
        """Return a session that judges the same kernel as if it had declared these keys."""
        if all(getattr(self.plan.declaration, key) == value for key, value in keys.items()):
            return self  # It keeps the data that it has generated.
        return self.under(self.plan.declaring(**keys))

    def limit(self, seconds: float, effort: float = math.inf) -> Limit:
        return Limit(self._clock, seconds, effort)

    def limit_for_a_test(self, seconds: float) -> Limit:
        is_budgeted = self.plan.settings.budget is not None
        return self.limit(seconds) if is_budgeted else SafetyLimit(self._clock, seconds)

    def forecast(self, calls: int, work: int) -> float:
        return self._clock.forecast(calls, work)

    def outcomes(self, cases: Iterable[Case], limit: Limit | None = None) -> Iterator[Outcome]:
        """Yield the outcome of each case in order, after any failure of `approach` on the way.

        The batches start small, so that few calls are made after one that fails.
        """
        waiting, size = deque(cases), 1
        while waiting:
            if limit and not limit.has_room(waiting[0].shape, _ROOM):
                yield from self.approach(waiting[0].shape, limit, _ROOM)
                if not limit.allows(waiting[0].shape, _ROOM):
                    yield Outcome(waiting.popleft(), Status.LEFT_OUT)
                    continue
            batch = list(self._batch(islice(waiting, size), limit))
            seconds = limit.seconds_left if limit else math.inf
            size = min(2 * size, _LARGEST_BATCH)
            following = list(self._batch(islice(waiting, len(batch), len(batch) + size)))
            for outcome in self._run_together(batch, seconds, following):
                waiting.popleft()
                yield outcome

    def run(self, case: Case) -> Outcome:
        return self._run_together([case])[0]

    def passes(self, case: Case) -> bool:
        return self.plan.cases.admits(case) and self.run(case).passed

    def call(self, problem: Problem, strides: Mapping[str, tuple[int, ...]] = {}) -> Answer:
        """Call the kernel once, and return its answer without judging it."""
        self.worker.send(Batch([call_for(self.plan, problem, strides)]))
        return self._answers([problem])[0]

    def result(self, problem: Problem) -> Array | None:
        return self.call(problem).result

    def problem_near(self, shape: Shape, data: str) -> Problem | None:
        """Return the plainest problem near a shape, inside the kernel's limits."""
        cases = [self.plan.cases.at(near, data=data) for near in self.plan.shapes.fitted([shape])]
        return self.problems.of(cases[0]) if cases else None

    def approach(self, shape: Shape, limit: Limit, calls: int) -> list[Outcome]:
        """Time ever larger fractions of a shape, until the shape is known to fit in the limit.

        The clock's bound is loose for a shape far larger than any that it has timed. If one of the
        smaller calls fails, its outcome is returned, unless the user has listed other shapes.
        """
        plan = self.plan.with_any_shape
        if limit.seconds_left <= 0:
            return []
        for divisor in _DIVISORS:
            sizes = {
                axis: min(size, max(size // divisor, _SHORTEST_APPROACH))
                for axis, size in shape.lengths.items()
            }
            fitted = plan.shapes.fitted([shape.resized(sizes)])
            if not fitted:
                continue
            smaller = fitted[0]
            if plan.operation.counts.elements(smaller) > _LARGEST_APPROACH:
                break
            if limit.has_room(shape, calls) or not limit.can_call(smaller, 4 * calls):
                break
            if self._clock.knows(smaller):
                continue
            outcome = self.run(plan.cases.at(smaller))
            if outcome.failed:
                if self.plan.shapes.is_listed(smaller):
                    return [outcome]
                self.worker.restart()
        return []

    def _batch(self, cases: Iterable[Case], limit: Limit | None = None) -> Iterator[Case]:
        """Yield the first case, and then more for as long as they are cheap and fit the limit."""
        effort = 0.0
        for index, case in enumerate(cases):
            effort += self.plan.operation.counts.cost(case.shape)
            is_first = index == 0
            if not is_first and effort > _BATCH_EFFORT:
                return
            if not is_first and limit and not limit.has_room(case.shape, _ROOM):
                return
            yield case

    def _run_together(
        self, cases: Sequence[Case], seconds: float = math.inf, following: Iterable[Case] = ()
    ) -> list[Outcome]:
        """Run one batch. Cases after the first get no outcome once time or the process ends."""
        plan = self.plan
        batch = [self._ready.get(case) or self._prepare(case) for case in cases]
        if calls := [call for prepared in batch for call in prepared.calls]:
            self.worker.send(Batch(calls, seconds, min_calls=len(batch[0].calls)))

        # While the worker is busy, compute the reference results and prepare the next batch.
        for prepared in batch:
            if prepared.problems:
                prepared.problems[-1].expect(plan.dtypes.c)
        self._ready = {
            case: self._prepare(case)
            for case in following
            if plan.operation.counts.elements(case.shape) <= _LARGEST_AHEAD
        }

        outcomes = []
        for case, (problems, _) in zip(cases, batch, strict=True):
            if not problems:
                outcomes.append(Outcome(case, Status.UNCHECKED))
                continue
            answers = self._answers(problems)
            if len(answers) == len(problems) or any(answer.symptom for answer in answers):
                outcomes.append(SCENARIOS[case.scenario].judge(plan, case, problems, answers))
            if len(answers) < len(problems) or self.worker.is_fresh:
                break
        return outcomes

    def _prepare(self, case: Case) -> _PreparedCase:
        scenario = SCENARIOS[case.scenario]
        problems = scenario.problems(self.plan, self.problems, case)
        return _PreparedCase(
            problems, [scenario.call(self.plan, problem, case) for problem in problems]
        )

    def _answers(self, problems: Sequence[Problem]) -> list[Answer]:
        """Receive an answer for each problem, or fewer if time runs out or the process dies."""
        answers, clock = [], self._clock
        for problem in problems:
            shape = problem.case.shape
            clock.effort += self.plan.operation.counts.cost(shape)
            if self.worker.is_fresh:
                clock.effort += _START_EFFORT
            if (answer := self.worker.receive(clock.timeout_for(shape))) is None:
                break
            answers.append(answer)
            if answer.result is not None and answer.seconds is not None:
                clock.record(shape, answer.seconds)
            if answer.symptom and self.worker.is_fresh:
                if answer.symptom.sign is Sign.HUNG:
                    clock.effort += _HANG_EFFORT
                break
        return answers
