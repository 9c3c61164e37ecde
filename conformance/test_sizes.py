"""Large sizes: past 16-bit grids, 32-bit offsets, and the thresholds of other algorithms."""

import random
from collections.abc import Iterator, Mapping, Sequence

from pytest_gemm.cases.memory import fits_in_memory, fits_periodically
from pytest_gemm.cases.mutation import ShapeMutator
from pytest_gemm.cases.plan import Plan
from pytest_gemm.cases.shapes import ELEMENT_CAPS
from pytest_gemm.model.case import OUTPUT, PERIODIC, Case
from pytest_gemm.model.layouts import Layout
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.shape_space import Catalogue
from pytest_gemm.runner.scenarios.periodic import periodic_axis
from pytest_gemm.suite.requirement import required

RANDOM_CASES = 4000
MAX_RANDOM_COST = 500  # cost units
UNUSUAL_LAYOUT_CHANCE = 0.4  # for each operand of a random case
OPTIONAL_OPERAND_CHANCE = 0.5
MAX_ELEMENTS_FOR_MORE_CASES = 2**22


def _with_each_operand_transposed(plan: Plan, catalogue: Catalogue) -> Iterator[Case]:
    # These cases are slow, so A and B are each transposed alone, and never both at once.
    order_count = 1 if plan.is_quick else 3
    second_order = plan.operation.interface.orders[1]
    for shape in plan.shapes.sweep(catalogue):
        yield from plan.cases.in_each_order(shape)[:order_count]
        if plan.operation.counts.elements(shape) < MAX_ELEMENTS_FOR_MORE_CASES:
            yield plan.cases.at(shape, alpha=2, beta=3)
            yield plan.cases.at(shape, output="poison").with_one(OUTPUT, order=second_order)


def _shapes_with_many_tiles(plan: Plan) -> Iterator[Shape]:
    """Yield shapes at which a persistent GPU kernel reuses each of its buffers for another tile.

    Other kernels get that many tiles from one long axis. If a kernel takes only whole tiles, those
    shapes have been cut down, and they are too small for a grid that is fixed for a real GPU.
    """
    space, limits = plan.operation.shapes, plan.shapes.limits
    takes_whole_tiles = all(limits.multiple_of.get(axis, 1) > 1 for axis in space.axes.output)
    if plan.backend.device == "cpu" or not takes_whole_tiles or plan.shapes.listed is not None:
        return
    for shape in map(limits.fit, space.catalogue("many-tiles", plan.settings.level)):
        is_affordable = plan.operation.counts.elements(shape) <= ELEMENT_CAPS[Level.THOROUGH]
        if plan.shapes.accepts(shape) and is_affordable:
            yield shape


@required
def test_one_long_axis(plan: Plan) -> Iterator[Case]:
    """Each axis may be longer than a 16-bit index or a launch grid allows."""
    yield from _with_each_operand_transposed(plan, "long-axis")


@required
def test_several_large_axes(plan: Plan) -> Iterator[Case]:
    """Products that are large enough to use threads or another algorithm are correct."""
    yield from _with_each_operand_transposed(plan, "large")
    yield from map(plan.cases.at, _shapes_with_many_tiles(plan))


@required
def test_random_search(plan: Plan) -> Iterator[Case]:
    """Random shapes, layouts and scalars are correct. Small sizes are as likely as large ones."""
    if plan.settings.level < Level.THOROUGH or plan.shapes.listed is not None:
        return
    rng = random.Random(plan.settings.seed)
    layouts = {role: plan.layouts.of(role) for role in plan.layouts.strided_roles}
    mutator = ShapeMutator(plan, rng, MAX_RANDOM_COST)
    for _ in range(RANDOM_CASES):
        if shape := mutator.anywhere():
            yield _random_case(plan, shape, layouts, rng)


def _random_case(
    plan: Plan, shape: Shape, layouts: Mapping[str, Sequence[Layout]], rng: random.Random
) -> Case:
    case = plan.cases.at(shape, output=rng.choice(plan.cases.outputs))
    for role, choices in layouts.items():
        if choices and rng.random() < UNUSUAL_LAYOUT_CHANCE:
            case = case.laid_out({role: rng.choice(choices)})
    if "alpha" in plan.roles:
        case = case.but(alpha=rng.choice((1, 2)))
    if "beta" in plan.roles and case.output != "absent":
        case = case.but(beta=rng.choice((0, 1, 3)))
    given = [role for role in sorted(plan.optional_roles) if rng.random() < OPTIONAL_OPERAND_CHANCE]
    return case.but(given=frozenset(given))


@required
def test_operands_past_two_gigabytes(plan: Plan) -> Iterator[Case]:
    """Operands larger than 2 GiB are correct. This runs only if the machine has the memory."""
    for shape in plan.shapes.sweep("huge"):
        if fits_in_memory(plan.operation.counts.elements(shape), plan.dtypes):
            yield plan.cases.at(shape)


@required
def test_operands_past_2_31_elements(plan: Plan) -> Iterator[Case]:
    """Operands of more than 2³¹ elements are correct. This needs memory for two copies."""
    if plan.shapes.listed is not None:
        return
    for wanted in plan.operation.shapes.catalogue("past-2-31", plan.settings.level):
        shape = plan.shapes.limits.fit(wanted)
        elements = plan.operation.counts.elements(shape)
        can_run = fits_periodically(elements, plan.dtypes) and periodic_axis(plan, shape)
        if elements > 2**31 and can_run:
            yield plan.cases.at(shape, scenario=PERIODIC).with_all(placement="inside")
