"""Tells low precision from wrong values, in a dtype that was not declared.

A kernel may compute such a dtype in anything down to bf16. So a failure that bf16 arithmetic could
explain is only reported, and the short pass starts again on data that is exact even in bf16.
"""

from dataclasses import replace

from pytest_gemm.engine.outcome import Outcome
from pytest_gemm.engine.plan import Plan
from pytest_gemm.engine.session import Session
from pytest_gemm.model.case import Case
from pytest_gemm.model.formats import INNER_PRECISIONS, format_of
from pytest_gemm.model.symptom import Sign
from pytest_gemm.numerics.data import PLAIN
from pytest_gemm.numerics.data.draw import Rule
from pytest_gemm.numerics.expectation import expect

# The other data families probe precision or range.
_DATA = {*PLAIN, "normal", "positive", "nan-a", "nan-b"}


def lowered(plan: Plan) -> Plan:
    """Return the plan under the lowest precision that passes."""
    bits = min(INNER_PRECISIONS["bf16"].bits, plan.formats.a.bits)
    return plan.assigning(f"multiply={bits} accumulate={bits}")


def applies_to(case: Case) -> bool:
    return case.data in _DATA


def could_explain(plan: Plan, failure: Outcome) -> bool:
    """Return whether the wrong values are within the error bound of the lowest precision."""
    problem, result = failure.problem, failure.result
    if failure.sign is not Sign.WRONG_VALUE or problem is None or result is None:
        return False
    if not applies_to(failure.case):
        return True
    output = format_of(result.dtype)
    assert output
    bounded = replace(problem, arithmetic=lowered(plan).arithmetic, rule=Rule.BOUNDED)
    return not expect(bounded, output).wrong(result).any()


def describe(session: Session, failure: Outcome) -> str:
    """Return which part of the arithmetic is narrow, or else what was seen."""
    from pytest_gemm.diagnosis.explanations.precision import shortfall
    from pytest_gemm.diagnosis.inquiry import Inquiry

    inquiry = Inquiry(session, failure, avoids=lambda case: False)
    found = shortfall(inquiry)
    return found.explanation.message if found else inquiry.symptom.summary
