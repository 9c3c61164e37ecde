"""The sizes and the data of real workloads.

Tuned kernels choose among several code paths at medium sizes, and each path has its own arithmetic
and state. So these tests run each shape with several kinds of call.
"""

from collections.abc import Iterable, Iterator
from itertools import permutations, product
from random import Random

from pytest_gemm.cases.mutation import ShapeMutator
from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.data import STRUCTURED
from pytest_gemm.ops.data.exact import ALL_HIGHEST, HIGHEST_TIMES_LOWEST
from pytest_gemm.ops.data.special import RANDOM_ELEMENT, WHOLE_COLUMN, WHOLE_ROW
from pytest_gemm.suite.requirement import required

from .building import nontrivial_scalars, output_if_possible, with_every_operand

# These budgets are in cost units. Checking one tiny call costs one unit.
VARIATIONS_BUDGET = 20  # for each shape; a more expensive shape gets a variation only by chance
CONSTANTS_BUDGET = 3000
TABLES_BUDGET = 12_000

MAX_VARIATIONS = 2  # for each shape
LONG_INTEGER_SUM = 2**10  # products; past it, a sum of 8-bit integers may not fit in f32
SMALLEST_TABLE_KEY = 256  # A tuple of smaller numbers is more likely a tile than a tuned shape.
SMALLEST_CONSTANT = 5
SHAPES_PER_CONSTANT, MAX_SHAPES_FROM_CONSTANTS = 40, 200


def _variations(plan: Plan, plain: Case) -> list[Case]:
    """Return the other kinds of call that may follow a plain call at the same shape."""
    arithmetic = plan.arithmetic
    reordered = plan.cases.in_each_order(plain.shape)[1:]
    cases = [plain.but(layouts=case.layouts) for case in reordered]
    # The first of these has B transposed, as a linear layer does, so it is made twice as likely.
    cases.append(cases[0] if cases else plain)
    cases.append(plain.but(output=output_if_possible(plan)).with_all(spacing="padded"))
    cases.append(plain.but(scenario="after-other-data"))
    if arithmetic.is_integer:
        cases.append(plain.but(variant=HIGHEST_TIMES_LOWEST))
    else:
        cases.append(plain.but(data="nan-a", variant=WHOLE_ROW))
        cases.append(plain.but(data="nan-b", variant=WHOLE_COLUMN))
        has_inner_sum = plan.operation.contraction.factorings(plain.shape)[0].inner > 1
        if has_inner_sum and not arithmetic.normwise:
            cases.append(plain.but(data="cancelling"))
    return list(filter(plan.cases.admits, cases))


def _several_calls_at(plan: Plan, shapes: Iterable[Shape]) -> Iterator[Case]:
    """Yield, for each shape, a call with every argument, a plain call, and a few variations."""
    rng, counts = Random(plan.settings.seed), plan.operation.counts
    data = "extremes" if plan.arithmetic.is_integer else "wide"
    alpha, beta = nontrivial_scalars(plan)
    for shape in shapes:
        plain = plan.cases.at(shape, data=data, output=rng.choice(plan.cases.outputs))
        scaled = plain.but(alpha=alpha, beta=beta)
        # This call comes first, because a kernel may tune itself on its first call at a size.
        if scaled != plain or plan.optional_roles:
            yield with_every_operand(plan, scaled.but(data="wide"))
        yield plain
        if plan.arithmetic.is_integer and counts.sum_length(shape) > LONG_INTEGER_SUM:
            yield plain.but(variant=ALL_HIGHEST)
        variations = _variations(plan, plain)
        affordable = int(VARIATIONS_BUDGET / counts.cost(shape) + rng.random())  # rounds at random
        yield from rng.sample(variations, min(affordable, len(variations), MAX_VARIATIONS))


@required
def test_sizes_in_combination(plan: Plan) -> Iterator[Case]:
    """Each combination of small, medium and large axes is correct, both aligned and ragged."""
    yield from _several_calls_at(plan, plan.shapes.sweep("middle", "middle-batches"))


@required
def test_layers_of_real_models(plan: Plan) -> Iterator[Case]:
    """The layers of well-known models are correct, whole and sharded, and so are nearby shapes."""
    shapes = plan.shapes.sweep("models")
    yield from _several_calls_at(plan, shapes)
    if plan.arithmetic.is_integer:
        return
    # A code path that pads a filter or a tile with zeros spreads NaN to other outputs.
    for shape in shapes:
        if plan.operation.counts.cost(shape) < VARIATIONS_BUDGET / 4:
            for draw in range(2):
                yield plan.cases.at(shape, data="nan-a", variant=RANDOM_ELEMENT, draw=draw)


@required
def test_around_its_own_constants(plan: Plan) -> Iterator[Case]:
    """The result is correct at sizes at and near the integers in the kernel's own code."""
    if plan.is_quick or plan.shapes.listed is not None:
        return
    yield from _several_calls_at(plan, _affordable(plan, _from_tables(plan), TABLES_BUDGET))
    yield from _several_calls_at(plan, _affordable(plan, _from_constants(plan), CONSTANTS_BUDGET))


def _affordable(plan: Plan, shapes: Iterable[Shape], budget: float) -> Iterator[Shape]:
    """Yield shapes until their costs use up a budget. None may take more than a fifth of it."""
    largest_cost = budget / 5
    for shape in plan.shapes.fitted(filter(plan.operation.shapes.is_possible, shapes)):
        if (cost := plan.operation.counts.cost(shape)) <= min(largest_cost, budget):
            budget -= cost
            yield shape


def _from_tables(plan: Plan) -> Iterator[Shape]:
    """Yield the shapes that each tuple in the code may stand for, as the key of a tuning table."""
    axes = plan.operation.shapes.axes
    if not axes.summed:
        return
    names = dict.fromkeys((axes.summed, *reversed(axes.output)))
    keys = [row for row in plan.constants.rows if max(row) >= SMALLEST_TABLE_KEY]
    for base, key in product(plan.shapes.of("mixed")[:1], keys):
        for chosen_axes in permutations(names, len(key)):
            yield base.resized(dict(zip(chosen_axes, key, strict=True)))


def _from_constants(plan: Plan) -> Iterator[Shape]:
    """Yield random shapes that have some axes at or near the integers in the code."""
    sizes = [size for size in plan.constants.sizes if size >= SMALLEST_CONSTANT]
    mutator = ShapeMutator(plan)
    for _ in range(min(SHAPES_PER_CONSTANT * len(sizes), MAX_SHAPES_FROM_CONSTANTS)):
        if shape := mutator.around(sizes):
            yield shape


@required
def test_data_with_structure(plan: Plan) -> Iterator[Case]:
    """Sparse rows, blocks of zeros, repeated rows, and tiny and huge values are all correct."""
    if plan.is_quick:
        return
    for shape in plan.shapes.of("structured"):
        for data, form_count in STRUCTURED.items():
            if data == "far-from-one" and (plan.arithmetic.is_integer or plan.arithmetic.normwise):
                continue
            for form in range(form_count):
                yield plan.cases.at(shape, data=data, variant=form)
