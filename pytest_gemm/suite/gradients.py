"""Decides which gradients of a kernel are checked, and makes a suite for each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_gemm.kernels.autodiff import DIFFERENTIATING, GradientBinding
from pytest_gemm.model.case import BIAS, OUTPUT, SECOND
from pytest_gemm.model.dtypes import DTypes
from pytest_gemm.model.errors import Unsupported, UsageError, unknown
from pytest_gemm.runner.outcome import Status
from pytest_gemm.runner.scenarios import LONE_GRADIENT
from pytest_gemm.runner.session import Session
from pytest_gemm.suite.acceptance import first_cases
from pytest_gemm.suite.suite import Suite
from pytest_gemm.suite.variants import REAL_DTYPES


def gradient_roles(forward: Suite) -> list[str]:
    """Return the operands whose gradients are checked, and note the others as unchecked."""
    roles, plan = _roles_of_inputs(forward), forward.session.plan
    takes_c_as_an_input = OUTPUT in plan.roles and plan.binding.may_return
    if not (roles and takes_c_as_an_input):
        return roles
    if OUTPUT not in plan.operation.derivatives:
        forward.unchecked["the gradient of C"] = ""
        return roles
    if is_differentiable(plan.dtypes) and (reason := _why_no_gradient(forward.session, OUTPUT)):
        forward.unchecked["the gradient of C"] = reason
        return roles
    return [*roles, OUTPUT]


def _roles_of_inputs(forward: Suite) -> list[str]:
    """Return the inputs that have a gradient: all if `gradients` is declared, else by trial."""
    plan = forward.session.plan
    optional = sorted(plan.optional_roles.intersection(plan.operation.derivatives))
    roles, declared = [*plan.operation.operands.factors, *optional], plan.declaration.gradients
    if plan.backend.arrays not in DIFFERENTIATING:
        if declared:
            arrays = plan.backend.arrays
            raise UsageError(f"gradients need torch or JAX, and it takes {arrays} arrays")
        return []
    can_have_gradients = bool(plan.operation.derivatives) and is_differentiable(plan.dtypes)
    if declared or (plan.settings.case is not None and can_have_gradients):
        return roles
    if declared is False or not can_have_gradients or not forward.can_be_called:
        forward.unchecked["gradients"] = ""
        return []
    reasons = {role: _why_no_gradient(forward.session, role) for role in roles}
    if BIAS in reasons and reasons[SECOND]:  # The bias may be frozen along with the weight.
        reasons[BIAS] = reasons[SECOND]
    if all(reasons.values()):
        forward.unchecked["gradients"] = reasons[roles[0]]
    else:
        operands = plan.operation.operands
        missing = (role for role in roles if reasons[role])
        forward.unchecked |= {
            f"the gradient of {operands[role].label}": reasons[role] for role in missing
        }
    return [role for role in roles if not reasons[role]]


def with_gradients(forward: Sequence[Suite], roles: Sequence[str]) -> Iterator[Suite]:
    """Yield each forward suite, followed by the suites of its gradients.

    With `--gemm-case`, only the forward pass or the one gradient that the case names is yielded.
    """
    plan, worker = forward[0].session.plan, forward[0].worker
    case = plan.settings.case
    requested = case.gradient if case else None
    if requested is not None and requested not in roles:
        raise unknown("gradient", requested, roles, "" if roles else "gradients need torch or JAX")
    selected = [role for role in roles if not case or role == requested]
    for suite in forward:
        dtypes = suite.plan.dtypes
        if not requested:
            yield suite
        if roles and not is_differentiable(dtypes):
            suite.unchecked[f"gradients in {dtypes}"] = "they need one real, floating dtype"
            continue
        for role in selected:
            gradient = Suite(Session(worker, plan.but(dtypes=dtypes).differentiating(role)))
            gradient.forward_suite = suite
            yield gradient


def is_differentiable(dtypes: DTypes) -> bool:
    """Return whether A, B and C all have the same real floating-point dtype."""
    dtype = dtypes.a
    return dtype.name in REAL_DTYPES and dtype == dtypes.b == dtypes.c


def _why_no_gradient(session: Session, role: str) -> str:
    """Return why the kernel offers no gradient of its own for an operand, or "" if it does."""
    plan = session.plan.differentiating(role)
    assert isinstance(plan.binding, GradientBinding)
    plan = plan.but(binding=replace(plan.binding, may_return_none=role != BIAS))
    cases = first_cases(plan)
    if plan.has_a_backward:  # It may support only whole tiles, or only one gradient at a time.
        cases += [case.but(scenario=LONE_GRADIENT) for case in cases]
    else:
        cases = cases[:1]
    reasons = []
    for case in cases:
        try:
            outcome = session.under(plan).run(case)
        except Unsupported as limit:
            if plan.has_a_backward:
                raise
            return str(limit)
        if outcome.status is not Status.REFUSED or outcome.symptom is None:
            return ""
        reasons.append(outcome.symptom.reason)
    return reasons[0]
