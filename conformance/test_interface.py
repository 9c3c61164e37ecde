"""The kernel can be called, and returns A·B with the correct shape and dtype."""

from collections.abc import Iterator

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.errors import unknown
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.suite.requirement import required


@required
def test_first_call(plan: Plan) -> Iterator[Case]:
    """A small call returns A·B, with and without the output argument."""
    if plan.first_case:
        for output in plan.cases.outputs:
            yield plan.first_case.but(output=output)


@required
def test_given_case(plan: Plan) -> Iterator[Case]:
    """The case that `--gemm-case` describes is correct. No other test runs with it."""
    if plan.settings.case is None:
        return
    for shape in plan.shapes.requested:
        case = plan.settings.case.at(shape, plan.operation.operands, SCENARIOS)
        if case.data not in plan.operation.generators:
            raise unknown("data", case.data, plan.operation.generators)
        yield case
