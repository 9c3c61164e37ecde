"""Past 16-bit grids, 32-bit offsets, and the thresholds at which other code takes over."""

import random
from collections.abc import Iterator

from pytest_gemm.cases.memory import fits_in_memory, fits_periodically
from pytest_gemm.cases.mutation import ShapeMutator
from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import PERIODIC, Case
from pytest_gemm.model.settings import Level
from pytest_gemm.ops.shape_space import Catalogue
from pytest_gemm.runner.scenarios.periodic import periodic_axis
from pytest_gemm.suite.requirement import required

RANDOM_CASES = 4000
MOST_RANDOM_COST = 500


def _with_each_operand_transposed(plan: Plan, name: Catalogue) -> Iterator[Case]:
    for shape in plan.shapes.sweep(name):
        # Both at once adds little to each alone, and these cases are the slow ones.
        yield from plan.cases.in_each_order(shape)[: 1 if plan.is_quick else 3]
        if plan.operation.counts.elements(shape) < 2**22:
            yield plan.cases.at(shape, alpha=2, beta=3)
            yield plan.cases.at(shape, output="poison").with_one(
                "c", order=plan.operation.interface.orders[1]
            )


@required
def test_one_long_axis(plan: Plan) -> Iterator[Case]:
    """Each axis may be longer than a 16-bit index or a launch grid allows."""
    yield from _with_each_operand_transposed(plan, "long-axis")


@required
def test_several_large_axes(plan: Plan) -> Iterator[Case]:
    """Products that are large enough for threads and other algorithms are right."""
    yield from _with_each_operand_transposed(plan, "large")


@required
def test_random_search(plan: Plan) -> Iterator[Case]:
    """Shapes, layouts and scalars drawn from the seed are right. Small is as likely as large."""
    if plan.settings.level < Level.THOROUGH or plan.shapes.listed is not None:
        return
    rng = random.Random(plan.settings.seed)
    layouts = {role: plan.layouts.of(role) for role in plan.layouts.strided_roles}

    mutator = ShapeMutator(plan, rng, MOST_RANDOM_COST)
    for _ in range(RANDOM_CASES):
        if shape := mutator.anywhere():
            case = plan.cases.at(shape, output=rng.choice(plan.cases.outputs))
            for role, choices in layouts.items():
                if choices and rng.random() < 0.4:
                    case = case.laid_out({role: rng.choice(choices)})
            if "alpha" in plan.roles:
                case = case.but(alpha=rng.choice((1, 2)))
            if "beta" in plan.roles and case.output != "absent":
                case = case.but(beta=rng.choice((0, 1, 3)))
            yield case.but(
                given=frozenset(role for role in sorted(plan.optional_roles) if rng.random() < 0.5)
            )


@required
def test_operands_past_two_gigabytes(plan: Plan) -> Iterator[Case]:
    """Offsets past 32 bits are right, where the machine has the memory to try them."""
    for shape in plan.shapes.sweep("huge"):
        if fits_in_memory(plan.operation.counts.elements(shape), plan.formats):
            yield plan.cases.at(shape)


@required
def test_operands_past_2_31_elements(plan: Plan) -> Iterator[Case]:
    """Indices past 31 bits are right, where the machine can hold such an operand twice."""
    for wanted in plan.operation.shapes.catalogue("past-2-31", plan.settings.level):
        shape = plan.shapes.limits.fit(wanted)
        elements = plan.operation.counts.elements(shape)
        case = plan.cases.at(shape, scenario=PERIODIC).with_all(placement="inside")
        if (
            elements > 2**31
            and fits_periodically(elements, plan.formats)
            and periodic_axis(plan, shape)
        ):
            yield from [case] if plan.shapes.listed is None else ()
