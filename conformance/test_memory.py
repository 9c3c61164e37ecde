"""A kernel reads and writes nothing outside its operands.

Every test of the suite checks this in part. The gaps between an operand's elements hold NaN, the
bytes around each operand are compared after the call, and most operands end at a protected page.
The tests here place all operands against a protected page, first at one end and then at the other.
"""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.suite.requirement import required

from .building import with_every_operand


def _next_to_a_protected_page(plan: Plan, placement: str) -> Iterator[Case]:
    """Yield cases in which the "start" or the "end" of every operand touches a protected page."""
    for shape in plan.shapes.of("mixed", "deep"):
        for case, spacing in product(plan.cases.in_each_order(shape), ("dense", "padded")):
            yield case.with_all(spacing=spacing, placement=placement)
    for shape in plan.shapes.of("corners", "vectors"):
        case = with_every_operand(plan, plan.cases.at(shape))
        if "beta" in plan.roles:
            case = case.but(beta=1)  # C is then read as well as written.
        yield case.with_all(placement=placement)


@required
def test_nothing_past_the_end(plan: Plan) -> Iterator[Case]:
    """Nothing past the end of an operand is read or written."""
    yield from _next_to_a_protected_page(plan, "end")


@required
def test_nothing_before_the_start(plan: Plan) -> Iterator[Case]:
    """Nothing before the start of an operand is read or written."""
    yield from _next_to_a_protected_page(plan, "start")
