"""Real kernels choose their paths in the middle, and each path has its own arithmetic and state."""

from collections.abc import Iterable, Iterator
from itertools import cycle, islice, permutations, product
from random import Random

from pytest_gemm.model.case import Case
from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Shape
from pytest_gemm.numerics.data import STRUCTURED
from pytest_gemm.numerics.data.special import COLUMN, ROW
from pytest_gemm.runner.plan import Plan
from pytest_gemm.runner.steering import effort_of
from pytest_gemm.suite.forms import Forms
from pytest_gemm.suite.requirement import required, steered

# All in tiny calls.
FOR_VARIATIONS = 20  # of one shape; a dearer shape has one only by chance
FOR_CONSTANTS = 3000
FOR_TABLES = 12_000
FOR_PATHS = {Level.STANDARD: 20_000, Level.THOROUGH: 200_000}
MOST_ON_A_PATH, IN_A_ROW = 300, 4  # cases


def _variations(plan: Plan, plain: Case) -> list[Case]:
    orders = [plain.but(layouts=one.layouts) for one in plan.in_each_order(plain.shape)[1:]]
    every = [
        *orders,
        orders[0] if orders else plain,  # a linear layer's
        plain.but(output=plan.outputs[-1]).with_all(spacing="padded"),
        plain.but(mode="after-other-data"),
    ]
    if plan.arithmetic.is_integer:
        every.append(plain.but(variant=3))
    else:
        every += [plain.but(data="nan-a", variant=ROW), plain.but(data="nan-b", variant=COLUMN)]
    if plan.operation.factorings(plain.shape)[0].inner > 1 and not plan.arithmetic.is_integer:
        every += [] if plan.arithmetic.normwise else [plain.but(data="cancelling")]
    return list(filter(plan.admits, every))


def _crossed(plan: Plan, shapes: Iterable[Shape]) -> Iterator[Case]:
    """A plain call, one with the scalars and extras, and as many variations as its size allows."""
    rng, data = Random(plan.settings.seed), "extremes" if plan.arithmetic.is_integer else "wide"
    alpha, beta = (2 if "alpha" in plan.roles else 1), (3 if "beta" in plan.roles else 0)
    for shape in shapes:
        plain = plan.case(shape, data=data, output=rng.choice(plan.outputs))
        scaled = plain.but(alpha=alpha, beta=beta or plain.beta, given=plan.extras)
        if scaled != plain:  # first, since a kernel may tune itself on its first call at a size
            yield scaled.but(data="wide", output=plan.outputs[-1])
        yield plain
        if plan.arithmetic.is_integer and plan.operation.length(shape) > 2**10:
            yield plain.but(variant=1)  # bytes of one sign, whose sums are past a float's 24 bits
        others = _variations(plan, plain)
        count = int(FOR_VARIATIONS / plan.operation.cost(shape) + rng.random())
        yield from rng.sample(others, min(count, len(others), 2))


@required
def test_sizes_in_combination(plan: Plan) -> Iterator[Case]:
    """Each combination of small, middling and large axes is right, aligned and ragged."""
    yield from _crossed(plan, plan.catalogue("middle", "middle-batches"))


@required
def test_layers_of_real_models(plan: Plan) -> Iterator[Case]:
    """The layers of well-known models are right, whole and split, and so are their neighbours."""
    yield from _crossed(plan, plan.catalogue("models"))
    # A path that pads a filter or a tile with zeros spreads NaN.
    for shape in [] if plan.arithmetic.is_integer else plan.catalogue("models"):
        if plan.operation.cost(shape) < FOR_VARIATIONS / 4:
            yield from (plan.case(shape, data="nan-a", variant=2, draw=draw) for draw in range(2))


@required
def test_around_its_own_constants(plan: Plan) -> Iterator[Case]:
    """Sizes at and around the whole numbers in the kernel's own code are right."""
    if not plan.is_quick and plan.own_shapes is None:
        yield from _crossed(plan, _affordable(plan, _from_tables(plan), FOR_TABLES))
        yield from _crossed(plan, _affordable(plan, _from_constants(plan), FOR_CONSTANTS))


def _affordable(plan: Plan, shapes: Iterable[Shape], effort: float) -> Iterator[Shape]:
    largest = effort / 5
    for shape in plan.fitted(filter(plan.operation.is_possible, shapes)):
        if (cost := plan.operation.cost(shape)) <= min(largest, effort):
            effort -= cost
            yield shape


def _from_tables(plan: Plan) -> Iterator[Shape]:
    """A row of numbers may be the key of a tuned shape."""
    axes = plan.operation.tile_axes
    for base, row in product(plan.shapes("mixed")[:1], plan.constants.rows):
        for chosen in permutations(axes[::-1], len(row)) if max(row) >= 256 else ():
            yield base._replace(**dict(zip(chosen, row, strict=True)))


def _from_constants(plan: Plan) -> Iterator[Shape]:
    rng, sizes = Random(plan.settings.seed), [one for one in plan.constants.sizes if one > 4]
    for _ in range(min(40 * len(sizes), 200)):
        shape = plan.operation.shape_anywhere(rng)
        for axis in rng.sample(list(plan.operation.lengths(shape)), rng.randint(1, 3)):
            size = rng.choice(sizes)
            near = (size, size, size, size - 1, size + 1, 2 * size, 2 * size + 3, size + size // 2)
            shape = shape._replace(**{axis: rng.choice(near)})
        yield plan.limits.fit(shape)


@required
def test_data_with_structure(plan: Plan) -> Iterator[Case]:
    """Sparse rows, blocks of zeros and repeated rows are right, and so are tiny and huge values."""
    has_a_range = not (plan.arithmetic.is_integer or plan.arithmetic.normwise)
    for shape in [] if plan.is_quick else plan.shapes("structured"):
        for data, variants in STRUCTURED.items():
            if has_a_range or data != "far-from-one":
                yield from (plan.case(shape, data=data, variant=one) for one in range(variants))


@steered
def test_each_of_its_own_paths(plan: Plan, paths: list[list[Case]], forms: Forms) -> Iterator[Case]:
    """Each path through a Python kernel's code is right, in every form of call."""
    rng, left = Random(plan.settings.seed), float(FOR_PATHS[plan.level])
    for index, found in enumerate(paths):
        end = left - left / (len(paths) - index)
        for case in islice(_on_one_path(plan, found, forms, rng), MOST_ON_A_PATH):
            if left > end and plan.admits(case):
                left -= effort_of(plan, case)
                yield case


def _on_one_path(plan: Plan, found: list[Case], forms: Forms, rng: Random) -> Iterator[Case]:
    """Other shapes and other forms take turns, since a dear path has room for few of either."""
    usual = [*_crossed(plan, [forms.plain.shape]), forms.plain.but(mode="after-other-data")]
    others = iter([*usual, *forms.in_turns(rng)])
    # Several forms in a row at one shape meet a cache whose key leaves one of them out.
    cheapest = (case for case in cycle(found[: -(-len(found) // 2)]) for _ in range(IN_A_ROW))
    for case in found:
        yield case.but(data="wide") if case.data == "integers" else case
        for form in islice(others, 2):
            yield forms.laid_over(next(cheapest), form)
    yield from map(forms.laid_over, cheapest, others)
