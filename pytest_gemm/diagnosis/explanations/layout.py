"""Explainers for a failure that needs certain strides, addresses or batch axes."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pytest_gemm.diagnosis.explanations.evidence import Evidence
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.layouts import Layout, extent_of
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.ops.operands import Operand
from pytest_gemm.runner.scenarios import SCENARIOS

Strides = tuple[int, ...]  # in elements

_MOST_ELEMENTS_SPANNED = 2**24  # by a misreading that is replayed


def assumes_alignment(evidence: Evidence) -> Explanation | None:
    placements = evidence.inquiry.placements
    labels = [evidence.operand(role).label for role in placements if placements[role] == "offset"]
    if not labels:
        return None
    return Explanation(f"it assumes an aligned address for {' and '.join(labels)}")


def inputs_share_memory(evidence: Evidence) -> Explanation | None:
    if not evidence.inquiry.inputs_share_memory:
        return None
    return Explanation(SCENARIOS[evidence.inquiry.case.scenario].diagnosis)


def needs_a_batch(evidence: Evidence) -> Explanation | None:
    """Explain a bug of this kind that fails in the base layout, which leaves only the batch."""
    return None if evidence.inquiry.unusual_roles else Explanation("it is wrong on a batch")


def misreads_strides(evidence: Evidence) -> Explanation | None:
    """Find the strides with which the kernel really reads one input, by replaying each guess."""
    inquiry = evidence.inquiry
    operands, roles = inquiry.plan.operation.operands, inquiry.unusual_roles
    # The kernel does not get a packed factor in the shape that the problem holds it in.
    is_packed = inquiry.plan.declaration.pack
    replayable = operands.scales if is_packed else (*operands.factors, *operands.scales)
    if len(roles) != 1 or roles[0] not in replayable:
        return None
    mismatch = inquiry.mismatch(evidence.example.case.but(gaps="zero", data="integers"))
    if mismatch is None:
        return None
    operand = operands[roles[0]]
    layout, values = mismatch.case.layouts[operand.role], mismatch.problem.operands[operand.role]
    for how, strides in _misreadings(operand, layout, values.shape).items():
        if _span(values.shape, strides) > _MOST_ELEMENTS_SPANNED:
            continue
        misread = _read_with(values, layout.strides(values.shape), strides)
        if mismatch.fits_operands(**{operand.role: misread}):
            return Explanation(f"{_subject_and_verb(operand)} read {how}")
    return None


def needs_unusual_layouts(evidence: Evidence) -> Explanation:
    """Name the layouts without which the case passes."""
    facts = []
    for role in evidence.inquiry.unusual_roles:
        layout = evidence.inquiry.case.layouts[role]._replace(placement="inside")
        facts.append(f"{_subject_and_verb(evidence.operand(role))} {layout.describe()}")
    return Explanation(f"it is wrong when {' and '.join(facts)}")


def _subject_and_verb(operand: Operand) -> str:
    return f"{operand.label} {'are' if operand.has_plural_label else 'is'}"


def _misreadings(operand: Operand, layout: Layout, shape: ArrayShape) -> dict[str, Strides]:
    """Return the wrong strides that kernels often use, each under its description."""
    its = "their" if operand.has_plural_label else "its"
    true = layout.strides(shape)
    unsigned = tuple(map(abs, true))
    if len(shape) < 2:
        return {
            f"as contiguous, whatever {its} stride": Layout().strides(shape),
            f"with the sign of {its} stride dropped": unsigned,
        }
    inner_axis = layout.axes_outward(len(shape))[0]
    return {
        f"as dense and row-major, whatever {its} strides": Layout().strides(shape),
        f"as dense and column-major, whatever {its} strides": Layout("col").strides(shape),
        f"with the signs of {its} strides dropped": unsigned,
        "with an inner stride of 1": (*true[:inner_axis], 1, *true[inner_axis + 1 :]),
        f"with {its} two strides exchanged": (*true[:-2], true[-1], true[-2]),
    }


def _span(shape: ArrayShape, strides: Strides) -> int:
    return extent_of(shape, strides).span


def _read_with(values: Array, true: Strides, assumed: Strides) -> Array:
    """Store an operand among zeros with its true strides, and return what the assumed ones read."""
    margin = _span(values.shape, true) + _span(values.shape, assumed)
    from_first_element = np.zeros(2 * margin, values.dtype)[margin:].view(f"V{values.itemsize}")

    def view(strides: Strides) -> Array:
        in_bytes = [stride * values.itemsize for stride in strides]
        return as_strided(from_first_element, values.shape, in_bytes).view(values.dtype)

    view(true)[...] = values
    return view(assumed).copy()
