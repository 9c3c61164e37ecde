"""A call depends on its operands alone.

After every call of the suite, earlier results must be intact, and the processor's rounding and
flush modes must be as they were.
"""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.runner.scenarios import LONE_GRADIENT, OPENMP_THREADS, SECOND_FORWARD, UNOPTIMISED
from pytest_gemm.suite.requirement import required

CHEAP = 10  # tiny calls


@required
def test_new_data_at_an_old_address(plan: Plan) -> Iterator[Case]:
    """A call is right after one with other data at the same addresses."""
    for shape in plan.shapes.of("mixed", "deep", "round"):
        for output in plan.cases.outputs:
            yield plan.cases.at(shape, output=output, scenario="after-other-data")
        yield from plan.cases.with_each_optional(plan.cases.at(shape, scenario="after-other-data"))


@required
def test_every_repeat_is_right(plan: Plan) -> Iterator[Case]:
    """The same call is right three times in a row."""
    for shape in plan.shapes.of("mixed", "deep", "round"):
        for draw in range(1 if plan.is_quick else 3):
            yield plan.cases.at(shape, draw=draw, scenario="repeated")


@required
def test_after_a_related_call(plan: Plan) -> Iterator[Case]:
    """A call is right after one that a cache may take for it, or one that left NaN behind."""
    related = ("a-rounder-shape", "a-turned-shape", "other-geometry", "a-small-change", "nan")
    shapes = [] if plan.is_quick else plan.shapes.of("stateful")
    for shape, (draw, earlier) in product(shapes, enumerate(related)):
        yield plan.cases.at(shape, data="wide", draw=draw, scenario=f"after-{earlier}")
    inputs = (
        len(plan.operation.operands.factors)
        + len(plan.operation.operands.scales)
        + len(plan.optional_roles)
    )
    for shape, which in product(shapes, range(inputs)):
        case = plan.cases.at(
            shape, variant=which, draw=len(related) + which, given=plan.optional_roles
        )
        yield case.but(data="wide", scenario="after-one-other-operand")
    for shape in shapes:
        ways = 2 if plan.operation.counts.cost(shape) < CHEAP else 1
        for step in range(ways * len(shape.sizes)):
            yield plan.cases.at(shape, data="wide", variant=step, scenario="after-a-neighbour")


@required
def test_after_a_loop(plan: Plan) -> Iterator[Case]:
    """A call is right after many at the same addresses, and leaves their results as they were."""
    for shape in [] if plan.is_quick else plan.shapes.of("looped"):
        yield plan.cases.at(shape, scenario="after-a-loop")


@required
def test_autograd_modes(plan: Plan) -> Iterator[Case]:
    """A torch gradient is right when it alone is needed, and with two forward passes open."""
    if plan.dialect.arrays == "torch" and plan.suffix:
        shapes = plan.shapes.of("mixed")[:1] + plan.shapes.of("round")[:1]
        for mode, shape in product((SECOND_FORWARD, LONE_GRADIENT), shapes):
            yield plan.cases.at(shape, scenario=mode, given=plan.optional_roles)


@required
def test_more_threads_than_cores(plan: Plan) -> Iterator[Case]:
    """A compiled kernel is right with more OpenMP threads than cores, and without optimisation."""
    if plan.takes_pointers and plan.dialect.device == "cpu":
        for mode, shape in product(
            (*OPENMP_THREADS, UNOPTIMISED), plan.shapes.of("mixed", "deep", "round")
        ):
            yield plan.cases.at(shape, scenario=mode)
