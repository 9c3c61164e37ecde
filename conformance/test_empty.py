"""An empty sum is zero, so K = 0 gives beta · C. An empty result has the right shape."""

from collections.abc import Iterator

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.suite.requirement import required


@required
def test_empty_axes(plan: Plan) -> Iterator[Case]:
    """With any axis at 0, the result has the right shape, and an empty sum leaves beta · C."""
    for shape in filter(plan.operation.counts.is_empty, plan.shapes.sweep("empty")):
        for case in plan.cases.in_each_order(shape):
            yield from (case.but(output=output) for output in plan.cases.outputs)
        for alpha, beta in ((1, 1), (2, 3), (0, 3), (2, 0)):
            case = plan.cases.at(shape, alpha=alpha, beta=beta)
            yield case
            yield case.with_all(order="col")
            yield case.with_all(spacing="padded")
        yield from plan.cases.with_each_optional(plan.cases.at(shape))
