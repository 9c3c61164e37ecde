"""At every shape, each output is the sum of all its products along K, each counted once.

The data is small integers, whose sums are exact in any order, so the result must be exact.
"""

from collections.abc import Iterator
from itertools import cycle, product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import FACTORS, FIRST, OUTPUT, SECOND, Case
from pytest_gemm.model.shapes import Shape
from pytest_gemm.suite.requirement import required

from .building import output_if_possible

# The activations of a model have these spacings: with the sequence axis outside the batch axis or
# the heads, or as a slice of a longer sequence.
ACTIVATION_SPACINGS = ("strided-outer", "strided-heads", "padded-outer")


def _plain_calls(plan: Plan, shapes: list[Shape]) -> Iterator[Case]:
    """Yield the plainest case at each shape. An optional output is both left out and passed."""
    for shape, output in product(shapes, plan.cases.outputs):
        yield plan.cases.at(shape, output=output)


@required
def test_listed_shapes(plan: Plan) -> Iterator[Case]:
    """The result is correct at the shapes that the user has listed or declared."""
    yield from _plain_calls(plan, list(plan.shapes.listed or ()))
    yield from plan.cases.listed_transposes


@required
def test_every_small_size(plan: Plan) -> Iterator[Case]:
    """The result is correct at every small size of each axis."""
    yield from _plain_calls(plan, plan.shapes.sweep("each-axis"))


@required
def test_ragged_and_round_corners(plan: Plan) -> Iterator[Case]:
    """The result is correct for every combination of ragged and tile-aligned axes."""
    yield from _plain_calls(plan, plan.shapes.sweep("corners"))


@required
def test_around_block_sizes(plan: Plan) -> Iterator[Case]:
    """The result is correct at sizes just under, at and just over the usual block sizes."""
    for shape, output in zip(plan.shapes.sweep("blocks"), cycle(plan.cases.outputs)):
        yield plan.cases.at(shape, output=output)


@required
def test_vectors(plan: Plan) -> Iterator[Case]:
    """An axis of size 1, which often selects another routine, is correct in every memory order."""
    for shape in plan.shapes.sweep("vectors"):
        yield from plan.cases.in_each_order(shape)
        yield plan.cases.at(shape, output="poison")


@required
def test_batches(plan: Plan) -> Iterator[Case]:
    """Batched products are correct, with batch axes in either factor, broadcast or not."""
    for shape in plan.shapes.sweep("batches"):
        plain, with_output = plan.cases.at(shape), plan.cases.at(shape, output="poison")
        yield from plan.cases.in_each_order(shape)
        yield with_output
        yield plan.cases.at(shape, alpha=2, beta=3)
        yield plain.with_one(FIRST, spacing="broadcast")
        yield plain.with_one(SECOND, spacing="broadcast")
        yield plain.with_one(FIRST, spacing="reversed-outer")
        for role, spacing in product(FACTORS, ACTIVATION_SPACINGS):
            yield plain.with_one(role, spacing=spacing)
        for spacing in ACTIVATION_SPACINGS:
            yield with_output.with_one(OUTPUT, spacing=spacing)
        yield plain.but(output=output_if_possible(plan)).with_all(spacing="padded")


@required
def test_geometry(plan: Plan) -> Iterator[Case]:
    """Stride, dilation, padding, groups and filter size are correct, alone and combined."""
    for index, shape in enumerate(plan.shapes.sweep("geometry")):
        yield plan.cases.at(shape, given=plan.optional_roles if index % 2 else frozenset())
        if not plan.is_quick:
            yield plan.cases.at(shape, given=plan.optional_roles).with_all(order="channels_last")


@required
def test_padding_by_name(plan: Plan) -> Iterator[Case]:
    """Padding "same" or "valid" is correct, also with even filter sizes, strides and dilation."""
    for route in plan.operation.interface.routes:
        for shape in plan.shapes.of("mixed", "geometry"):
            yield plan.cases.at(plan.operation.interface.shape_for_route(shape, route), route=route)


@required
def test_network_layers(plan: Plan) -> Iterator[Case]:
    """The result is correct for the layers of well-known convolutional networks."""
    for shape in plan.shapes.sweep("layers"):
        yield plan.cases.at(shape, given=plan.optional_roles)
