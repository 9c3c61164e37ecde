"""A scenario is a sequence of calls for one case, and the way to judge their results."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.call_options import CallOptions
from pytest_gemm.model.case import Case
from pytest_gemm.ops.data.source import ProblemSource
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.call import Answer, Call, call_for
from pytest_gemm.runner.outcome import Outcome, judge


@dataclass(frozen=True)
class Scenario:
    """This class makes one call. Its subclasses make several, or one that is too large to hold."""

    description: str = ""  # follows the shape in a report, as in "after a larger call"
    diagnosis: str = ""  # what is true of a kernel that fails only in this scenario
    options: CallOptions = CallOptions()
    has_reproducer: bool = True  # A standalone script can repeat it.
    has_history: bool = False  # Whether a failure needs it can be seen only in a fresh process.

    def problems(self, plan: Plan, source: ProblemSource, case: Case) -> list[Problem]:
        """Return a problem for each call, or none at all if the case's data cannot be drawn."""
        problem = source.of(case)
        return [problem] if problem else []

    def call(self, plan: Plan, problem: Problem, case: Case) -> Call:
        return call_for(plan, problem, options=self.options)

    def judge(
        self, plan: Plan, case: Case, problems: Sequence[Problem], answers: Sequence[Answer]
    ) -> Outcome:
        """Return the outcome of the whole case. The answers stop at one that has a symptom."""
        return judge(plan, problems[0], answers[0])
