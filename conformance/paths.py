"""The calls on which a kernel may switch to other code, and so to other arithmetic."""

from collections.abc import Iterator

from pytest_gemm.model.case import Case
from pytest_gemm.runner.plan import Plan


def paths(plan: Plan) -> Iterator[Case]:
    """Small and large, each layout, matrix-vector, edge tiles, with C, and long sums."""
    for shape in plan.shapes("paths"):
        yield from plan.in_each_order(shape)
        plain = plan.case(shape)
        yield plain.but(output="poison")
        yield plan.case(shape, beta=1)
        yield from plan.with_extras(plain)
    for shape in plan.shapes("mixed")[:2]:
        yield plan.case(shape, alpha=2)
        for spacing in ("padded", "strided", "reversed"):
            yield plan.case(shape).with_all(spacing=spacing)
        yield plan.case(shape).with_all(placement="offset")
    for shape in plan.shapes("long-sums"):
        yield from plan.in_each_order(shape)
        yield plan.case(shape, beta=1)
    yield from (plan.case(shape) for shape in plan.catalogue("batches")[:8])
    yield from (plan.case(shape) for shape in plan.catalogue("large-paths"))
