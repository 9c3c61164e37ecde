"""Lists the calls at which a kernel may switch to another code path, with other arithmetic."""

from collections.abc import Iterator

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case

BATCHED_SHAPES = 8


def paths(plan: Plan) -> Iterator[Case]:
    """Yield one case for each code path that kernels commonly have.

    The cases cover small and large sizes, each layout, matrix-vector products, edge tiles, calls
    with C, long sums and batches. The precision tests run their data on each of them.
    """
    for shape in plan.shapes.of("paths"):
        yield from plan.cases.in_each_order(shape)
        plain = plan.cases.at(shape)
        yield plain.but(output="poison")
        yield plan.cases.at(shape, beta=1)
        yield from plan.cases.with_each_optional(plain)
    for shape in plan.shapes.of("mixed")[:2]:
        yield plan.cases.at(shape, alpha=2)
        for spacing in ("padded", "strided", "reversed"):
            yield plan.cases.at(shape).with_all(spacing=spacing)
        yield plan.cases.at(shape).with_all(placement="offset")
    for shape in plan.shapes.of("long-sums"):
        yield from plan.cases.in_each_order(shape)
        yield plan.cases.at(shape, beta=1)
    for shape in plan.shapes.sweep("batches")[:BATCHED_SHAPES] + plan.shapes.sweep("large-paths"):
        yield plan.cases.at(shape)
