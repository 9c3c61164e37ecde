"""NaN and infinity reach the outputs that they belong to, and no others."""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import FACTORS, Case
from pytest_gemm.ops.data.special import COLUMN, ROW
from pytest_gemm.suite.requirement import required


@required
def test_nan_and_infinity(plan: Plan) -> Iterator[Case]:
    """One NaN or infinity in an operand reaches the outputs that depend on it, and no others."""
    if plan.arithmetic.is_integer:
        return
    for shape in plan.shapes.of("mixed", "deep"):
        # The last element of an operand lies in an edge tile, and the first in a full one.
        for value, place in product(("nan", "inf"), range(3)):
            yield from (
                plan.cases.at(shape, data=f"{value}-{role}", variant=place) for role in FACTORS
            )
            yield plan.cases.at(shape, data=f"{value}-c", variant=place, beta=1)
            yield plan.cases.at(shape, data=f"{value}-c", variant=place, beta=2)
            yield from plan.cases.with_each_optional(
                plan.cases.at(shape, data=f"{value}-c", variant=place)
            )
        for case, role in product(plan.cases.in_each_order(shape), FACTORS):
            yield case.but(data=f"nan-{role}", variant=2)
        # As in a padding token. It meets any zeros by which a kernel pads the other factor.
        for role, line in product(FACTORS, (ROW, COLUMN)):
            yield plan.cases.at(shape, data=f"nan-{role}", variant=line)


@required
def test_overflow_of_a_16_bit_output(plan: Plan) -> Iterator[Case]:
    """A sum past the range of a 16-bit output becomes infinite."""
    arithmetic = plan.arithmetic
    if plan.formats.output.itemsize == 2 and not (arithmetic.is_integer or arithmetic.normwise):
        for shape, output in product(plan.shapes.of("mixed"), plan.cases.outputs):
            yield plan.cases.at(shape, data="overflow", output=output)
