"""What is timed: one kernel's plainest call at one shape."""

from dataclasses import dataclass
from math import prod
from typing import Any

from pytest_gemm.checks.examiner import Examiner
from pytest_gemm.checks.plan import Plan
from pytest_gemm.model.shapes import Shape
from pytest_gemm.numerics.problem import Problem

_INPUT_SETS = 2


@dataclass(frozen=True)
class Job:
    plan: Plan
    shape: Shape
    problems: list[Problem]
    arguments: dict[str, Any]  # what is passed beside the arrays, by role

    @classmethod
    def of(cls, examiner: Examiner, shape: Shape) -> "Job":
        """On normal data where the format has any, since small integers flatter a kernel."""
        problems = []
        for draw in range(_INPUT_SETS):
            case = examiner.plan.case(shape, draw=draw)
            problem = examiner.problem(case.but(data="normal")) or examiner.problem(case)
            assert problem, "a shape is timed only after it has passed on integers"
            problems.append(problem)
        examiner.answer_key.forget()
        return cls(examiner.plan, shape, problems, examiner.arguments(problems[0].case))

    @property
    def operations(self) -> int:
        return self.plan.operation.work(self.shape) * (8 if self.plan.arithmetic.is_complex else 2)

    @property
    def bytes_moved(self) -> int:
        """The least that a call can move."""
        shapes, formats = self.plan.operation.operand_shapes(self.shape), self.plan.formats
        return sum(prod(shapes[role]) * getattr(formats, role).dtype.itemsize for role in "abc")
