"""Tells low precision from wrong values, in a dtype that was not declared.

A kernel may compute such a dtype with as few bits as bf16 has, and in a range as small as that of
f16. An error that this could explain gets only a note. Since that tolerance would hide a dropped
product, the short pass is then repeated on data that is exact even in bf16.
"""

from dataclasses import replace
from math import prod

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.dtypes import INNER_PRECISIONS, Array, Precision, dtype_of
from pytest_gemm.model.symptom import Sign
from pytest_gemm.numerics.rounding import magnitude, widened
from pytest_gemm.ops.data import PLAIN
from pytest_gemm.ops.problem import Problem, Rule
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.session import Session

# Every other kind of data probes precision or range.
_DATA_FOR_ANY_PRECISION = {*PLAIN, "normal", "positive", "nan-a", "nan-b"}
_F16 = INNER_PRECISIONS["f16"]


def lowered(plan: Plan) -> Plan:
    """Return the plan with the lowest precision that is tolerated declared."""
    bits = _lowest_bits(plan)
    return plan.assigning(f"multiply={bits} accumulate={bits}")


def applies_to(case: Case) -> bool:
    """Return whether a case is still worth running at the lowest precision."""
    return case.data in _DATA_FOR_ANY_PRECISION


def could_explain(plan: Plan, failure: Outcome) -> bool:
    """Return whether the wrong values are within the error bound of the lowest precision."""
    problem, result = failure.problem, failure.result
    may_be_rounding = failure.sign is Sign.WRONG_VALUE and not plan.arithmetic.is_integer
    if not may_be_rounding or problem is None or result is None:
        return False
    result_dtype = dtype_of(result.dtype)
    assert result_dtype
    lowest = Precision(_lowest_bits(plan), min_exponent=_F16.min_exponent)
    arithmetic = replace(plan.arithmetic, declared_multiply=lowest, declared_accumulate=lowest)
    lenient = replace(problem, arithmetic=arithmetic, rule=Rule.SPARSE)
    wrong = lenient.expect(result_dtype).wrong(result)
    if _may_overflow_f16(problem):
        wrong = wrong & np.isfinite(widened(result))
    return not wrong.any()


def describe(session: Session, failure: Outcome) -> str:
    """Return which part of the arithmetic is narrow, or else the first wrong value."""
    # The import is slow, and a kernel that passes should not wait for it.
    from pytest_gemm.diagnosis.inquiry import Inquiry
    from pytest_gemm.diagnosis.shortfall import find_shortfall

    inquiry = Inquiry(session, failure, avoids=lambda case: False)
    shortfall = find_shortfall(inquiry)
    return shortfall.explanation.message if shortfall else inquiry.symptom.summary


def _may_overflow_f16(problem: Problem) -> bool:
    sum_length = problem.operation.counts.sum_length(problem.case.shape)
    largest_sum = prod(map(_largest_finite, problem.factors)) * sum_length
    largest_input = max(map(_largest_finite, problem.operands.values()))
    return bool(max(largest_input, largest_sum) > 2.0**_F16.max_exponent)


def _largest_finite(values: Array) -> float:
    sizes = magnitude(values)
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _lowest_bits(plan: Plan) -> int:
    return min(INNER_PRECISIONS["bf16"].bits, plan.dtypes.a.bits)
