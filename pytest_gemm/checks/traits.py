"""Behaviour that is reported for every kernel, and required only of one that promises it."""

from collections.abc import Iterator

from pytest_gemm.checks.paths import orders
from pytest_gemm.checks.plan import Plan
from pytest_gemm.model.case import Case


def _rounding_data(plan: Plan) -> str:
    """Data whose last bits depend on the order of summation."""
    return "extremes" if plan.arithmetic.is_integer else "noise"


def _plain_calls(plan: Plan) -> Iterator[Case]:
    """Every shape in the base layout, and the first small and deep ones in every order."""
    yield from map(plan.case, plan.shapes("mixed", "deep"))
    for shape in dict.fromkeys(plan.shapes("mixed")[:1] + plan.shapes("deep")[:1]):
        yield from list(orders(plan, shape))[1:]


def _floating_calls(plan: Plan) -> Iterator[Case]:
    yield from () if plan.arithmetic.is_integer else _plain_calls(plan)


def deterministic(plan: Plan) -> Iterator[Case]:
    for case in _plain_calls(plan):
        yield case.but(data=_rounding_data(plan), mode="repeated")


def batch_invariant(plan: Plan) -> Iterator[Case]:
    for shape in plan.shapes("mixed", "deep"):
        if plan.operation.first_rows(shape, 1):
            for case in orders(plan, shape):
                yield case.but(data=_rounding_data(plan), mode="smaller-batch")


def alpha_zero(plan: Plan) -> Iterator[Case]:
    for case in _floating_calls(plan):
        for data in ("nan-a", "nan-b", "inf-a"):
            yield case.but(data=data, alpha=0)
            yield plan.case(case.shape, data=data, a=case.a, b=case.b, alpha=0, beta=2)


def zero_times_nan(plan: Plan) -> Iterator[Case]:
    for case in _floating_calls(plan):
        yield from (case.but(data="zero-times-nan", variant=operand) for operand in (0, 1))


def subnormal_inputs(plan: Plan) -> Iterator[Case]:
    for case in _floating_calls(plan):
        yield from (case.but(data="subnormal-inputs", variant=operand) for operand in (0, 1))


def subnormal_outputs(plan: Plan) -> Iterator[Case]:
    yield from (case.but(data="subnormal-outputs") for case in _floating_calls(plan))
