"""What came back for a case, judged."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from pytest_gemm.model.case import MODES, OUTPUT, PERIODIC, Case
from pytest_gemm.model.formats import Array, format_of
from pytest_gemm.model.layouts import corner
from pytest_gemm.model.symptom import Blame, Sign, Symptom
from pytest_gemm.model.variant import Varies
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.numerics.expectation import expect
from pytest_gemm.numerics.problem import Problem, Problems
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.runner.call import Answer
from pytest_gemm.runner.earlier_calls import earlier_problem
from pytest_gemm.runner.periodic import one_period
from pytest_gemm.runner.plan import Plan

_REPEATS = 3
_SMALLER_BATCHES = (1, 2, 5, 16, 64)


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


def problems_for(plan: Plan, problems: Problems, case: Case) -> list[Problem]:
    """One for each call that the case's mode makes. None at all if its data cannot be built."""
    drawn = one_period(plan, case) if case.mode == PERIODIC else case
    if drawn is None or (problem := problems.of(drawn)) is None:
        return []
    if count := MODES[case.mode].earlier_calls:
        earlier = earlier_problem(plan, problems, problem)
        return [*[earlier] * count, problem] if earlier else []
    if case.mode == "smaller-batch":
        return [problem, *_first_rows(plan, problem)]
    return [problem] * (_REPEATS if case.mode in ("repeated", "threads") else 1)


def _first_rows(plan: Plan, whole: Problem) -> Iterator[Problem]:
    operation, case = plan.operation, whole.case
    for count in _SMALLER_BATCHES:
        shape = operation.first_rows(case.shape, count)
        if shape and plan.takes(shape) and operation.outputs(shape) < operation.outputs(case.shape):
            sizes = operation.operand_shapes(shape)
            cut = {role: corner(values, sizes[role]) for role, values in whole.operands.items()}
            yield replace(whole, case=case.but(shape=shape), operands=cut)


def judge_all(
    plan: Plan, case: Case, problems: Sequence[Problem], answers: Sequence[Answer]
) -> Outcome:
    """The answers may stop at one that has a symptom."""
    if MODES[case.mode].earlier_calls:
        return _judged_after_a_call(plan, case, problems, answers)
    if case.mode == PERIODIC:
        return _judged_by_periods(plan, problems[0], answers[0])._replace(case=case)
    first = judge(plan, problems[0], answers[0])
    if not first.passed or first.result is None:
        return first
    for problem, answer in zip(problems[1:], answers[1:], strict=False):
        shape = plan.operation.operand_shapes(problem.case.shape)[OUTPUT]
        if answer.symptom or not _same_values(corner(first.result, shape), answer.result):
            return _bits_differ(judge(plan, problem, answer), case)
    if case.mode == "smaller-batch" and len(problems) == 1:
        return first._replace(status=Status.UNCHECKED)
    return first._replace(calls=len(problems)) if len(problems) > 1 else first


def _judged_by_periods(plan: Plan, problem: Problem, answer: Answer) -> Outcome:
    """A kernel may need more memory than there is, and that is no fault."""
    if answer.symptom and answer.symptom.sign is Sign.OUT_OF_MEMORY:
        return Outcome(problem.case, Status.REFUSED, answer.symptom)
    periods = [None] if answer.result is None else answer.result
    seen = [judge(plan, problem, answer._replace(result=one)) for one in periods]
    return next((one for one in seen if not one.passed), seen[0])


def _judged_after_a_call(
    plan: Plan, case: Case, problems: Sequence[Problem], answers: Sequence[Answer]
) -> Outcome:
    """An earlier call on other operands is a case too. One on changed ones only sets the scene."""
    are_judged = not MODES[case.mode].sets_a_scene
    for earlier, answer in zip(problems[:-1], answers, strict=False):
        if (answer.symptom or are_judged) and not (seen := judge(plan, earlier, answer)).passed:
            if earlier.case.shape == case.shape:
                return seen._replace(case=case)
            return seen._replace(case=earlier.case.but(mode="once"), came_before=case)
    return judge(plan, problems[-1], answers[-1])._replace(calls=len(problems) if are_judged else 1)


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

    expectation = expect(problem, output)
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
        is_unusual = plan.unusual_roles(case) or plan.operation.is_empty(case.shape)
        return bool(is_tuned or is_undeclared or is_unusual)
    if plan.variant and plan.variant.is_a_guess:
        # Code for matrices may work on a small batch by chance, and claims no more than that.
        is_misshapen = symptom.sign is Sign.BAD_RESULT and Varies.BATCH in plan.variant.varies
        is_unbound = symptom.ended_by == UnboundLocalError.__name__  # as after `if a.ndim == 2`
        is_excused = symptom.blame is not Blame.BUG or is_unbound
        return is_misshapen or (symptom.sign is Sign.RAISED and is_excused)
    if plan.variant and plan.variant.dtype:
        return symptom.may_refuse_the_dtype
    return symptom.is_a_refusal and plan.may_refuse(case)


def _same_values(first: Array, second: Array | None) -> bool:
    return second is not None and np.array_equal(widened(first), widened(second), equal_nan=True)


def _bits_differ(again: Outcome, case: Case) -> Outcome:
    if again.symptom:
        return again._replace(case=case)
    summary = "two calls with the same data give different bits"
    if again.case.shape != case.shape:
        sizes = zip(again.case.shape, case.shape, strict=True)
        count = next(part for part, whole in sizes if part != whole)
        summary = f"a batch of {count} gives other bits than it does inside the whole"
    return again._replace(
        case=case, status=Status.FAILED, symptom=Symptom(Sign.BITS_DIFFER, summary)
    )
