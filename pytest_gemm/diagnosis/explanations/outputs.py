"""Explainers that say which outputs are wrong, and what those hold."""

from pytest_gemm.diagnosis.explanations.evidence import Evidence
from pytest_gemm.diagnosis.explanations.places import NounPhrase, wrong_outputs
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.experiments import Explanation, Mismatch

_SOME_OUTPUTS = NounPhrase("some outputs", is_plural=True)


def writes_outside_the_mask(evidence: Evidence) -> Explanation | None:
    """Explain a kernel that changes what it must leave alone, such as a syrk's other triangle."""
    output = evidence.operand(OUTPUT)
    if output.mask is None or (mismatch := evidence.example_on_integers) is None:
        return None
    if (mismatch.wrong & output.mask(mismatch.case.shape)).any():
        return None
    return Explanation(f"it changes elements of {output.label} that it must leave untouched")


def left_unfinished(evidence: Evidence) -> Explanation | None:
    """Explain outputs that are never written, are left as zeros, or miss the activation."""
    mismatch = evidence.example_on_integers
    if mismatch is None or not (fate := _fate_of_outputs(evidence, mismatch)):
        return None
    return Explanation((wrong_outputs(evidence, mismatch) or _SOME_OUTPUTS).that_is(fate))


def wrong_in_one_place(evidence: Evidence) -> Explanation | None:
    """Say where the wrong outputs lie, when nothing is known about their values."""
    mismatch = evidence.example_on_integers
    place = wrong_outputs(evidence, mismatch) if mismatch else None
    return Explanation(place.that_is("wrong")) if place else None


def _fate_of_outputs(evidence: Evidence, mismatch: Mismatch) -> str | None:
    if prefilled := evidence.inquiry.mismatch(mismatch.case.but(output="finite")):
        old_values = widened(prefilled.problem.operands[OUTPUT])[prefilled.wrong]
        if (prefilled.wrong_values == old_values).all():
            return "never written"
    if mismatch.problem.arithmetic.activation and mismatch.fits_activation(None):
        return "left without the activation"
    # Zeros also result when every product of a sum is dropped.
    may_be_empty_sums = mismatch.wrong.all() or evidence.block_size(evidence.inquiry.axes.summed)
    return None if may_be_empty_sums or mismatch.wrong_values.any() else "left as zeros"
