"""Explainers that need no further experiment, and the hook for an operation's own."""

import numpy as np

from pytest_gemm.diagnosis.explanations.evidence import Evidence
from pytest_gemm.diagnosis.inquiry import mismatch_in
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.data import SUBNORMAL
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.runner.wording import describe_data, name_of_alpha


def no_values(evidence: Evidence) -> Explanation | None:
    """Repeat the symptom of a failure that is not a wrong value, such as an exception."""
    inquiry = evidence.inquiry
    return None if inquiry.sign is Sign.WRONG_VALUE else Explanation(inquiry.symptom.summary)


def by_the_operation(evidence: Evidence) -> Explanation | None:
    """Try those of the operation's own explainers that need the smallest case."""
    operation = evidence.inquiry.plan.operation
    for explainer in operation.explainers:
        if not explainer.needs_smallest_case:
            continue
        if explanation := explainer.explain(operation, evidence.inquiry):
            return explanation
    return None


def by_the_scenario(evidence: Evidence) -> Explanation | None:
    """State what is true of a kernel that fails only in this scenario."""
    message = SCENARIOS[evidence.inquiry.case.scenario].diagnosis
    return Explanation(message) if message else None


def special_values(evidence: Evidence) -> Explanation:
    """Say what becomes of a NaN, an infinity or a subnormal."""
    plan, case = evidence.inquiry.plan, evidence.inquiry.case
    mismatch = mismatch_in(evidence.inquiry.outcome)
    assert mismatch
    data, wrong_values = describe_data(plan, case), mismatch.wrong_values
    if case.data in SUBNORMAL:
        return Explanation(f"{data} are {'wrong' if wrong_values.any() else 'flushed to zero'}")
    if (mismatch.expectation.non_finite & mismatch.wrong).any():
        return Explanation(f"{data} gives a finite result")
    if np.isfinite(wrong_values).any():
        return Explanation(f"{data} changes other outputs")
    if case.alpha == 0:
        return Explanation(f"{data} reaches the result although {name_of_alpha(plan)} is 0")
    return Explanation(f"{data} spreads to outputs that do not depend on it")


def structured_data(evidence: Evidence) -> Explanation:
    data = describe_data(evidence.inquiry.plan, evidence.inquiry.case)
    return Explanation(f"it is wrong on {data}, and correct on dense random data")


def quantised_data(evidence: Evidence) -> Explanation:
    data = describe_data(evidence.inquiry.plan, evidence.inquiry.case)
    plain = "small quantised values with plain scales"
    return Explanation(f"it is wrong on {data}, and correct on {plain}")


def activation_on_some_paths(evidence: Evidence) -> Explanation:
    return Explanation("the activation is wrong on some sums, though not on every path")


def empty_sum(evidence: Evidence) -> Explanation:
    """Say what the result should be when there are no products."""
    case = evidence.inquiry.case
    addends = [f"beta · {evidence.operand(OUTPUT).label}"] if case.beta else []
    addends += [evidence.operand(role).label for role in sorted(case.given)]
    return Explanation(f"an empty sum does not give {' plus '.join(addends) or 0}")
