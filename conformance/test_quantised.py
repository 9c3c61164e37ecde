"""Quantised values are decoded with the correct scales, and rows use their group's weights."""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import FACTORS, Case
from pytest_gemm.ops.data.exact import EXTREMES
from pytest_gemm.ops.data.special import SINGLE_ELEMENTS
from pytest_gemm.ops.quantisation.data import (
    SCALE_BITS_VARIANTS,
    SUBNORMAL_SCALES_VARIANTS,
    ZERO_BLOCK_VARIANTS,
)
from pytest_gemm.suite.requirement import required

from .building import with_every_operand
from .paths import paths


@required
def test_blocks_of_scales(plan: Plan) -> Iterator[Case]:
    """Each block uses its own scale and zero point, also a ragged last block, in every call."""
    for shape in plan.shapes.of("scale-blocks"):
        for draw in range(2):
            yield plan.cases.at(shape, draw=draw)
        yield with_every_operand(plan, plan.cases.at(shape))
        if plan.operation.operands.scales:
            yield plan.cases.at(shape, scenario="after-other-scales")
        for offset in ZERO_BLOCK_VARIANTS:
            yield plan.cases.at(shape, data="zero-blocks", variant=offset)


@required
def test_every_code(plan: Plan) -> Iterator[Case]:
    """Every quantised value is correct at each place in a byte, and extreme values in long sums."""
    if "codes-a" not in plan.operation.generators:
        return
    for shape, role in product(plan.shapes.of("every-code"), FACTORS):
        yield plan.cases.at(shape, data=f"codes-{role}")
    for shape, extreme in product(plan.shapes.of("mixed", "paths", "deep"), EXTREMES):
        yield plan.cases.at(shape, data="extremes", variant=extreme)


@required
def test_scales_keep_their_bits(plan: Plan) -> Iterator[Case]:
    """Scales keep their precision, range and sign, and a NaN scale affects only its own block."""
    if "scale-bits" not in plan.operation.generators:
        return
    for path, form in product(paths(plan), SCALE_BITS_VARIANTS):
        yield path.but(data="scale-bits", variant=form)
    for shape, draw in product(plan.shapes.of("scale-blocks")[:2], (0, 3)):
        yield plan.cases.at(shape, data="scale-signs", draw=draw)
    for shape in plan.shapes.of("mixed"):
        for factor in SUBNORMAL_SCALES_VARIANTS:
            yield plan.cases.at(shape, data="subnormal-scales", variant=factor)
        yield plan.cases.at(shape, data="outliers")
        yield plan.cases.at(shape, data="faint")
    for shape, draw, place in product(plan.shapes.of("mixed")[:2], range(2), SINGLE_ELEMENTS):
        yield plan.cases.at(shape, data="nan-scale", variant=place, draw=draw)


@required
def test_groups(plan: Plan) -> Iterator[Case]:
    """A group may be empty, hold every row or end inside a tile, and NaN stays in its group."""
    for shape in plan.shapes.of("groups"):
        yield plan.cases.at(shape)
        yield with_every_operand(plan, plan.cases.at(shape))
        if not plan.arithmetic.is_integer:
            for place in SINGLE_ELEMENTS:
                yield plan.cases.at(shape, data="nan-b", variant=place)
