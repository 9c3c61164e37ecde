"""Every route to the same product gives the correct result.

A route is a second interface of a library (such as Fortran beside CBLAS), a conjugate transpose, or
one configuration of an autotuner.
"""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import FACTORS, OUTPUT, Case
from pytest_gemm.suite.requirement import required

from .building import in_every_order
from .paths import paths


def _scaled_and_padded(plan: Plan, case: Case) -> Case:
    alpha, beta = (1 + 1j, 2 - 1j) if plan.arithmetic.is_complex else (2, 3)
    return case.but(alpha=alpha, beta=beta).with_all(spacing="padded")


def _with_strided_vectors(plan: Plan, case: Case) -> Iterator[Case]:
    """Yield a case with each vector in each of its layouts, which sets the vector's increment."""
    for role in plan.layouts.strided_roles:
        if plan.operation.operands[role].is_vector:
            for layout in plan.layouts.of(role):
                yield _scaled_and_padded(plan, case).laid_out({role: layout})


def _through_a_second_interface(plan: Plan) -> Iterator[Case]:
    """Yield a sample of the other tests' cases, to be repeated through a second interface."""
    for shape in plan.shapes.sweep("each-axis", "corners", "vectors", "blocks", "empty", "large"):
        yield plan.cases.at(shape)
    for shape in plan.shapes.of("mixed", "deep", "empty"):
        for case in in_every_order(plan, plan.cases.at(shape)):
            yield case
            yield _scaled_and_padded(plan, case)
        for case in plan.cases.in_each_order(shape):
            yield from _with_strided_vectors(plan, case)
    for shape, role in product(plan.shapes.of("mixed"), FACTORS):
        yield plan.cases.at(shape, data=f"nan-{role}")
        yield plan.cases.at(shape).with_all(placement="start")
    for path in paths(plan):
        if path == plan.cases.at(path.shape):
            for data in ("selector-a", "selector-b", "cancelling"):
                yield path.but(data=data)


@required
def test_other_interfaces(plan: Plan) -> Iterator[Case]:
    """A library's second interface is correct for the same shapes, orders, scalars and data."""
    for route in plan.backend.routes:
        if not (route.conjugated or route.is_a_configuration):
            for case in _through_a_second_interface(plan):
                yield case.but(route=route.name)


@required
def test_conjugate_transposes(plan: Plan) -> Iterator[Case]:
    """A transposed factor may also be conjugated, which changes nothing for real numbers."""
    if plan.arithmetic.is_complex:
        shapes = plan.shapes.of("mixed", "deep")
    else:
        shapes = plan.shapes.of("mixed")[:2]
    routes = [route for route in plan.backend.routes if route.conjugated]
    for route, shape in product(routes, shapes):
        for case in in_every_order(plan, plan.cases.at(shape, route=route.name)):
            # BLAS conjugates only a transposed factor, which is one whose order differs from C's.
            order_c = case.layouts[OUTPUT].order
            if all(case.layouts[role].order != order_c for role in route.conjugated):
                yield case
                yield _scaled_and_padded(plan, case)
                yield from _with_strided_vectors(plan, case)


@required
def test_every_configuration(plan: Plan) -> Iterator[Case]:
    """Each configuration that an autotuner may choose is correct, at ragged and aligned sizes.

    Triton compiles a kernel again when a size is 1 or a multiple of 16. The shapes here fall into
    only two such classes, so each configuration is compiled twice.
    """
    for route in plan.backend.routes:
        if route.is_a_configuration:
            for shape in plan.shapes.of("configurations"):
                yield plan.cases.at(shape, route=route.name).with_all(placement="inside")
