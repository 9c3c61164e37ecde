"""Every term is there, once, in its place, at every shape. The data is exact in any order."""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import FACTORS, OUTPUT, Case
from pytest_gemm.model.shapes import Shape
from pytest_gemm.suite.requirement import required


def _plain_calls(plan: Plan, shapes: list[Shape]) -> Iterator[Case]:
    for shape in shapes:
        yield from (plan.cases.at(shape, output=output) for output in plan.cases.outputs)


@required
def test_listed_shapes(plan: Plan) -> Iterator[Case]:
    """The user's own shapes are right, or else the only ones that the kernel takes."""
    yield from _plain_calls(plan, list(plan.shapes.listed or ()))
    yield from plan.cases.listed_transposes


@required
def test_every_small_size(plan: Plan) -> Iterator[Case]:
    """Each axis is right at every small size."""
    yield from _plain_calls(plan, plan.shapes.sweep("each-axis"))


@required
def test_ragged_and_round_corners(plan: Plan) -> Iterator[Case]:
    """Every mixture of ragged and round axes is right."""
    yield from _plain_calls(plan, plan.shapes.sweep("corners"))


@required
def test_around_block_sizes(plan: Plan) -> Iterator[Case]:
    """Sizes just under, at and just over the usual blocks are right."""
    for index, shape in enumerate(plan.shapes.sweep("blocks")):
        yield plan.cases.at(shape, output=plan.cases.outputs[index % len(plan.cases.outputs)])


@required
def test_vectors(plan: Plan) -> Iterator[Case]:
    """An axis of 1, which often leads to another routine, is right in every order."""
    for shape in plan.shapes.sweep("vectors"):
        yield from plan.cases.in_each_order(shape)
        yield plan.cases.at(shape, output="poison")


@required
def test_batches(plan: Plan) -> Iterator[Case]:
    """Batches are right, with batch axes in either factor, broadcast or not."""
    for shape in plan.shapes.sweep("batches"):
        yield from plan.cases.in_each_order(shape)
        yield plan.cases.at(shape, output="poison")
        yield plan.cases.at(shape, alpha=2, beta=3)
        for role, spacing in (("a", "broadcast"), ("b", "broadcast"), ("a", "reversed-outer")):
            yield plan.cases.at(shape).with_one(role, spacing=spacing)
        # As activations lie: with the sequence before the batch, or cut from a longer one.
        spacings = ("strided-outer", "strided-heads", "padded-outer")
        for role, spacing in product(FACTORS, spacings):
            yield plan.cases.at(shape).with_one(role, spacing=spacing)
        for spacing in spacings:
            yield plan.cases.at(shape, output="poison").with_one(OUTPUT, spacing=spacing)
        yield plan.cases.at(shape, output=plan.cases.outputs[-1]).with_all(spacing="padded")


@required
def test_geometry(plan: Plan) -> Iterator[Case]:
    """Stride, dilation, padding, groups and filter size are right alone, in pairs and together."""
    for index, shape in enumerate(plan.shapes.sweep("geometry")):
        yield plan.cases.at(shape, given=plan.optional_roles if index % 2 else frozenset())
        if not plan.is_quick:
            yield plan.cases.at(shape, given=plan.optional_roles).with_all(order="channels_last")


@required
def test_padding_by_name(plan: Plan) -> Iterator[Case]:
    """Padding named "same" or "valid" is right, with filters of even size, strides and dilation."""
    for route in plan.operation.interface.routes:
        for shape in plan.shapes.of("mixed", "geometry"):
            yield plan.cases.at(plan.operation.interface.shape_for_route(shape, route), route=route)


@required
def test_network_layers(plan: Plan) -> Iterator[Case]:
    """The layers of well-known networks are right."""
    for shape in plan.shapes.sweep("layers"):
        yield plan.cases.at(shape, given=plan.optional_roles)
