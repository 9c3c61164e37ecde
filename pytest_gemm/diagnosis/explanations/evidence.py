"""What an explainer is given."""

from dataclasses import dataclass
from functools import cached_property

from pytest_gemm.diagnosis.conditions import ShapeSurvey
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.shortfall import Shortfall
from pytest_gemm.ops.experiments import Mismatch
from pytest_gemm.ops.operands import Operand
from pytest_gemm.runner.outcome import Outcome


@dataclass(frozen=True)
class Evidence:
    """All that is known about a failure. An explanation must hold for both of its cases."""

    inquiry: Inquiry  # Its case is the smallest failure.
    example: Outcome  # a larger failure, on which a wrong guess is unlikely to fit by chance
    survey: ShapeSurvey | None
    shortfall: Shortfall | None

    @cached_property
    def example_on_integers(self) -> Mismatch | None:
        """The wrong result of the example on random integers, if it is wrong on those."""
        return self.inquiry.mismatch(self.example.case.but(data="integers"))

    def operand(self, role: str) -> Operand:
        return self.inquiry.plan.operation.operands[role]

    def block_size(self, axis: str | None) -> int | None:
        """Return the block size of an axis, if the failure needs a remainder on it."""
        return self.survey.block_size(axis) if self.survey and axis else None
