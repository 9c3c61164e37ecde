"""An empty sum is zero, so K = 0 gives beta · C. An empty result has the correct shape."""

from collections.abc import Iterator

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.suite.requirement import required


@required
def test_empty_axes(plan: Plan) -> Iterator[Case]:
    """With any axis of size 0, the result has the correct shape, and K = 0 gives beta · C."""
    for shape in filter(plan.operation.counts.is_empty, plan.shapes.sweep("empty")):
        for case in plan.cases.in_each_order(shape):
            for output in plan.cases.outputs:
                yield case.but(output=output)
        for alpha, beta in ((1, 1), (2, 3), (0, 3), (2, 0)):
            case = plan.cases.at(shape, alpha=alpha, beta=beta)
            yield case
            yield case.with_all(order="col")
            yield case.with_all(spacing="padded")
        yield from plan.cases.with_each_optional(plan.cases.at(shape))
