"""The calls on which a kernel may switch to other code, and so to other arithmetic."""

from collections.abc import Iterator

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case


def paths(plan: Plan) -> Iterator[Case]:
    """Small and large, each layout, matrix-vector, edge tiles, with C, and long sums."""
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
    yield from (plan.cases.at(shape) for shape in plan.shapes.sweep("batches")[:8])
    yield from (plan.cases.at(shape) for shape in plan.shapes.sweep("large-paths"))
