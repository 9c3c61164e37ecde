"""The activation is the declared one, for sums of every size."""

from collections.abc import Iterator

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.ops.epilogue.activation import ACTIVATION_DATA
from pytest_gemm.suite.requirement import required

from .paths import paths


@required
def test_activation_over_its_range(plan: Plan) -> Iterator[Case]:
    """The activation is right around its bend and far into both tails, on every path."""
    if plan.arithmetic.activation and not plan.arithmetic.is_integer:
        for shape in plan.shapes.of("mixed", "round"):
            yield from (plan.cases.at(shape, data=ACTIVATION_DATA, draw=draw) for draw in range(4))
        yield from (path.but(data=ACTIVATION_DATA) for path in paths(plan))
