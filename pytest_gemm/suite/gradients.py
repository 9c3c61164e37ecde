"""The suites of a kernel's gradients."""

from collections.abc import Iterator, Sequence

from pytest_gemm.adapters.autodiff import DIFFERENTIATING
from pytest_gemm.adapters.kernel import Description
from pytest_gemm.engine.plan import Plan
from pytest_gemm.engine.session import Session
from pytest_gemm.model.case import FACTORS, GRADIENT
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.suite.suite import Suite


def with_gradients(forward: Sequence[Suite]) -> Iterator[Suite]:
    """Each is followed by those of its gradients. A case that is given picks just one."""
    first = forward[0]
    plan, worker = first.session.plan, first.session.worker
    roles = [*FACTORS, *sorted(plan.extras)] if plan.declaration.gradients else []
    if roles and plan.dialect.arrays not in DIFFERENTIATING:
        raise UsageError(f"gradients need torch or JAX, and it takes {plan.dialect.arrays} arrays")
    case = plan.settings.case or ""
    asked = case.removeprefix(GRADIENT).partition(",")[0] if case.startswith(GRADIENT) else None
    if asked is not None and asked not in roles:
        raise unknown(
            "gradient", asked, roles, "" if roles else "add --gemm-declare gradients=true"
        )
    for suite in forward:
        formats = suite.plan.formats
        is_real = formats.a == formats.b == formats.c and not (
            formats.a.is_integer or formats.a.is_complex
        )
        suite.notes += _notes(plan, worker.description, is_real)
        yield from () if asked else [suite]
        for role in ([asked] if asked else [] if case else roles) if is_real else ():
            gradient = Suite(Session(worker, plan.but(formats=formats).differentiating(role)))
            gradient.forward = suite
            yield gradient


def _notes(plan: Plan, described: Description, is_real: bool) -> Iterator[str]:
    if not plan.declaration.gradients:
        if described.has_a_backward:
            yield "backward was not tried; add --gemm-declare gradients=true"
    elif not is_real:
        yield "gradients are tried only where operands and result have one real, floating format"
    elif plan.binding.needs_output and plan.binding.may_return:
        yield "the gradient of C was not tried"
