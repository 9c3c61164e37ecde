"""A stage is one step that follows the product, such as adding a bias or applying an activation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from pytest_gemm.model.case import Case
from pytest_gemm.model.dtypes import DType
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.ops.interface import Convention
from pytest_gemm.ops.operands import Operand, OperandKind
from pytest_gemm.ops.problem import Problem


class Stage(ABC):
    """Turns what is expected of its input into what is expected of its output.

    To add a step, write a subclass in this folder and put it in the list that `epilogue_for`
    returns. If it has an operand, the rest of the suite then finds that parameter by name, lays
    the array out in guarded memory, and varies its strides. A stage has no effect on the cases that
    do not use it. docs/contributing.md has the steps.
    """

    # A declaration that puts this stage elsewhere. It is offered to a kernel that is correct so.
    alternative: Convention | None = None

    @property
    def operands(self) -> Sequence[Operand]:
        """The arrays that this stage adds to a call."""
        return ()

    def is_used_by(self, case: Case) -> bool:
        """Return whether a case goes through this stage. It skips one whose operand it omits."""
        optional = (operand for operand in self.operands if operand.kind is OperandKind.OPTIONAL)
        return all(operand.role in case.given for operand in optional)

    def input_dtype(self, output_dtype: DType) -> DType:
        """Return the narrowest dtype in which a kernel may hold the input of this stage."""
        return output_dtype

    @abstractmethod
    def apply(self, before: Expectation, problem: Problem, dtype: DType) -> Expectation:
        """Return the expectation after this stage, whose output is stored in `dtype`.

        The new tolerance must cover the old one as the step transforms it, and the step's own
        rounding. It is called only for cases that use the stage, so its operands are all in
        `problem.operands`.
        """
