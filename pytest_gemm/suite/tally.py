"""What each call adds to a test's result, and how small a fault it could have shown."""

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.formats import Array, Precision, format_of
from pytest_gemm.model.layouts import ORDERS
from pytest_gemm.model.results import MIXED_LAYOUTS, CheckResult, Sensitivity
from pytest_gemm.numerics.bounds import fewest_operand_bits
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.numerics.products import count_product
from pytest_gemm.numerics.rounding import round_to
from pytest_gemm.ops.data import REAL, SELECTORS
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.outcome import Outcome, Status

_SPACINGS = {
    "padded": "padded rows",
    "strided": "steps of 2",
    "reversed": "negative strides",
    "broadcast": "strides of 0",
}
_LARGEST_COUNTED = 2**22  # elements; counting the terms costs as much as the oracle


def tally(result: CheckResult, plan: Plan, outcome: Outcome) -> None:
    if outcome.status is Status.REFUSED:
        result.refused += 1
        assert outcome.symptom
        result.refusals.setdefault(_refused_inputs(plan, outcome), outcome.symptom.reason)
    elif outcome.status is Status.LEFT_OUT:
        result.left_out += 1
    elif outcome.status is not Status.UNCHECKED:
        result.run += outcome.calls
    if outcome.passed:
        _note_sensitivity(result.sensitivity, outcome)
        case = outcome.case
        if case.data in REAL and case == plan.cases.at(case.shape, data=case.data):
            result.rounding_errors += _error_in_roundoffs(plan, outcome)


def _refused_inputs(plan: Plan, outcome: Outcome) -> str:
    """Name a case's one unusual feature, which must be why it was refused."""
    case = outcome.case
    features = {"empty shapes"} if plan.operation.counts.is_empty(case.shape) else set()
    for role in (unusual := plan.layouts.unusual_roles(case)):
        layout, where = case.layouts[role], " in the output" if unusual == [OUTPUT] else ""
        if layout.order != plan.layouts.base[role].order:
            features.add(f"{ORDERS[layout.order]} order{where}")
        if layout.spacing_family != "dense":
            features.add(_SPACINGS[layout.spacing_family] + where)
    if not features:
        return f"some shapes in {plan.name}"
    return features.pop() if len(features) == 1 else MIXED_LAYOUTS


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
        ratios = (expectation.error(result) / unit, expectation.tolerance / unit)
    largest = (float(np.broadcast_to(one, result.shape)[judged].max()) for one in ratios)
    return [[plan.operation.counts.sum_length(outcome.case.shape), *largest]]


def _note_sensitivity(seen: Sensitivity, outcome: Outcome) -> None:
    """A claim is earned by a passing case that would have failed."""
    problem, expectation, result = outcome.problem, outcome.expectation, outcome.result
    if problem is None or expectation is None or result is None:
        return
    case = problem.case
    if case.bits or case.alpha != 1 or problem.operation.counts.is_empty(case.shape):
        return
    if (
        case.data == "integers"
        and problem.operation.counts.sum_length(case.shape) > seen.longest_sum
    ):
        if (longest := _longest_sum(problem, expectation, result)) > seen.longest_sum:
            seen.longest_sum, seen.longest_sum_at = longest, str(case.shape)
    elif case.data in SELECTORS and not problem.arithmetic.is_integer:
        seen.operand_bits = _operand_bits(problem, expectation, result, seen.operand_bits)
    elif case.data == "cancelling" and _rejects(expectation, np.zeros(result.shape), result):
        # In any order, an accumulator that is too narrow loses small terms beside the large.
        arithmetic = problem.arithmetic
        seen.accumulator_bits = min(arithmetic.accumulate.bits, arithmetic.widest_probe)


def _longest_sum(problem: Problem, expectation: Expectation, result: Array) -> int:
    """The most terms in a sum that fails when it is off by one, which is the least a term is."""
    if problem.operation.counts.elements(problem.case.shape) > _LARGEST_COUNTED:
        return 0
    a, b = (factor != 0 for factor in problem.factors)
    if not (a.all() and b.all()):
        return 0
    terms = problem.contract(a, b, count_product)  # padding leaves some sums shorter
    unit = problem.unit
    up, down = (_wrong(expectation, expectation.sums + step, result) for step in (unit, -unit))
    return int(terms.max(initial=0, where=up & down))


def _operand_bits(problem: Problem, expectation: Expectation, result: Array, known: int) -> int:
    """A selected operand comes out times a power of two, so rounding it rounds the result."""
    for bits in range(fewest_operand_bits(problem.arithmetic), max(known, 1), -1):
        if _rejects(expectation, round_to(expectation.sums, Precision(bits - 1)), result):
            return bits
    return known


def _rejects(expectation: Expectation, values: Array, like: Array) -> bool:
    return bool(_wrong(expectation, values, like).any())


def _wrong(expectation: Expectation, values: Array, like: Array) -> Array:
    """The verdict on a kernel that had computed these sums, and stored them as this one did."""
    with np.errstate(over="ignore", invalid="ignore"):
        return expectation.wrong(expectation.finished(values).astype(like.dtype))
