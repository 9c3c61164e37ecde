"""A kernel follows the strides of its operands, or rejects them. It must not ignore them."""

from collections.abc import Collection, Iterator
from itertools import combinations, product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import FIRST, OUTPUT, SECOND, Case
from pytest_gemm.model.layouts import Layout
from pytest_gemm.model.shapes import Shape
from pytest_gemm.suite.requirement import required

from .building import in_every_order, output_if_possible


def _case_with_operands(plan: Plan, shape: Shape, roles: Collection[str]) -> Case | None:
    """Return the plainest case that passes these operands, or None if the kernel lacks one."""
    case = plan.cases.at(shape, given=plan.optional_roles.intersection(roles))
    if OUTPUT in roles:
        case = case.but(output=output_if_possible(plan))
    return case if plan.layouts.passed(case).keys() >= set(roles) else None


@required
def test_each_operand_alone(plan: Plan) -> Iterator[Case]:
    """Each operand may have any memory order and strides, while the others are contiguous."""
    for shape, role in product(plan.shapes.of("mixed", "round-sums"), plan.layouts.strided_roles):
        if plain := _case_with_operands(plan, shape, [role]):
            for layout in plan.layouts.of(role):
                yield plain.laid_out({role: layout})


@required
def test_operands_in_pairs(plan: Plan) -> Iterator[Case]:
    """Any two operands may have unusual layouts at once."""
    spacings = ("dense", "padded") if plan.is_quick else ("dense", "padded", "strided", "reversed")
    layouts = [
        Layout(order, spacing, plan.usual_placement)
        for order, spacing in product(plan.operation.interface.orders, spacings)
    ]
    pairs_of_roles = combinations(plan.layouts.strided_roles, 2)
    for shape, roles in product(plan.shapes.of("mixed")[:2], pairs_of_roles):
        if plain := _case_with_operands(plan, shape, roles):
            for pair in product(layouts, repeat=2):
                yield plain.laid_out(dict(zip(roles, pair, strict=True)))


@required
def test_all_operands_across_blocks(plan: Plan) -> Iterator[Case]:
    """Strides are followed from one tile to the next, and not only inside a tile."""
    shapes = plan.shapes.of("mixed", "deep")
    if not plan.is_quick:
        shapes += plan.shapes.sweep("round")
    for shape in shapes:
        plain = plan.cases.at(shape, output=output_if_possible(plan))
        for case in in_every_order(plan, plain):
            if case.output == "absent":  # The order of C makes no difference then.
                case = case.with_one(OUTPUT, order=plain.layouts[OUTPUT].order)
            yield case
            yield case.with_all(spacing="padded")
        for spacing in ("padded-round", "strided", "reversed"):
            yield plain.with_all(spacing=spacing)


@required
def test_unaligned_operands(plan: Plan) -> Iterator[Case]:
    """An operand may start one element, or one declared alignment, past an aligned address."""
    for shape in plan.shapes.of("mixed", "round", "round-sums"):
        aligned = plan.cases.at(shape, output=output_if_possible(plan)).with_all(placement="inside")
        yield aligned
        yield aligned.with_all(spacing="padded")  # Only the first row is aligned.
        yield aligned.with_all(placement="offset")
        for role in plan.layouts.passed(aligned):
            yield aligned.with_one(role, placement="offset")


@required
def test_operands_on_one_buffer(plan: Plan) -> Iterator[Case]:
    """A and B may share one buffer, as in A·A, A·Aᵀ, and A times a part of itself."""
    for shape in plan.shapes.of("gram", "square"):
        for plain in (
            plan.cases.at(shape),
            plan.cases.at(shape, output="poison"),
            plan.cases.at(shape, beta=2),
        ):
            yield plain.but(scenario="a-times-a")
            for order_a, order_b in (("row", "col"), ("col", "row")):
                case = plain.with_one(FIRST, order=order_a).with_one(SECOND, order=order_b)
                yield case.but(scenario="a-times-a-transposed")
    for shape in plan.shapes.of("mixed", "deep"):
        for scenario in ("b-is-part-of-a", "a-is-part-of-b"):
            for case in plan.cases.in_each_order(shape):
                yield case.but(scenario=scenario)
