"""Runs cases on one kernel in one format."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.formats import Array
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
_BATCH_EFFORT = 64
_LARGEST_AHEAD = 2**23  # elements of a case that is drawn before its turn
_LARGEST_APPROACH = 2**27  # elements
_ROOM = 2  # a case starts only if it would fit this many times, so that none takes all the time
_FRACTIONS = (4096, 1024, 256, 64, 16, 8, 4, 2)
_START_EFFORT, _HANG_EFFORT = 150, 700


# Once a block this large is freed, glibc keeps smaller ones, and does not map each afresh.
np.empty(31 * 2**20, np.uint8)


class _Question(NamedTuple):
    problems: list[Problem]
    calls: list[Call]


class Session:
    def __init__(self, worker: Worker, plan: Plan, clock: Clock | None = None) -> None:
        self.worker, self.plan = worker, plan
        self.problems = ProblemSource(plan.operation, plan.arithmetic, plan.settings.seed)
        self._ready: dict[Case, _Question] = {}  # the batch that is likely to be next
        self._clock = clock or Clock(plan.operation, plan.settings.timeout)

    def under(self, plan: Plan) -> "Session":
        is_alike = plan.operation.name == self.plan.operation.name
        return Session(self.worker, plan, self._clock if is_alike else None)

    def declaring(self, **keys: Any) -> "Session":
        """The same kernel, judged as if it had declared these keys."""
        if all(getattr(self.plan.declaration, key) == value for key, value in keys.items()):
            return self  # with the problems that it has drawn
        return self.under(self.plan.declaring(**keys))

    def limit(self, seconds: float, effort: float = math.inf) -> Limit:
        return Limit(self._clock, seconds, effort)

    def limit_for_a_test(self, seconds: float) -> Limit:
        is_budgeted = self.plan.settings.budget is not None
        return self.limit(seconds) if is_budgeted else SafetyLimit(self._clock, seconds)

    def forecast(self, calls: int, work: int) -> float:
        return self._clock.forecast(calls, work)

    def outcomes(self, cases: Iterable[Case], limit: Limit | None = None) -> Iterator[Outcome]:
        """One for each case, in order; and before it, any failure that was met on the way to it.

        Batches start small, so that few calls are made after one that fails.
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
        """Call the kernel, and judge nothing."""
        self.worker.send(Batch([call_for(self.plan, problem, strides)]))
        return self._answers([problem])[0]

    def result(self, problem: Problem) -> Array | None:
        return self.call(problem).result

    def problem_near(self, shape: Shape, data: str) -> Problem | None:
        """Return the plainest problem near a shape, inside the kernel's limits."""
        cases = [self.plan.cases.at(near, data=data) for near in self.plan.shapes.fitted([shape])]
        return self.problems.of(cases[0]) if cases else None

    def approach(self, shape: Shape, limit: Limit, calls: int) -> list[Outcome]:
        """Call at growing fractions of a shape, until it is known to fit. Returns any failure.

        A failure counts only if the user has not limited the run to shapes of their own.
        """
        plan = self.plan.with_any_shape
        if limit.seconds_left <= 0:
            return []
        lengths = shape.lengths.items()
        for divisor in _FRACTIONS:
            part = {axis: min(size, max(size // divisor, 16)) for axis, size in lengths}
            for smaller in plan.shapes.fitted([shape.resized(part)]):
                if plan.operation.counts.elements(smaller) > _LARGEST_APPROACH:
                    return []
                if limit.has_room(shape, calls) or not limit.can_call(smaller, 4 * calls):
                    return []
                if (
                    not self._clock.knows(smaller)
                    and (seen := self.run(plan.cases.at(smaller))).failed
                ):
                    if self.plan.shapes.is_listed(smaller):
                        return [seen]
                    self.worker.restart()
        return []

    def _batch(self, cases: Iterable[Case], limit: Limit | None = None) -> Iterator[Case]:
        effort = 0.0
        for index, case in enumerate(cases):
            effort += self.plan.operation.counts.cost(case.shape)
            if index and (
                effort > _BATCH_EFFORT or (limit and not limit.has_room(case.shape, _ROOM))
            ):
                return
            yield case

    def _run_together(
        self, cases: Sequence[Case], seconds: float = math.inf, following: Iterable[Case] = ()
    ) -> list[Outcome]:
        """The outcome of the first case, and of the others until time or the process ends."""
        plan, outcomes = self.plan, list[Outcome]()
        questions = [self._ready.get(case) or self._question(case) for case in cases]
        if calls := [call for question in questions for call in question.calls]:
            self.worker.send(Batch(calls, seconds, fewest=len(questions[0].calls)))

        # While the worker is busy:
        for question in questions:
            for problem in question.problems[-1:]:
                problem.expect(plan.formats.c)
        affordable = (
            one for one in following if plan.operation.counts.elements(one.shape) <= _LARGEST_AHEAD
        )
        self._ready = {case: self._question(case) for case in affordable}

        for case, (problems, _) in zip(cases, questions, strict=True):
            if not problems:
                outcomes.append(Outcome(case, Status.UNCHECKED))
                continue
            answers = self._answers(problems)
            if len(answers) == len(problems) or any(one.symptom for one in answers):
                outcomes.append(SCENARIOS[case.scenario].judge(plan, case, problems, answers))
            if len(answers) < len(problems) or self.worker.is_fresh:
                break
        return outcomes

    def _question(self, case: Case) -> _Question:
        scenario = SCENARIOS[case.scenario]
        problems = scenario.problems(self.plan, self.problems, case)
        return _Question(
            problems, [scenario.call(self.plan, problem, case) for problem in problems]
        )

    def _answers(self, problems: Sequence[Problem]) -> list[Answer]:
        """There are fewer if time runs out, or the process dies."""
        answers, clock = [], self._clock
        for problem in problems:
            shape = problem.case.shape
            clock.effort += (
                self.plan.operation.counts.cost(shape) + _START_EFFORT * self.worker.is_fresh
            )
            if (answer := self.worker.receive(clock.timeout_for(shape))) is None:
                break
            answers.append(answer)
            if answer.result is not None and answer.seconds is not None:
                clock.record(shape, answer.seconds)
            if answer.symptom and self.worker.is_fresh:
                clock.effort += _HANG_EFFORT * (answer.symptom.sign is Sign.HUNG)
                break
        return answers
