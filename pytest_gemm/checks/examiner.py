"""Puts one case to a kernel and judges what comes back."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any

import numpy as np

from pytest_gemm.checks.pace import Pace
from pytest_gemm.checks.plan import Plan
from pytest_gemm.checks.requirement import first_case
from pytest_gemm.execution.runner import Answer, Operand, Request, Runner
from pytest_gemm.model.case import Case
from pytest_gemm.model.finding import Sign, Symptom
from pytest_gemm.model.formats import Array, format_of
from pytest_gemm.model.layouts import Layout
from pytest_gemm.model.shapes import Shape, resized, sizes_of
from pytest_gemm.numerics.answer_key import AnswerKey
from pytest_gemm.numerics.expectation import Expectation
from pytest_gemm.numerics.problem import Problem
from pytest_gemm.numerics.rounding import widened

OTHER_DRAW = 1000  # added to a case's draw for the call that comes before it
_REPEATS = 3
_THREADS = 4
_SHARED_WITH = {
    "a-times-a": {"b": "a"},
    "a-times-a-transposed": {"b": "a"},
    "output-is-a": {"c": "a"},
    "output-is-b": {"c": "b"},
}


class Status(Enum):
    PASSED = auto()
    FAILED = auto()
    REFUSED = auto()
    UNCHECKED = auto()  # the data cannot be built, or its rule could not have failed


@dataclass(frozen=True)
class Outcome:
    case: Case
    status: Status
    symptom: Symptom | None = None
    problem: Problem | None = None
    result: Array | None = None
    expectation: Expectation | None = None
    wrong: Array | None = None
    calls: int = 1
    result_library: str | None = None

    @property
    def passed(self) -> bool:
        return self.status is Status.PASSED

    @property
    def failed(self) -> bool:
        return self.status is Status.FAILED

    @property
    def sign(self) -> Sign | None:
        return self.symptom.sign if self.symptom else None


@dataclass(frozen=True)
class Examiner:
    runner: Runner
    plan: Plan
    pace: Pace
    short_timeout: float | None = None  # once a hang is known, waiting in full teaches nothing

    @cached_property
    def answer_key(self) -> AnswerKey:
        return AnswerKey(self.plan.operation, self.plan.arithmetic, self.plan.settings.seed)

    def under(self, plan: Plan) -> "Examiner":
        return replace(self, plan=plan)

    def declaring(self, **keys: Any) -> "Examiner":
        """The same kernel, judged as if it had declared these keys."""
        if all(getattr(self.plan.declaration, key) == value for key, value in keys.items()):
            return self  # with its answer key
        return self.under(self.plan.declaring(**keys))

    def passes(self, case: Case) -> bool:
        return self.plan.admits(case) and self.run(case).passed

    def fits_in(self, seconds: float, shape: Shape) -> bool:
        """Whether a call is sure to end in this time, and well before it would be called a hang."""
        return self.pace.at_most(shape) <= min(seconds, self.plan.settings.timeout / 3)

    def can_afford(self, case: Case, seconds: float) -> bool:
        """As `fits_in`, but it tries smaller calls before it says no."""
        if seconds <= 0:
            return False
        if self.fits_in(seconds, case.shape):
            return True
        self.learn_pace_up_to(case, seconds)
        return self.fits_in(seconds, case.shape)

    def learn_pace_up_to(self, case: Case, seconds: float) -> None:
        """Call at ever larger fractions of a shape, for a closer estimate than small calls give."""
        sizes = sizes_of(case.shape)
        free = [axis for axis in sizes if axis not in self.plan.operation.parameter_axes]
        plan = self.plan.but(settings=replace(self.plan.settings, gemm_shapes=(), conv_shapes=()))
        for divisor in (4096, 1024, 256, 64, 16, 8, 4, 2):
            smaller = {axis: min(sizes[axis], max(sizes[axis] // divisor, 16)) for axis in free}
            for shape in plan.fitted([resized(case.shape, **smaller)]):
                if self.fits_in(seconds, case.shape) or not self.fits_in(seconds / 4, shape):
                    return
                problem = None if self.pace.knows(shape) else self.problem(plan.case(shape))
                if problem and self.call(problem).symptom:
                    return

    def run(self, case: Case) -> Outcome:
        if case.mode == "after-other-data":
            earlier = self._once(case.but(draw=case.draw + OTHER_DRAW))
            outcome = self._once(case) if earlier.passed else earlier
            return replace(outcome, case=case, calls=2)
        outcome = self._once(case)
        if outcome.passed and case.mode in ("repeated", "threads"):
            return self._repeated(outcome)
        if outcome.passed and case.mode == "smaller-batch":
            return self._in_smaller_batches(outcome)
        return outcome

    def call(self, problem: Problem) -> Answer:
        """Call the kernel, and judge nothing."""
        timeout = None
        if self.short_timeout is not None:
            if self.runner.is_fresh:  # compile under the full limit, on a case that returns
                replace(self, short_timeout=None).run(first_case(self.plan)[0])
            timeout = self.short_timeout + 3 * self.pace.at_most(problem.case.shape)
            timeout = min(timeout, self.plan.settings.timeout)
        answer = self.runner.call(self.request(problem), timeout)
        if answer.result is not None and not answer.compiling:
            self.pace.record(problem.case.shape, answer.seconds)
        return answer

    def problem(self, case: Case) -> Problem | None:
        return self.answer_key.problem(case)

    def judge(self, problem: Problem, answer: Answer) -> Outcome:
        case, symptom, result = problem.case, answer.symptom, answer.result
        seen = partial(
            Outcome, case, problem=problem, result=result, result_library=answer.result_library
        )
        if symptom:
            return seen(Status.REFUSED if self._refuses(case, symptom) else Status.FAILED, symptom)
        assert result is not None
        output, wanted = format_of(result.dtype), self.plan.formats.c
        assert output
        if not output.holds(wanted):
            summary = f"it answers in {output.name}, where {wanted.name} is required"
            return seen(Status.FAILED, Symptom(Sign.BAD_RESULT, summary))
        expectation = self.answer_key.expectation(problem, output)
        wrong = expectation.wrong(result)
        status = Status.PASSED if expectation.could_fail else Status.UNCHECKED
        if wrong.any():
            summary = expectation.describe_first(result, wrong)
            status, symptom = Status.FAILED, Symptom(Sign.WRONG_VALUE, summary)
        return seen(status, symptom, expectation=expectation, wrong=wrong)

    def _once(self, case: Case) -> Outcome:
        problem = self.problem(case)
        if problem is None:
            return Outcome(case, Status.UNCHECKED)
        return self.judge(problem, self.call(problem))

    def _refuses(self, case: Case, symptom: Symptom) -> bool:
        if symptom.sign is Sign.INEXPRESSIBLE:
            unusual = any(self.plan.is_unusual(case, role) for role in case.layouts)
            return unusual or self.plan.operation.is_empty(case.shape)
        return symptom.sign is Sign.RAISED and self.plan.may_refuse(case)

    def _repeated(self, first: Outcome) -> Outcome:
        assert first.problem and first.result is not None
        for _ in range(_REPEATS - 1):
            answer = self.call(first.problem)
            if answer.symptom or not _same_values(first.result, answer.result):
                again = self.judge(first.problem, answer)
                return _bits_differ(again, "two calls with the same data give different bits")
        return replace(first, calls=_REPEATS)

    def _in_smaller_batches(self, whole: Outcome) -> Outcome:
        assert whole.problem and whole.result is not None
        case, calls = whole.case, 1
        for count in (1, 2, 5, 16, 64):
            part = self.plan.operation.first_rows(case.shape, count)
            if part is None or not self.plan.takes(part[0]):
                continue
            shape, rows = part
            if whole.result[rows].shape == whole.result.shape:
                break
            operands = {
                role: values[rows] if role in ("a", "c") else values
                for role, values in whole.problem.operands.items()
            }
            problem = replace(whole.problem, case=case.but(shape=shape), operands=operands)
            answer, calls = self.call(problem), calls + 1
            if answer.symptom or not _same_values(whole.result[rows], answer.result):
                summary = f"a batch of {count} gives other bits than it does inside the whole"
                return replace(_bits_differ(self.judge(problem, answer), summary), case=case)
        return replace(whole, calls=calls, status=whole.status if calls > 1 else Status.UNCHECKED)

    def request(self, problem: Problem) -> Request:
        """The call as the runner takes it: operands with their strides and places."""
        plan, case = self.plan, problem.case
        # Where nothing is protected, canaries on both sides see more than an edge would.
        has_guards = plan.dialect.device != "cuda" and not self.runner.in_process
        operands = {}
        for role, values in (problem.operands | self.zero_bias(case)).items():
            layout = case.layouts.get(role, Layout(placement=case.b.placement))
            strides = layout.strides(values.shape, plan.declaration.alignment // values.itemsize)
            placement = layout.placement if has_guards or layout.placement == "offset" else "inside"
            owner = _SHARED_WITH.get(case.mode, {}).get(role)
            operands[role] = Operand(values, strides, placement, owner)
        return Request(
            operands,
            self.arguments(case),
            plan.operation.operand_shapes(case.shape)["c"],
            plan.dialect,
            plan.operation.labels,
            plan.declaration.alignment,
            plan.declaration.overread,
            case.gaps,
            _THREADS if case.mode == "threads" else 1,
        )

    def zero_bias(self, case: Case) -> dict[str, Array]:
        """A kernel whose bias has no default may not take None for it."""
        plan, binding = self.plan, self.plan.binding
        is_needed = any(one.role == "bias" and not one.optional for one in binding.arguments)
        if case.bias or binding.guessed or not is_needed:
            return {}
        stored_as = plan.formats.c if plan.arithmetic.is_integer else plan.formats.a
        shape = plan.operation.operand_shapes(case.shape)["bias"]
        return {"bias": np.zeros(shape, stored_as.dtype)}

    def arguments(self, case: Case) -> dict[str, Any]:
        """What is passed beside the arrays, by role."""
        arithmetic = self.plan.arithmetic
        number: Any = int if arithmetic.is_integer else complex if arithmetic.is_complex else float
        parameters = self.plan.operation.parameters(case.shape, self.plan.dialect.pairs)
        scalars = {"alpha": number(case.alpha), "beta": number(case.beta)}
        return {**parameters, **scalars, "route": case.route}


def _same_values(first: Array, second: Array | None) -> bool:
    return second is not None and np.array_equal(widened(first), widened(second), equal_nan=True)


def _bits_differ(outcome: Outcome, summary: str) -> Outcome:
    if outcome.symptom:
        return outcome
    return replace(outcome, status=Status.FAILED, symptom=Symptom(Sign.BITS_DIFFER, summary))
