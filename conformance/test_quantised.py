"""Each code means its value, each block has its own scale, and each row its own group."""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import FACTORS, Case
from pytest_gemm.suite.requirement import required

from .paths import paths


@required
def test_blocks_of_scales(plan: Plan) -> Iterator[Case]:
    """Each block has its own scale and zero point, a ragged last one too, and so has each call."""
    for shape in plan.shapes.of("scale-blocks"):
        yield from (plan.cases.at(shape, draw=draw) for draw in range(2))
        yield plan.cases.at(shape, given=plan.optional_roles, output=plan.cases.outputs[-1])
        if plan.operation.operands.scales:
            yield plan.cases.at(shape, scenario="after-other-scales")
        yield from (plan.cases.at(shape, data="zero-blocks", variant=one) for one in range(3))


@required
def test_every_code(plan: Plan) -> Iterator[Case]:
    """Every code is right in each place of its byte, and the largest are right in long sums."""
    if "codes-a" not in plan.operation.generators:
        return
    for shape, role in product(plan.shapes.of("every-code"), FACTORS):
        yield plan.cases.at(shape, data=f"codes-{role}")
    for shape, variant in product(plan.shapes.of("mixed", "paths", "deep"), range(4)):
        yield plan.cases.at(shape, data="extremes", variant=variant)


@required
def test_scales_keep_their_bits(plan: Plan) -> Iterator[Case]:
    """Scales keep their significands, range and signs, and NaN in one reaches only its block."""
    if "scale-bits" not in plan.operation.generators:
        return
    for path, variant in product(paths(plan), range(2)):
        yield path.but(data="scale-bits", variant=variant)
    for shape, draw in product(plan.shapes.of("scale-blocks")[:2], (0, 3)):
        yield plan.cases.at(shape, data="scale-signs", draw=draw)
    for shape in plan.shapes.of("mixed"):
        yield from (plan.cases.at(shape, data="subnormal-scales", variant=one) for one in range(2))
        yield from (plan.cases.at(shape, data=data) for data in ("outliers", "faint"))
    for shape, draw, place in product(plan.shapes.of("mixed")[:2], range(2), range(3)):
        yield plan.cases.at(shape, data="nan-scale", variant=place, draw=draw)


@required
def test_groups(plan: Plan) -> Iterator[Case]:
    """Groups may be empty, hold every row, and end inside a tile, and none sees another's NaN."""
    for shape in plan.shapes.of("groups"):
        yield plan.cases.at(shape)
        yield plan.cases.at(shape, given=plan.optional_roles, output=plan.cases.outputs[-1])
        if not plan.arithmetic.is_integer:
            yield from (plan.cases.at(shape, data="nan-b", variant=place) for place in range(3))
