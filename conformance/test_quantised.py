"""Each code means its value, each block has its own scale, and each row its own group."""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.model.case import FACTORS, Case
from pytest_gemm.ops.grouped import GROUPS
from pytest_gemm.ops.quantised.product import EVERY_CODE, SCALE_BLOCKS
from pytest_gemm.runner.plan import Plan
from pytest_gemm.suite.requirement import required

from .paths import paths


@required
def test_blocks_of_scales(plan: Plan) -> Iterator[Case]:
    """Each block has its own scale and zero point, a ragged last one too, and so has each call."""
    if not plan.operation.is_quantised:
        return
    for shape in plan.shapes(SCALE_BLOCKS):
        yield from (plan.case(shape, draw=draw) for draw in range(2))
        yield plan.case(shape, given=plan.extras, output=plan.outputs[-1])
        if plan.operation.companions:
            yield plan.case(shape, mode="after-other-scales")
        if plan.declaration.quantises:
            yield from (plan.case(shape, data="zero-blocks", variant=one) for one in range(3))


@required
def test_every_code(plan: Plan) -> Iterator[Case]:
    """Every code is right in each place of its byte, and the largest are right in long sums."""
    if not plan.operation.is_quantised:
        return
    for shape, role in product(plan.shapes(EVERY_CODE), FACTORS):
        yield plan.case(shape, data=f"codes-{role}")
    for shape, variant in product(plan.shapes("mixed", "paths", "deep"), range(4)):
        yield plan.case(shape, data="extremes", variant=variant)


@required
def test_scales_keep_their_bits(plan: Plan) -> Iterator[Case]:
    """Scales keep their significands, range and signs, and NaN in one reaches only its block."""
    if not any(role.endswith("_scale") for role in plan.operation.companions):
        return
    for path, variant in product(paths(plan), range(2)):
        yield path.but(data="scale-bits", variant=variant)
    for shape, draw in product(plan.shapes(SCALE_BLOCKS)[:2], (0, 3)):
        yield plan.case(shape, data="scale-signs", draw=draw)
    for shape in plan.shapes("mixed"):
        yield from (plan.case(shape, data="subnormal-scales", variant=one) for one in range(2))
        yield from (plan.case(shape, data=data) for data in ("outliers", "faint"))
    for shape, draw, place in product(plan.shapes("mixed")[:2], range(2), range(3)):
        yield plan.case(shape, data="nan-scale", variant=place, draw=draw)


@required
def test_groups(plan: Plan) -> Iterator[Case]:
    """Groups may be empty, hold every row, and end inside a tile, and none sees another's NaN."""
    for shape in plan.shapes(GROUPS) if plan.declaration.grouped else ():
        yield plan.case(shape)
        yield plan.case(shape, given=plan.extras, output=plan.outputs[-1])
        if not plan.arithmetic.is_integer:
            yield from (plan.case(shape, data="nan-b", variant=place) for place in range(3))
