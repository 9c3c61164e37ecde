"""Nothing outside the operands is read or written.

In every test of the suite the gaps between elements hold NaN, the bytes around each operand are
compared afterwards, and most operands end at a protected page. These add the other placements.
"""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.suite.requirement import required


def _flush_against_a_page(plan: Plan, placement: str) -> Iterator[Case]:
    for shape in plan.shapes.of("mixed", "deep"):
        for case, spacing in product(plan.cases.in_each_order(shape), ("dense", "padded")):
            yield case.with_all(spacing=spacing, placement=placement)
    for shape in plan.shapes.of("corners", "vectors"):
        # With beta = 1, C is read as well as written.
        case = plan.cases.at(shape, output=plan.cases.outputs[-1], given=plan.optional_roles)
        yield case.but(beta=1 if "beta" in plan.roles else case.beta).with_all(placement=placement)


@required
def test_nothing_past_the_end(plan: Plan) -> Iterator[Case]:
    """Operands may end at a protected page."""
    yield from _flush_against_a_page(plan, "end")


@required
def test_nothing_before_the_start(plan: Plan) -> Iterator[Case]:
    """Operands may start at a protected page."""
    yield from _flush_against_a_page(plan, "start")
