"""Explainers for a kernel whose arithmetic keeps too few bits."""

from dataclasses import replace

import numpy as np

from pytest_gemm.diagnosis.explanations.evidence import Evidence
from pytest_gemm.diagnosis.inquiry import Inquiry, mismatch_in
from pytest_gemm.diagnosis.shortfall import Shortfall
from pytest_gemm.fingerprint import widths
from pytest_gemm.model.dtypes import INNER_PRECISIONS
from pytest_gemm.ops.data.probes import FLAT
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.wording import describe_layouts

_INT16_LIMITS = (-(2**15), 2**15 - 1)


def measured_shortfall(evidence: Evidence) -> Explanation | None:
    """State the measured shortfall, with the summed axis and the layout if it needs those."""
    inquiry, shortfall = evidence.inquiry, evidence.shortfall
    if shortfall is None:
        return None
    plan, explanation = inquiry.plan, shortfall.explanation
    is_in_the_accumulator = shortfall.key == "accumulate"
    if is_in_the_accumulator and plan.arithmetic.is_integer:
        explanation = _narrow_integer_sums(inquiry, shortfall)
    parts = [explanation.message]
    sum_axes = plan.operation.contraction.sum_axes(inquiry.case.shape)
    long_axes = [name for name, length in sum_axes.items() if length > 1]
    if is_in_the_accumulator and len(sum_axes) > 1 and len(long_axes) == 1:
        parts.append(f"along the {long_axes[0]} axis")
    if _passes_in_another_order(inquiry):
        parts.append(f"with {_layouts_in_words(inquiry)}")
    return replace(explanation, message=", ".join(parts))


def rounded_products(evidence: Evidence) -> Explanation | None:
    """Explain a code path on which each factor alone keeps its bits, and their product does not."""
    inquiry = evidence.inquiry
    if inquiry.plan.operation.operands.encoded:
        return None  # The probes need factors that can hold any value.
    base_case = inquiry.case.but(alpha=1, variant=FLAT, bits=0)
    failure = inquiry.failure(base_case.but(data="products"))
    if failure is None or failure.expectation is None:
        return None
    if not all(map(inquiry.session.passes, widths.selectors(base_case, FLAT, 0))):
        return None
    return Explanation("products lose bits, although each operand keeps all of its own")


def inaccurate(evidence: Evidence) -> Explanation:
    return Explanation("it is less accurate than its dtypes allow")


def _narrow_integer_sums(inquiry: Inquiry, shortfall: Shortfall) -> Explanation:
    """Say how large integer sums go wrong.

    They also fail when an operand is clamped, so the wrong values themselves must show the width.
    """
    mismatch = mismatch_in(inquiry.outcome)
    assert mismatch
    wrong, expected = mismatch.wrong_values, mismatch.expectation.value[mismatch.wrong]
    bits_with_sign = shortfall.value.bits + 1
    if np.isin(wrong, _INT16_LIMITS).all():
        return Explanation("sums of products saturate at 16 bits")
    if not ((wrong - expected) % 2**bits_with_sign).any():
        return replace(shortfall.explanation, message=f"sums wrap around at {bits_with_sign} bits")
    if shortfall.value == INNER_PRECISIONS["f32"] and (wrong.astype(np.float32) == wrong).all():
        return shortfall.explanation
    return Explanation("it is wrong on large integers, and correct on small ones")


def _passes_in_another_order(inquiry: Inquiry) -> bool:
    """Return whether the case passes with its factors in some other memory order."""
    plan, case = inquiry.plan, inquiry.case
    for reordered in plan.cases.in_each_order(case.shape):
        layouts = {role: reordered.layouts[role] for role in plan.operation.operands.factors}
        other = case.laid_out(layouts).with_all(placement="inside")
        if inquiry.may_try(other) and inquiry.session.passes(other):
            return True
    return False


def _layouts_in_words(inquiry: Inquiry) -> str:
    """Return words such as "column-major operands", or "A row-major, B column-major"."""
    plan = inquiry.plan
    passed = plan.layouts.passed(inquiry.case)
    layouts = {passed[role] for role in plan.layouts.strided_roles if role in passed}
    description = describe_layouts(plan, inquiry.case)
    return f"{description} operands" if len(layouts) == 1 else description
