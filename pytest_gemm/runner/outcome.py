"""Judges the worker's answer for one call."""

from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.dtypes import Array, dtype_of
from pytest_gemm.model.symptom import Blame, Sign, Symptom
from pytest_gemm.model.variant import Varies
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.call import Answer


class Status(Enum):
    """What became of one case."""

    PASSED = auto()
    FAILED = auto()
    REFUSED = auto()  # The kernel rejected an input that it is allowed to reject.
    UNCHECKED = auto()  # The data cannot be built, or any result would have passed.
    LEFT_OUT = auto()  # There was no time for it.
    CANNOT_RUN = auto()  # The machine lacks the memory, a device or a library.


class Outcome(NamedTuple):
    """The verdict on one case, with the evidence that diagnosis needs."""

    case: Case
    status: Status
    symptom: Symptom | None = None
    problem: Problem | None = None
    result: Array | None = None
    expectation: Expectation | None = None
    wrong: Array | None = None  # a mask of the wrong outputs, in the shape of the result
    calls: int = 1
    result_library: str | None = None
    requested_case: Case | None = None  # the requested case, if a call that precedes it failed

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
    """Compare an answer with the problem's expected result, and return the outcome."""
    case, symptom, result = problem.case, answer.symptom, answer.result
    outcome_with = partial(
        Outcome, case, problem=problem, result=result, result_library=answer.result_library
    )
    if symptom and (symptom.sign is Sign.OUT_OF_MEMORY or symptom.absent):
        return outcome_with(Status.CANNOT_RUN, symptom)
    if symptom:
        return outcome_with(
            Status.REFUSED if _is_an_allowed_refusal(plan, case, symptom) else Status.FAILED,
            symptom,
        )
    assert result is not None

    output, required_dtype = dtype_of(result.dtype), plan.dtypes.c
    assert output
    if not output.holds(required_dtype):
        summary = f"it returns {output.name}, where {required_dtype.name} is required"
        return outcome_with(Status.FAILED, Symptom(Sign.BAD_RESULT, summary))

    expectation = problem.expect(output)
    wrong = expectation.wrong(result)
    status = Status.PASSED if expectation.could_fail else Status.UNCHECKED
    if wrong.any():
        summary = expectation.describe_first(result, wrong)
        status, symptom = Status.FAILED, Symptom(Sign.WRONG_VALUE, summary)
    return outcome_with(status, symptom, expectation=expectation, wrong=wrong)


def _is_an_allowed_refusal(plan: Plan, case: Case, symptom: Symptom) -> bool:
    """Return whether a symptom is the rejection of an input that the kernel need not support."""
    if symptom.sign is Sign.INEXPRESSIBLE:
        is_tuned = case.route and any(route.is_a_configuration for route in plan.backend.routes)
        is_undeclared = plan.variant or (plan.operation.gradient and not plan.declaration.gradients)
        is_unusual = plan.layouts.unusual_roles(case) or plan.operation.counts.is_empty(case.shape)
        return bool(is_tuned or is_undeclared or is_unusual)
    if plan.variant and plan.variant.is_a_guess:
        # Code for matrices may work on a small batch by chance. It need not work on other batches.
        is_misshapen = symptom.sign is Sign.BAD_RESULT and Varies.BATCH in plan.variant.varies
        is_unbound = symptom.ended_by == UnboundLocalError.__name__  # as after `if a.ndim == 2`
        is_due_to_the_guess = symptom.blame is not Blame.BUG or is_unbound
        return is_misshapen or (symptom.sign is Sign.RAISED and is_due_to_the_guess)
    if plan.variant and plan.variant.dtype:
        return symptom.may_refuse_the_dtype
    return symptom.is_a_refusal and plan.cases.may_refuse(case)
