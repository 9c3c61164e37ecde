"""The kernel applies the declared activation, to sums of every magnitude."""

from collections.abc import Iterator

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.ops.epilogue.activation import ACTIVATION_DATA
from pytest_gemm.suite.requirement import required

from .paths import paths


@required
def test_activation_over_its_range(plan: Plan) -> Iterator[Case]:
    """The activation is correct near zero and far into both tails, on every code path."""
    if not plan.arithmetic.activation or plan.arithmetic.is_integer:
        return
    for shape in plan.shapes.of("mixed", "round"):
        for draw in range(4):
            yield plan.cases.at(shape, data=ACTIVATION_DATA, draw=draw)
    for path in paths(plan):
        yield path.but(data=ACTIVATION_DATA)
