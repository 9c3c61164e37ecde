"""Every way to ask a library for a product gives it: interfaces, conjugates, configurations."""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import FACTORS, OUTPUT, Case
from pytest_gemm.model.shapes import Shape
from pytest_gemm.suite.requirement import required

from .paths import paths


def _in_every_order(plan: Plan, shape: Shape) -> Iterator[Case]:
    for of_a, of_b, of_c in product(plan.operation.interface.orders, repeat=3):
        case = plan.cases.at(shape).with_one("a", order=of_a).with_one("b", order=of_b)
        yield case.with_one("c", order=of_c)


def _scaled_and_padded(plan: Plan, case: Case) -> Case:
    alpha, beta = (1 + 1j, 2 - 1j) if plan.arithmetic.is_complex else (2, 3)
    return case.but(alpha=alpha, beta=beta).with_all(spacing="padded")


def _through_a_second_interface(plan: Plan) -> Iterator[Case]:
    for shape in plan.shapes.sweep("each-axis", "corners", "vectors", "blocks", "empty", "large"):
        yield plan.cases.at(shape)
    for shape in plan.shapes.of("mixed", "deep", "empty"):
        for case in _in_every_order(plan, shape):
            yield from (case, _scaled_and_padded(plan, case))
    for shape, role in product(plan.shapes.of("mixed"), FACTORS):
        yield plan.cases.at(shape, data=f"nan-{role}")
        yield plan.cases.at(shape).with_all(placement="start")
    for path in paths(plan):
        if path == plan.cases.at(path.shape):
            yield from (path.but(data=data) for data in ("selector-a", "selector-b", "cancelling"))


@required
def test_other_interfaces(plan: Plan) -> Iterator[Case]:
    """A library's second interface gets the same shapes, orders, scalars and probes right."""
    for route in plan.dialect.routes:
        if not (route.conjugated or route.is_a_configuration):
            yield from (case.but(route=route.name) for case in _through_a_second_interface(plan))


@required
def test_conjugate_transposes(plan: Plan) -> Iterator[Case]:
    """A factor that is transposed may be conjugated too. For real numbers that changes nothing."""
    shapes = (
        plan.shapes.of("mixed", "deep")
        if plan.arithmetic.is_complex
        else plan.shapes.of("mixed")[:2]
    )
    for route, shape in product(plan.dialect.routes, shapes):
        roles = route.conjugated
        for case in _in_every_order(plan, shape):
            if roles and all(
                case.layouts[role].order != case.layouts[OUTPUT].order for role in roles
            ):
                yield case.but(route=route.name)
                yield _scaled_and_padded(plan, case).but(route=route.name)


@required
def test_every_configuration(plan: Plan) -> Iterator[Case]:
    """Each configuration that an autotuner may choose is right, on ragged and on round sizes.

    Triton compiles again for a size of 1 and for a multiple of 16. These shapes keep to two such
    classes, whatever their number.
    """
    for route in plan.dialect.routes:
        if route.is_a_configuration:
            for shape in plan.shapes.of("configurations"):
                yield plan.cases.at(shape, route=route.name).with_all(placement="inside")
