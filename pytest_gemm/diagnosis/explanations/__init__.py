"""Causes, by kind of fault. Each is tested on the kernel before it is stated."""

import numpy as np

from pytest_gemm.diagnosis.conditions import Survey
from pytest_gemm.diagnosis.elimination import SHAPE
from pytest_gemm.diagnosis.explanations import layout, precision, scaling, terms
from pytest_gemm.diagnosis.inquiry import Inquiry, mismatch_in
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.data import SUBNORMAL
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.runner.wording import describe_data


def explain(
    inquiry: Inquiry,
    kind: str,
    shortfall: precision.Shortfall | None,
    survey: Survey | None,
    example: Outcome,
) -> Explanation | None:
    """The confirmed cause, if there is one. It must hold for `example` too."""
    if shortfall:
        return precision.explain(inquiry, shortfall)
    if kind == "memory":
        return layout.of_memory(inquiry)
    if kind == "layout":
        return layout.explain(inquiry, example)
    if inquiry.sign is not Sign.WRONG_VALUE:
        return Explanation(inquiry.symptom.summary)
    if kind == SHAPE and survey:
        operation = inquiry.plan.operation
        for explainer in operation.explainers:
            if explainer.needs_smallest_case and (found := explainer.explain(operation, inquiry)):
                return found
        message = terms.explain(inquiry, survey, example) or layout.uninitialised(inquiry)
        return Explanation(message) if message else None
    if kind == "scaling":
        return scaling.explain(inquiry, survey, example)
    if kind == "special-values":
        return _of_special_values(inquiry)
    if kind == "data":
        what = describe_data(inquiry.plan, inquiry.case)
        return Explanation(f"it is wrong on {what}, and right on dense random data")
    if kind == "quantisation":
        what = describe_data(inquiry.plan, inquiry.case)
        return Explanation(f"it is wrong on {what}, and right on small codes with plain scales")
    if kind == "activation":
        return Explanation("the activation is wrong on some sums, though not on every path")
    if kind == "empty":
        case, operands = inquiry.case, inquiry.plan.operation.operands
        left = ["beta · C"] * bool(case.beta) + [
            operands[role].label for role in sorted(case.given)
        ]
        return Explanation(f"an empty sum does not give {' plus '.join(left) or 0}")
    if kind == "precision":
        vague = "it is less accurate than its formats allow"
        is_plain = not inquiry.plan.operation.operands.encoded
        return Explanation((is_plain and precision.of_products(inquiry)) or vague)
    fault = SCENARIOS[inquiry.case.scenario].diagnosis
    return Explanation(fault) if fault else None


def _of_special_values(inquiry: Inquiry) -> Explanation:
    mismatch, case = mismatch_in(inquiry.outcome), inquiry.case
    assert mismatch
    what, values = describe_data(inquiry.plan, case), mismatch.wrong_values
    if case.data in SUBNORMAL:
        return Explanation(f"{what} are {'wrong' if values.any() else 'flushed to zero'}")
    if (mismatch.expectation.non_finite & mismatch.wrong).any():
        return Explanation(f"{what} gives a finite result")
    if np.isfinite(values).any():
        return Explanation(f"{what} changes other outputs")
    if case.alpha == 0:
        return Explanation(f"{what} reaches the result although alpha is 0")
    return Explanation(f"{what} spreads to outputs that do not depend on it")
