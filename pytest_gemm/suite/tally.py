"""Adds each case's outcome to the result of its test.

Besides the counts, it records the *sensitivity* of the cases that passed: how small a bug they
would have shown. That is measured, and not assumed. The expected sums are changed as the bug would
change them, and the case counts only if the comparison rejects them.
"""

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.dtypes import Array, Precision, dtype_of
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
_LARGEST_COUNTED = 2**22  # elements; counting the products costs as much as the oracle


def tally(result: CheckResult, plan: Plan, outcome: Outcome) -> None:
    """Add one outcome to a test's counts, rejections, sensitivity and rounding errors."""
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
        is_plain_real_data = case.data in REAL and case == plan.cases.at(case.shape, data=case.data)
        if is_plain_real_data and (row := _rounding_error(plan, outcome)):
            result.rounding_errors.append(row)


def _refused_inputs(plan: Plan, outcome: Outcome) -> str:
    """Name the kind of input that was rejected. If a case has one unusual feature, it is that."""
    case = outcome.case
    features = {"empty shapes"} if plan.operation.counts.is_empty(case.shape) else set()
    unusual = plan.layouts.unusual_roles(case)
    where = " in the output" if unusual == [OUTPUT] else ""
    for role in unusual:
        layout = case.layouts[role]
        if layout.order != plan.layouts.base[role].order:
            features.add(f"{ORDERS[layout.order]} order{where}")
        if layout.spacing_family != "dense":
            features.add(_SPACINGS[layout.spacing_family] + where)
    if not features:
        return f"some shapes in {plan.name}"
    return features.pop() if len(features) == 1 else MIXED_LAYOUTS


def _rounding_error(plan: Plan, outcome: Outcome) -> list[float] | None:
    """Return K, the largest error and the largest tolerance, or None if no output is usable.

    The last two are in units of u·|A||B|, where u is the unit roundoff.
    """
    expectation, result = outcome.expectation, outcome.result
    if expectation is None or expectation.scale is None or result is None:
        return None
    output = (dtype_of(result.dtype) or plan.dtypes.c).precision
    unit = expectation.scale * max(output.roundoff, plan.arithmetic.accumulate.roundoff)
    # Results near underflow or overflow say nothing about rounding.
    is_normal = unit > 2.0**output.min_exponent * output.roundoff
    is_judged = ~(expectation.unjudged | expectation.non_finite)
    usable = np.broadcast_to(is_normal & is_judged, result.shape)
    if not usable.any():
        return None
    with np.errstate(all="ignore"):
        ratios = (expectation.error(result) / unit, expectation.tolerance / unit)
    largest = (float(np.broadcast_to(ratio, result.shape)[usable].max()) for ratio in ratios)
    return [plan.operation.counts.sum_length(outcome.case.shape), *largest]


def _note_sensitivity(sensitivity: Sensitivity, outcome: Outcome) -> None:
    """Raise the recorded sensitivity, if this passing case would have shown a smaller bug."""
    problem, expectation, result = outcome.problem, outcome.expectation, outcome.result
    if problem is None or expectation is None or result is None:
        return
    case, counts, arithmetic = problem.case, problem.operation.counts, problem.arithmetic
    if case.bits or case.alpha != 1 or counts.is_empty(case.shape):
        return
    if case.data == "integers" and counts.sum_length(case.shape) > sensitivity.longest_sum:
        longest = _longest_sum(problem, expectation, result)
        if longest > sensitivity.longest_sum:
            sensitivity.longest_sum, sensitivity.longest_sum_at = longest, str(case.shape)
    elif case.data in SELECTORS and not arithmetic.is_integer:
        known_bits = sensitivity.operand_bits
        sensitivity.operand_bits = _operand_bits(problem, expectation, result, known_bits)
    elif case.data == "cancelling" and _rejects(expectation, np.zeros(result.shape), result):
        # In any order, too narrow an accumulator loses the small products beside the large ones.
        sensitivity.accumulator_bits = min(arithmetic.accumulate.bits, arithmetic.widest_probe)


def _longest_sum(problem: Problem, expectation: Expectation, result: Array) -> int:
    """Return the length of the longest sum in which one lost product would have been seen.

    No product is zero, so losing one changes its sum by at least one unit.
    """
    if problem.operation.counts.elements(problem.case.shape) > _LARGEST_COUNTED:
        return 0
    a, b = (factor != 0 for factor in problem.factors)
    if not (a.all() and b.all()):
        return 0
    lengths = problem.contract(a, b, count_product)  # Padding makes some sums shorter.
    rejects_more = _wrong_outputs(expectation, expectation.sums + problem.unit, result)
    rejects_less = _wrong_outputs(expectation, expectation.sums - problem.unit, result)
    return int(lengths.max(initial=0, where=rejects_more & rejects_less))


def _operand_bits(problem: Problem, expectation: Expectation, result: Array, known: int) -> int:
    """Return the most bits that this case shows an operand to keep, and at least `known`.

    Each output is one element of the operand times a power of two, so rounding the expected sums is
    the same as rounding the operand.
    """
    for bits in range(fewest_operand_bits(problem.arithmetic), max(known, 1), -1):
        if _rejects(expectation, round_to(expectation.sums, Precision(bits - 1)), result):
            return bits
    return known


def _rejects(expectation: Expectation, sums: Array, result: Array) -> bool:
    return bool(_wrong_outputs(expectation, sums, result).any())


def _wrong_outputs(expectation: Expectation, sums: Array, result: Array) -> Array:
    """Return a mask of the outputs that would be wrong, had the kernel computed these sums.

    The sums go through the epilogue, and are stored in the dtype of the kernel's real result.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        return expectation.wrong(expectation.finished(sums).astype(result.dtype))
