"""Bits that are lost after the operands are read: in each product, or in the finished result."""

import numpy as np

from pytest_gemm.checks.examiner import Outcome
from pytest_gemm.checks.fingerprint.widths import selectors
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.model.formats import INNER_PRECISIONS, Precision
from pytest_gemm.numerics.data.probes import FLAT
from pytest_gemm.numerics.rounding import magnitude, round_to, widened

_FEWEST_TERMS = 8  # with fewer, a narrow accumulator or narrow operands could look the same


def of_result(inquiry: Inquiry) -> str | None:
    """A right sum that passes through a narrower format than the array it is returned in."""
    plan = inquiry.plan
    shapes = [one for one in plan.shapes("mixed") if plan.operation.length(one) >= _FEWEST_TERMS]
    if plan.arithmetic.is_integer or not shapes:
        return None
    control = inquiry.case.but(shape=shapes[0], data="normal", variant=0, bits=0, mode="once")
    for name in ("bf16", "f16", "f32"):
        narrow = INNER_PRECISIONS[name]
        fits = narrow.bits < plan.formats.c.bits and _is_rounded(inquiry.outcome, narrow)
        if fits and _is_rounded(inquiry.failure(control), narrow):
            return f"the result passes through {name} ({narrow.bits} bits)"
    return None


def _is_rounded(outcome: Outcome | None, narrow: Precision) -> bool:
    if outcome is None or outcome.result is None or outcome.expectation is None:
        return False
    got, expected = widened(outcome.result), outcome.expectation
    allowed = expected.slack + 2 * narrow.roundoff * magnitude(expected.value)
    with np.errstate(invalid="ignore"):
        return bool((round_to(got, narrow) == got).all() and (expected.error(got) <= allowed).all())


def of_products(inquiry: Inquiry) -> str | None:
    """For a path on which each operand alone keeps its bits."""
    path = inquiry.case.but(alpha=1, variant=FLAT, bits=0)
    failure = inquiry.failure(path.but(data="products"))
    if failure is None or failure.expectation is None:
        return None
    if not all(map(inquiry.examiner.passes, selectors(path, FLAT, 0))):
        return None
    return "products lose bits, although each operand is kept whole"
