"""Steps that several test files use to build their cases."""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import FIRST, OUTPUT, SECOND, Case


def output_if_possible(plan: Plan) -> str:
    """Return the value of `Case.output` that passes C, or "absent" if the kernel takes no C."""
    return plan.cases.outputs[-1]


def with_every_operand(plan: Plan, case: Case) -> Case:
    """Return a case that also passes C and every optional operand that the kernel takes."""
    return case.but(output=output_if_possible(plan), given=plan.optional_roles)


def nontrivial_scalars(plan: Plan) -> tuple[int, int]:
    """Return alpha = 2 and beta = 3. A scalar that the kernel does not take keeps its default."""
    alpha = 2 if "alpha" in plan.roles else 1
    default_beta = 1 if plan.binding.result == "accumulates" else 0
    beta = 3 if "beta" in plan.roles else default_beta
    return alpha, beta


def in_every_order(plan: Plan, case: Case) -> Iterator[Case]:
    """Yield a case with A, B and C in every combination of memory orders."""
    for order_a, order_b, order_c in product(plan.operation.interface.orders, repeat=3):
        reordered = case.with_one(FIRST, order=order_a).with_one(SECOND, order=order_b)
        yield reordered.with_one(OUTPUT, order=order_c)
