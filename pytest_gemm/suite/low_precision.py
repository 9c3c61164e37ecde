"""Tells low precision from wrong values, in a dtype that was not declared.

A kernel may compute such a dtype with as few bits as bf16 has, and in a range as small as that of
f16. An error that this could explain is only reported. Since that tolerance would hide a lost
product, the short pass is then repeated on data that is exact even in bf16.
"""

from dataclasses import replace
from math import prod

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.formats import INNER_PRECISIONS, Array, Precision, format_of
from pytest_gemm.model.symptom import Sign
from pytest_gemm.numerics.rounding import magnitude, widened
from pytest_gemm.ops.data import PLAIN
from pytest_gemm.ops.problem import Rule
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.session import Session

# The other data families probe precision or range.
_DATA = {*PLAIN, "normal", "positive", "nan-a", "nan-b"}


def lowered(plan: Plan) -> Plan:
    """Return the plan under the lowest precision that passes."""
    bits = _lowest_bits(plan)
    return plan.assigning(f"multiply={bits} accumulate={bits}")


def applies_to(case: Case) -> bool:
    return case.data in _DATA


def could_explain(plan: Plan, failure: Outcome) -> bool:
    """Return whether the wrong values are within the error bound of the lowest precision."""
    problem, result = failure.problem, failure.result
    is_inexact = failure.sign is Sign.WRONG_VALUE and not plan.arithmetic.is_integer
    if not is_inexact or problem is None or result is None:
        return False
    f16, output = INNER_PRECISIONS["f16"], format_of(result.dtype)
    assert output
    lowest = Precision(_lowest_bits(plan), min_exponent=f16.min_exponent)
    arithmetic = replace(plan.arithmetic, declared_multiply=lowest, declared_accumulate=lowest)
    wrong = replace(problem, arithmetic=arithmetic, rule=Rule.SPARSE).expect(output).wrong(result)
    largest = [_largest_finite(operand) for operand in problem.operands.values()]
    largest_sum = prod(map(_largest_finite, problem.factors)) * plan.operation.counts.sum_length(
        problem.case.shape
    )
    may_overflow = max(*largest, largest_sum) > 2.0**f16.max_exponent
    return not (wrong & np.isfinite(widened(result)) if may_overflow else wrong).any()


def _largest_finite(values: Array) -> float:
    sizes = magnitude(values)
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _lowest_bits(plan: Plan) -> int:
    return min(INNER_PRECISIONS["bf16"].bits, plan.formats.a.bits)


def describe(session: Session, failure: Outcome) -> str:
    """Return which part of the arithmetic is narrow, or else what was seen."""
    from pytest_gemm.diagnosis.explanations.precision import shortfall
    from pytest_gemm.diagnosis.inquiry import Inquiry

    inquiry = Inquiry(session, failure, avoids=lambda case: False)
    found = shortfall(inquiry)
    return found.explanation.message if found else inquiry.symptom.summary
