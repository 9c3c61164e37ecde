"""Real kernels choose their paths in the middle, and each path has its own arithmetic and state."""

from collections.abc import Iterable, Iterator
from itertools import permutations, product
from random import Random

from pytest_gemm.cases.mutation import ShapeMutator
from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.data import STRUCTURED
from pytest_gemm.ops.data.special import COLUMN, ROW
from pytest_gemm.suite.requirement import required

# All in tiny calls.
FOR_VARIATIONS = 20  # of one shape; a dearer shape has one only by chance
FOR_CONSTANTS = 3000
FOR_TABLES = 12_000


def _variations(plan: Plan, plain: Case) -> list[Case]:
    orders = [plain.but(layouts=one.layouts) for one in plan.cases.in_each_order(plain.shape)[1:]]
    every = [
        *orders,
        orders[0] if orders else plain,  # a linear layer's
        plain.but(output=plan.cases.outputs[-1]).with_all(spacing="padded"),
        plain.but(scenario="after-other-data"),
    ]
    if plan.arithmetic.is_integer:
        every.append(plain.but(variant=3))
    else:
        every += [plain.but(data="nan-a", variant=ROW), plain.but(data="nan-b", variant=COLUMN)]
    if (
        plan.operation.contraction.factorings(plain.shape)[0].inner > 1
        and not plan.arithmetic.is_integer
    ):
        every += [] if plan.arithmetic.normwise else [plain.but(data="cancelling")]
    return list(filter(plan.cases.admits, every))


def _crossed(plan: Plan, shapes: Iterable[Shape]) -> Iterator[Case]:
    """A plain call, one with the scalars and extras, and as many variations as its size allows."""
    rng, data = Random(plan.settings.seed), "extremes" if plan.arithmetic.is_integer else "wide"
    alpha, beta = (2 if "alpha" in plan.roles else 1), (3 if "beta" in plan.roles else 0)
    for shape in shapes:
        plain = plan.cases.at(shape, data=data, output=rng.choice(plan.cases.outputs))
        scaled = plain.but(alpha=alpha, beta=beta or plain.beta, given=plan.optional_roles)
        if scaled != plain:  # first, since a kernel may tune itself on its first call at a size
            yield scaled.but(data="wide", output=plan.cases.outputs[-1])
        yield plain
        if plan.arithmetic.is_integer and plan.operation.counts.sum_length(shape) > 2**10:
            yield plain.but(variant=1)  # bytes of one sign, whose sums are past a float's 24 bits
        others = _variations(plan, plain)
        count = int(FOR_VARIATIONS / plan.operation.counts.cost(shape) + rng.random())
        yield from rng.sample(others, min(count, len(others), 2))


@required
def test_sizes_in_combination(plan: Plan) -> Iterator[Case]:
    """Each combination of small, middling and large axes is right, aligned and ragged."""
    yield from _crossed(plan, plan.shapes.sweep("middle", "middle-batches"))


@required
def test_layers_of_real_models(plan: Plan) -> Iterator[Case]:
    """The layers of well-known models are right, whole and split, and so are their neighbours."""
    yield from _crossed(plan, plan.shapes.sweep("models"))
    # A path that pads a filter or a tile with zeros spreads NaN.
    for shape in [] if plan.arithmetic.is_integer else plan.shapes.sweep("models"):
        if plan.operation.counts.cost(shape) < FOR_VARIATIONS / 4:
            yield from (
                plan.cases.at(shape, data="nan-a", variant=2, draw=draw) for draw in range(2)
            )


@required
def test_around_its_own_constants(plan: Plan) -> Iterator[Case]:
    """Sizes at and around the whole numbers in the kernel's own code are right."""
    if not plan.is_quick and plan.shapes.listed is None:
        yield from _crossed(plan, _affordable(plan, _from_tables(plan), FOR_TABLES))
        yield from _crossed(plan, _affordable(plan, _from_constants(plan), FOR_CONSTANTS))


def _affordable(plan: Plan, shapes: Iterable[Shape], budget: float) -> Iterator[Shape]:
    """Yield shapes until their costs use up a budget. None may take more than a fifth of it."""
    most = budget / 5
    for shape in plan.shapes.fitted(filter(plan.operation.shapes.is_possible, shapes)):
        if (cost := plan.operation.counts.cost(shape)) <= min(most, budget):
            budget -= cost
            yield shape


def _from_tables(plan: Plan) -> Iterator[Shape]:
    """Yield the shapes that each row of numbers may be the key of, in a table of tuned sizes."""
    axes = plan.operation.shapes.axes
    names = dict.fromkeys((axes.summed, *axes.output[::-1])) if axes.summed else {}
    for base, row in product(plan.shapes.of("mixed")[:1], plan.constants.rows):
        for chosen in permutations(names, len(row)) if max(row) >= 256 else ():
            yield base.resized(dict(zip(chosen, row, strict=True)))


def _from_constants(plan: Plan) -> Iterator[Shape]:
    mutator, sizes = ShapeMutator(plan), [size for size in plan.constants.sizes if size > 4]
    return filter(None, (mutator.around(sizes) for _ in range(min(40 * len(sizes), 200))))


@required
def test_data_with_structure(plan: Plan) -> Iterator[Case]:
    """Sparse rows, blocks of zeros and repeated rows are right, and so are tiny and huge values."""
    has_a_range = not (plan.arithmetic.is_integer or plan.arithmetic.normwise)
    for shape in [] if plan.is_quick else plan.shapes.of("structured"):
        for data, variants in STRUCTURED.items():
            if has_a_range or data != "far-from-one":
                yield from (plan.cases.at(shape, data=data, variant=one) for one in range(variants))
