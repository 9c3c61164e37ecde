"""The scenarios in which later calls must give the same bits as the first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.layouts import corner
from pytest_gemm.model.symptom import Sign, Symptom
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.data.source import ProblemSource
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.call import Answer
from pytest_gemm.runner.outcome import Outcome, Status, judge
from pytest_gemm.runner.scenarios.scenario import Scenario

_REPEATS = 3
_SMALLER_BATCHES = (1, 2, 5, 16, 64)


@dataclass(frozen=True)
class Repeated(Scenario):
    """The same call is made several times."""

    def problems(self, plan: Plan, source: ProblemSource, case: Case) -> list[Problem]:
        return super().problems(plan, source, case) * _REPEATS

    def judge(
        self, plan: Plan, case: Case, problems: Sequence[Problem], answers: Sequence[Answer]
    ) -> Outcome:
        first = judge(plan, problems[0], answers[0])
        if not first.passed or first.result is None:
            return first
        for problem, answer in zip(problems[1:], answers[1:], strict=False):
            sizes = plan.operation.counts.array_shapes(problem.case.shape)[OUTPUT]
            if answer.symptom or not _are_equal(corner(first.result, sizes), answer.result):
                again = judge(plan, problem, answer)._replace(case=case)
                if again.symptom:
                    return again
                differs = Symptom(Sign.BITS_DIFFER, self._difference(plan, problem))
                return again._replace(status=Status.FAILED, symptom=differs)
        if len(problems) == 1:
            return first._replace(status=Status.UNCHECKED)
        return first._replace(calls=len(problems))

    def _difference(self, plan: Plan, later: Problem) -> str:
        return "two calls with the same data give different bits"


@dataclass(frozen=True)
class SmallerBatches(Repeated):
    """The call is followed by calls on its first rows alone."""

    def problems(self, plan: Plan, source: ProblemSource, case: Case) -> list[Problem]:
        axis = plan.operation.shapes.axes.batch_invariant
        if axis is None or (whole := source.of(case)) is None:
            return []
        problems = [whole]
        for rows in _SMALLER_BATCHES:
            shape = case.shape.resized({axis: rows})
            if rows < case.shape[axis] and plan.shapes.accepts(shape):
                sizes = plan.operation.counts.array_shapes(shape)
                cut = {role: corner(values, sizes[role]) for role, values in whole.operands.items()}
                problems.append(replace(whole, case=case.but(shape=shape), operands=cut))
        return problems

    def _difference(self, plan: Plan, later: Problem) -> str:
        rows = later.case.shape[str(plan.operation.shapes.axes.batch_invariant)]
        return f"a batch of {rows} gives other bits than it does inside the whole"


def _are_equal(first: Array, second: Array | None) -> bool:
    return second is not None and np.array_equal(widened(first), widened(second), equal_nan=True)
