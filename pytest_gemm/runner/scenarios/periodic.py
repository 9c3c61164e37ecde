"""The scenario for a call too large to hold twice: its operands repeat along one axis.

The result must then repeat too. Only one period is drawn and judged. The worker lays it out again
and again (`runner/periods.py`), and returns the first period and the one that differs most from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import ONCE, Case
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.data.source import ProblemSource
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.call import Answer, Call, call_for
from pytest_gemm.runner.outcome import Outcome, Status, judge
from pytest_gemm.runner.periods import FullSize
from pytest_gemm.runner.scenarios.scenario import Scenario

_PERIOD = 61  # a prime, so that an index which wraps around comes to other values


def periodic_axis(plan: Plan, shape: Shape) -> str | None:
    """Return the longest axis along which every operand can repeat, if there is one."""
    operands = plan.operation.operands
    axes = plan.operation.shapes.axes.independent if operands.required == operands.factors else ()
    return max(axes, key=shape.__getitem__, default=None)


def one_period(plan: Plan, case: Case) -> Case | None:
    """Return the ordinary case that one period of a periodic case is."""
    if (axis := periodic_axis(plan, case.shape)) is None:
        return None
    period = min(_PERIOD * plan.shapes.limits.multiple_of.get(axis, 1), case.shape[axis])
    return case.but(shape=case.shape.resized({axis: period}), scenario=ONCE)


@dataclass(frozen=True)
class Periodic(Scenario):
    def problems(self, plan: Plan, source: ProblemSource, case: Case) -> list[Problem]:
        period = one_period(plan, case)
        return super().problems(plan, source, period) if period else []

    def call(self, plan: Plan, problem: Problem, case: Case) -> Call:
        call, operation = call_for(plan, problem), plan.operation
        shapes = operation.counts.array_shapes(case.shape).items()
        full_sizes = {
            role: FullSize(sizes, case.layouts[role].strides(sizes)) for role, sizes in shapes
        }
        sizes = operation.interface.arguments(case.shape, plan.backend.takes_tuples, case.route)
        return call._replace(others=call.others | sizes, full_sizes=full_sizes)

    def judge(
        self, plan: Plan, case: Case, problems: Sequence[Problem], answers: Sequence[Answer]
    ) -> Outcome:
        (problem,), (answer,) = problems, answers
        if answer.symptom and answer.symptom.sign is Sign.OUT_OF_MEMORY:  # That is not a bug.
            return Outcome(case, Status.REFUSED, answer.symptom)
        periods = [None] if answer.result is None else answer.result
        outcomes = [judge(plan, problem, answer._replace(result=period)) for period in periods]
        worst = next((outcome for outcome in outcomes if not outcome.passed), outcomes[0])
        return worst._replace(case=case)
