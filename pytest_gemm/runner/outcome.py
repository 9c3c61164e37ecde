"""What came back for a case, judged."""

from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.formats import Array, format_of
from pytest_gemm.model.symptom import Blame, Sign, Symptom
from pytest_gemm.model.variant import Varies
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.call import Answer


class Status(Enum):
    PASSED = auto()
    FAILED = auto()
    REFUSED = auto()
    UNCHECKED = auto()  # the data cannot be built, or its rule could not have failed
    LEFT_OUT = auto()  # for lack of time
    CANNOT_RUN = auto()  # the machine lacks the memory, a device or a library


class Outcome(NamedTuple):
    case: Case
    status: Status
    symptom: Symptom | None = None
    problem: Problem | None = None
    result: Array | None = None
    expectation: Expectation | None = None
    wrong: Array | None = None
    calls: int = 1
    result_library: str | None = None
    came_before: Case | None = None  # the case that was asked for, if it did not get that far

    @property
    def passed(self) -> bool:
        return self.status is Status.PASSED

    @property
    def failed(self) -> bool:
        return self.status is Status.FAILED

    @property
    def sign(self) -> Sign | None:
        return self.symptom.sign if self.symptom else None


def judge(plan: Plan, problem: Problem, answer: Answer) -> Outcome:
    case, symptom, result = problem.case, answer.symptom, answer.result
    seen = partial(
        Outcome, case, problem=problem, result=result, result_library=answer.result_library
    )
    if symptom and (symptom.sign is Sign.OUT_OF_MEMORY or symptom.absent):
        return seen(Status.CANNOT_RUN, symptom)
    if symptom:
        return seen(Status.REFUSED if _refuses(plan, case, symptom) else Status.FAILED, symptom)
    assert result is not None

    output, wanted = format_of(result.dtype), plan.formats.c
    assert output
    if not output.holds(wanted):
        summary = f"it answers in {output.name}, where {wanted.name} is required"
        return seen(Status.FAILED, Symptom(Sign.BAD_RESULT, summary))

    expectation = problem.expect(output)
    wrong = expectation.wrong(result)
    status = Status.PASSED if expectation.could_fail else Status.UNCHECKED
    if wrong.any():
        summary = expectation.describe_first(result, wrong)
        status, symptom = Status.FAILED, Symptom(Sign.WRONG_VALUE, summary)
    return seen(status, symptom, expectation=expectation, wrong=wrong)


def _refuses(plan: Plan, case: Case, symptom: Symptom) -> bool:
    if symptom.sign is Sign.INEXPRESSIBLE:
        is_tuned = any(one.is_a_configuration for one in plan.dialect.routes) and case.route
        is_undeclared = plan.variant or (plan.suffix and not plan.declaration.gradients)
        is_unusual = plan.layouts.unusual_roles(case) or plan.operation.counts.is_empty(case.shape)
        return bool(is_tuned or is_undeclared or is_unusual)
    if plan.variant and plan.variant.is_a_guess:
        # Code for matrices may work on a small batch by chance, and claims no more than that.
        is_misshapen = symptom.sign is Sign.BAD_RESULT and Varies.BATCH in plan.variant.varies
        is_unbound = symptom.ended_by == UnboundLocalError.__name__  # as after `if a.ndim == 2`
        is_excused = symptom.blame is not Blame.BUG or is_unbound
        return is_misshapen or (symptom.sign is Sign.RAISED and is_excused)
    if plan.variant and plan.variant.dtype:
        return symptom.may_refuse_the_dtype
    return symptom.is_a_refusal and plan.cases.may_refuse(case)
