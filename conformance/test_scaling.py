"""The result is alpha · A·B + beta · C + bias. At beta = 0, the old values of C are ignored."""

from collections.abc import Iterator
from itertools import product

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.suite.requirement import required

from .building import nontrivial_scalars, output_if_possible

# Pairs (alpha, beta). Each beta/alpha is exact, for kernels that compute
# alpha · (A·B + beta/alpha · C).
SCALARS = (
    *product((1, 0, 2), (0, 1, 3)),
    *((-1, -1), (-2, 0), (0.5, -1.5), (1, 0.5), (2, 2)),
    *((1 + 1j, 2 - 1j), (2j, 0), (1, 1j), (0, 1j), (1 + 1j, 1)),
)


@required
def test_alpha_and_beta(plan: Plan) -> Iterator[Case]:
    """Alpha and beta are applied, also when they are 0, 1, negative or complex."""
    if plan.roles & {"alpha", "beta"}:
        for shape, (alpha, beta) in product(plan.shapes.of("mixed", "deep"), SCALARS):
            yield plan.cases.at(shape, alpha=alpha, beta=beta, output=output_if_possible(plan))
            yield plan.cases.at(shape, alpha=alpha)


@required
def test_scalars_in_every_tile(plan: Plan) -> Iterator[Case]:
    """Alpha and beta are applied in edge tiles, in vector routines and with several blocks of K."""
    if not plan.roles & {"alpha", "beta"}:
        return
    alpha, beta = nontrivial_scalars(plan)
    for shape in plan.shapes.sweep("corners", "vectors", "blocks"):
        yield plan.cases.at(shape, alpha=alpha, beta=beta)
    for shape in plan.shapes.of("mixed", "deep"):
        for plain in plan.cases.in_each_order(shape):
            case = plain.but(alpha=alpha, beta=beta, output=output_if_possible(plan))
            yield case
            yield case.with_one(OUTPUT, order="col")
            yield case.with_one(OUTPUT, spacing="padded")


@required
def test_old_output_is_ignored(plan: Plan) -> Iterator[Case]:
    """At beta = 0, finite values in C are ignored. The other tests fill C with NaN."""
    for shape in plan.shapes.of("mixed", "deep"):
        yield plan.cases.at(shape, output="finite", beta=0)


@required
def test_bias(plan: Plan) -> Iterator[Case]:
    """The bias is added once to each output, in whole tiles and in ragged ones."""
    if not plan.optional_roles:
        return
    for shape in plan.shapes.of("mixed", "deep", "corners", "vectors", "blocks", "long-sums"):
        yield from plan.cases.with_each_optional(plan.cases.at(shape))
    for shape in plan.shapes.sweep("batches"):
        yield from plan.cases.with_each_optional(plan.cases.at(shape))
    for shape in plan.shapes.of("mixed", "deep"):
        for case in (
            *plan.cases.in_each_order(shape),
            plan.cases.at(shape, alpha=2),
            plan.cases.at(shape, beta=3),
            plan.cases.at(shape, output="poison"),
        ):
            yield from plan.cases.with_each_optional(case)
