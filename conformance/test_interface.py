"""A first, tiny call gives the product, in the right shape and format."""

from collections.abc import Iterator

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.errors import unknown
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.suite.requirement import required


@required
def test_first_call(plan: Plan) -> Iterator[Case]:
    """One tiny call gives the product, with the output given and left out."""
    if case := plan.first_case:
        yield from (case.but(output=output) for output in plan.cases.outputs)


@required
def test_given_case(plan: Plan) -> Iterator[Case]:
    """The one case of a rerun command is right. It runs alone."""
    if plan.settings.case is None:
        return
    for shape in plan.shapes.requested:
        case = plan.settings.case.at(shape, plan.operation.operands, SCENARIOS)
        if case.data not in plan.operation.generators:
            raise unknown("data", case.data, plan.operation.generators)
        yield case
