"""Counts what each call adds to a test's result."""

import numpy as np

from pytest_gemm.checks.examiner import Outcome, Status
from pytest_gemm.checks.plan import Plan
from pytest_gemm.model.formats import format_of
from pytest_gemm.model.results import CheckResult
from pytest_gemm.numerics.data import REAL
from pytest_gemm.suite.sensitivity import note_sensitivity


def tally(result: CheckResult, plan: Plan, outcome: Outcome) -> None:
    if outcome.status is Status.REFUSED:
        result.refused += 1
        result.refusals = sorted({*result.refusals, *_refused_features(plan, outcome)})
    elif outcome.status is not Status.UNCHECKED:
        result.run += outcome.calls
    if outcome.passed:
        note_sensitivity(result.sensitivity, outcome)
        case = outcome.case
        if case.data in REAL and case == plan.case(case.shape, data=case.data):
            result.rounding_errors += _error_in_roundoffs(plan, outcome)


def _refused_features(plan: Plan, outcome: Outcome) -> set[str]:
    """Named only where a case has one unusual feature, so that it must be the reason."""
    case = outcome.case
    features = {"empty shapes"} if plan.operation.is_empty(case.shape) else set()
    for role, layout in case.layouts.items():
        features |= {layout.order} - {plan.base_layouts[role].order}
        features |= {layout.spacing_family} - {"dense"}
    return features if len(features) == 1 else set()


def _error_in_roundoffs(plan: Plan, outcome: Outcome) -> list[list[float]]:
    """One row of `CheckResult.rounding_errors`, or none."""
    expectation, result = outcome.expectation, outcome.result
    if expectation is None or expectation.scale is None or result is None:
        return []
    output = format_of(result.dtype) or plan.formats.c
    unit = expectation.scale * max(output.precision.roundoff, plan.arithmetic.accumulate.roundoff)
    # Results near underflow or overflow say nothing about rounding.
    normal = unit > 2.0**output.precision.min_exponent * output.precision.roundoff
    judged = np.broadcast_to(
        normal & ~(expectation.unjudged | expectation.non_finite), result.shape
    )
    if not judged.any():
        return []
    with np.errstate(all="ignore"):
        ratios = (expectation.error(result) / unit, expectation.slack / unit)
    largest = (float(np.broadcast_to(one, result.shape)[judged].max()) for one in ratios)
    return [[plan.operation.length(outcome.case.shape), *largest]]
