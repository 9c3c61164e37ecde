"""Explainers for a kernel that touches or returns memory which is not its own."""

from pytest_gemm.diagnosis.explanations.evidence import Evidence
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.process import FRESH_BYTE

_BY_PLACEMENT = {"end": "past the end of", "start": "before the start of"}
_FEWEST_BYTES = 4  # A narrower element could equal the pattern of fresh memory by chance.


def stray_access(evidence: Evidence) -> Explanation | None:
    """Repeat the symptom of an access that was seen directly, as by a changed canary."""
    inquiry = evidence.inquiry
    return Explanation(inquiry.symptom.summary) if inquiry.sign is Sign.STRAY_ACCESS else None


def read_past_an_end(evidence: Evidence) -> Explanation | None:
    """Explain a failure that needs an operand to lie against a protected page."""
    for role, placement in evidence.inquiry.placements.items():
        if placement in _BY_PLACEMENT:
            # Away from the page the case passed with its canaries intact, so this is a read.
            message = f"it reads {_BY_PLACEMENT[placement]} {evidence.operand(role).label}"
            return Explanation(message, notes=["the values are correct where that memory exists"])
    return None


def uses_the_gaps(evidence: Evidence) -> Explanation:
    """Explain a failure that goes away when zeros lie between and around the elements."""
    note = "it is correct when that memory holds zeros, and wrong when it holds NaN"
    return Explanation("it uses memory outside its operands", notes=[note])


def uninitialised_result(evidence: Evidence) -> Explanation | None:
    """Explain wrong outputs that consist of the bytes which the worker's malloc hands out."""
    result, wrong = evidence.inquiry.outcome.result, evidence.inquiry.outcome.wrong
    if result is None or wrong is None or result.itemsize < _FEWEST_BYTES:
        return None
    if set(result[wrong].tobytes()) != {FRESH_BYTE}:
        return None
    return Explanation("the result holds uninitialised memory, as from `empty` or malloc")
