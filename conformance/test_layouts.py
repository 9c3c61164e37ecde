"""Strides are honoured or refused, and never ignored."""

from collections.abc import Collection, Iterator
from itertools import combinations, product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.layouts import Layout
from pytest_gemm.model.shapes import Shape
from pytest_gemm.suite.requirement import required


def _passing(plan: Plan, shape: Shape, roles: Collection[str]) -> Case | None:
    """The plainest call that passes these operands, if the kernel takes them."""
    output = plan.cases.outputs[-1 if OUTPUT in roles else 0]
    case = plan.cases.at(shape, output=output, given=plan.optional_roles.intersection(roles))
    return case if plan.layouts.passed(case).keys() >= set(roles) else None


@required
def test_each_operand_alone(plan: Plan) -> Iterator[Case]:
    """Each operand may have any order and spacing, while the others are plain."""
    for shape, role in product(plan.shapes.of("mixed", "round-sums"), plan.layouts.strided_roles):
        if plain := _passing(plan, shape, [role]):
            yield from (plain.laid_out({role: layout}) for layout in plan.layouts.of(role))


@required
def test_operands_in_pairs(plan: Plan) -> Iterator[Case]:
    """Any two operands may have unusual layouts at once."""
    spacings = ("dense", "padded") if plan.is_quick else ("dense", "padded", "strided", "reversed")
    layouts = [
        Layout(order, spacing, plan.usual_placement)
        for order, spacing in product(plan.operation.interface.orders, spacings)
    ]
    for shape, roles in product(
        plan.shapes.of("mixed")[:2], combinations(plan.layouts.strided_roles, 2)
    ):
        if plain := _passing(plan, shape, roles):
            for pair in product(layouts, repeat=2):
                yield plain.laid_out(dict(zip(roles, pair, strict=True)))


@required
def test_all_operands_across_blocks(plan: Plan) -> Iterator[Case]:
    """Strides hold in the step from one tile to the next, and not only inside a tile."""
    for shape in plan.shapes.of("mixed", "deep") + (
        [] if plan.is_quick else plan.shapes.sweep("round")
    ):
        plain = plan.cases.at(shape, output=plan.cases.outputs[-1])
        for of_a, of_b, of_c in product(plan.operation.interface.orders, repeat=3):
            case = plain.with_one("a", order=of_a).with_one("b", order=of_b)
            case = case.with_one("c", order=of_c) if case.output != "absent" else case
            yield case
            yield case.with_all(spacing="padded")
        for spacing in ("padded-round", "strided", "reversed"):
            yield plain.with_all(spacing=spacing)


@required
def test_unaligned_operands(plan: Plan) -> Iterator[Case]:
    """An operand may start one element, or one declared alignment, off a round address."""
    for shape in plan.shapes.of("mixed", "round", "round-sums"):
        aligned = plan.cases.at(shape, output=plan.cases.outputs[-1]).with_all(placement="inside")
        yield aligned
        yield aligned.with_all(spacing="padded")  # only its first row is aligned
        yield aligned.with_all(placement="offset")
        yield from (
            aligned.with_one(role, placement="offset") for role in plan.layouts.passed(aligned)
        )


@required
def test_operands_on_one_buffer(plan: Plan) -> Iterator[Case]:
    """Both factors may lie on one buffer: A·A, A·Aᵀ, and A against part of itself."""
    for shape in plan.shapes.of("gram", "square"):
        for plain in (
            plan.cases.at(shape),
            plan.cases.at(shape, output="poison"),
            plan.cases.at(shape, beta=2),
        ):
            yield plain.but(scenario="a-times-a")
            for of_a, of_b in (("row", "col"), ("col", "row")):
                case = plain.with_one("a", order=of_a).with_one("b", order=of_b)
                yield case.but(scenario="a-times-a-transposed")
    for shape, mode in product(
        plan.shapes.of("mixed", "deep"), ("b-is-part-of-a", "a-is-part-of-b")
    ):
        yield from (case.but(scenario=mode) for case in plan.cases.in_each_order(shape))
