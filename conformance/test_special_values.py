"""NaN and infinity reach the outputs that depend on them, and no others."""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import FACTORS, Case
from pytest_gemm.ops.data.special import RANDOM_ELEMENT, SINGLE_ELEMENTS, WHOLE_COLUMN, WHOLE_ROW
from pytest_gemm.suite.requirement import required


@required
def test_nan_and_infinity(plan: Plan) -> Iterator[Case]:
    """A NaN or an infinity in an operand reaches the outputs that depend on it, and no others."""
    if plan.arithmetic.is_integer:
        return
    for shape in plan.shapes.of("mixed", "deep"):
        # The last element of an operand lies in an edge tile, and the first in a full tile.
        for value, place in product(("nan", "inf"), SINGLE_ELEMENTS):
            for role in FACTORS:
                yield plan.cases.at(shape, data=f"{value}-{role}", variant=place)
            # This data puts the value in what is added to the product: C, or else the bias.
            for beta in (1, 2):
                yield plan.cases.at(shape, data=f"{value}-c", variant=place, beta=beta)
            in_the_bias = plan.cases.at(shape, data=f"{value}-c", variant=place)
            yield from plan.cases.with_each_optional(in_the_bias)
        for case, role in product(plan.cases.in_each_order(shape), FACTORS):
            yield case.but(data=f"nan-{role}", variant=RANDOM_ELEMENT)
        # A padding token can be a whole row of NaN. It spreads if the kernel multiplies it by the
        # zeros that pad a tile of the other factor.
        for role, line in product(FACTORS, (WHOLE_ROW, WHOLE_COLUMN)):
            yield plan.cases.at(shape, data=f"nan-{role}", variant=line)


@required
def test_overflow_of_a_16_bit_output(plan: Plan) -> Iterator[Case]:
    """A sum that is too large for a 16-bit output becomes infinity."""
    arithmetic = plan.arithmetic
    if plan.dtypes.output.itemsize == 2 and not (arithmetic.is_integer or arithmetic.normwise):
        for shape, output in product(plan.shapes.of("mixed"), plan.cases.outputs):
            yield plan.cases.at(shape, data="overflow", output=output)
