"""The result of a call depends only on its arguments, and not on earlier calls.

Two more checks follow every call of the suite. Earlier results must be unchanged, and the
processor's rounding and flush-to-zero modes must be as they were before the call.
"""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.runner.scenarios import LONE_GRADIENT, OPENMP_THREADS, SECOND_FORWARD, UNOPTIMISED
from pytest_gemm.suite.requirement import required

CHEAP = 10  # cost units; a cheaper shape is also tested after its smaller neighbours
RELATED_CALLS = (
    "after-a-rounder-shape",
    "after-a-turned-shape",
    "after-other-geometry",
    "after-a-small-change",
    "after-nan",
)


@required
def test_new_data_at_an_old_address(plan: Plan) -> Iterator[Case]:
    """A call is correct after a call that had other data at the same addresses."""
    for shape in plan.shapes.of("mixed", "deep", "round"):
        for output in plan.cases.outputs:
            yield plan.cases.at(shape, output=output, scenario="after-other-data")
        yield from plan.cases.with_each_optional(plan.cases.at(shape, scenario="after-other-data"))


@required
def test_every_repeat_is_right(plan: Plan) -> Iterator[Case]:
    """The same call is correct three times in a row."""
    for shape in plan.shapes.of("mixed", "deep", "round"):
        for draw in range(1 if plan.is_quick else 3):
            yield plan.cases.at(shape, draw=draw, scenario="repeated")


@required
def test_after_a_related_call(plan: Plan) -> Iterator[Case]:
    """A call is correct after a similar call that a cache may confuse with it, or after NaN."""
    if plan.is_quick:
        return
    shapes, operands = plan.shapes.of("stateful"), plan.operation.operands
    # Each case has its own draw, so that it does not find its data in a cache already.
    for shape in shapes:
        for draw, scenario in enumerate(RELATED_CALLS):
            yield plan.cases.at(shape, data="wide", draw=draw, scenario=scenario)

    input_count = len(operands.factors) + len(operands.scales) + len(plan.optional_roles)
    for shape, changed_input in product(shapes, range(input_count)):
        yield plan.cases.at(
            shape,
            data="wide",
            draw=len(RELATED_CALLS) + changed_input,
            given=plan.optional_roles,
            scenario="after-one-other-operand",
            variant=changed_input,
        )

    # The neighbours are numbered: first each axis one step larger, then each one step smaller.
    for shape in shapes:
        directions = 2 if plan.operation.counts.cost(shape) < CHEAP else 1
        for neighbour in range(directions * len(shape.sizes)):
            yield plan.cases.at(shape, data="wide", scenario="after-a-neighbour", variant=neighbour)


@required
def test_after_a_loop(plan: Plan) -> Iterator[Case]:
    """A call is correct after many calls at the same addresses, and keeps their results intact."""
    if not plan.is_quick:
        for shape in plan.shapes.of("looped"):
            yield plan.cases.at(shape, scenario="after-a-loop")


@required
def test_autograd_modes(plan: Plan) -> Iterator[Case]:
    """A torch gradient is correct after a second forward pass, and if no other is required."""
    if plan.backend.arrays == "torch" and plan.operation.gradient:
        shapes = plan.shapes.of("mixed")[:1] + plan.shapes.of("round")[:1]
        for scenario, shape in product((SECOND_FORWARD, LONE_GRADIENT), shapes):
            yield plan.cases.at(shape, scenario=scenario, given=plan.optional_roles)


@required
def test_more_threads_than_cores(plan: Plan) -> Iterator[Case]:
    """A compiled kernel is correct with more OpenMP threads than cores, and when built with -O0."""
    if plan.takes_pointers and plan.backend.device == "cpu":
        for scenario in (*OPENMP_THREADS, UNOPTIMISED):
            for shape in plan.shapes.of("mixed", "deep", "round"):
                yield plan.cases.at(shape, scenario=scenario)
