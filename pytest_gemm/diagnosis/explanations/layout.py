"""How an operand's strides are misread, and which of its ends is overrun."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.formats import Array
from pytest_gemm.model.layouts import Layout, reach
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.experiments import Explanation
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.process import FRESH_BYTE
from pytest_gemm.runner.scenarios import SCENARIOS

_FARTHEST = 2**24  # elements that a replayed misreading may span
_EDGES = {"end": "past the end of", "start": "before the start of"}


def explain(inquiry: Inquiry, example: Outcome) -> Explanation:
    case, operands = inquiry.case, inquiry.plan.operation.operands
    labels = {role: operand.label for role, operand in operands.items()}
    unaligned = [labels[role] for role, one in inquiry.placements.items() if one == "offset"]
    if unaligned:
        return Explanation(f"it assumes a round address for {' and '.join(unaligned)}")
    if case.aliasing and case.aliasing.role != OUTPUT:
        return Explanation(SCENARIOS[case.scenario].diagnosis)
    roles = inquiry.unusual_roles
    if not roles:
        return Explanation("it is wrong on a batch")
    unpacked = (
        operands.scales if inquiry.plan.declaration.pack else (*operands.factors, *operands.scales)
    )
    if (
        len(roles) == 1
        and roles[0] in unpacked
        and (how := _misreading(inquiry, example, roles[0]))
    ):
        verb = _is_or_are(labels[roles[0]])
        how = how.replace(" its ", " their ") if verb == "are" else how
        return Explanation(f"{labels[roles[0]]} {verb} read {how}")
    facts = (
        f"{labels[role]} {_is_or_are(labels[role])} "
        f"{case.layouts[role]._replace(placement='inside').describe()}"
        for role in roles
    )
    return Explanation(f"it is wrong when {' and '.join(facts)}")


def _is_or_are(label: str) -> str:
    return "are" if "s of " in label else "is"


def _misreading(inquiry: Inquiry, example: Outcome, role: str) -> str | None:
    mismatch = inquiry.mismatch(example.case.but(gaps="zero", data="integers"))
    if mismatch is None:
        return None
    layout, values = mismatch.case.layouts[role], mismatch.problem.operands[role]
    for name, strides in _misreadings(layout, values.shape).items():
        if reach(values.shape, strides)[1] > _FARTHEST:
            continue
        misread = _read_with(values, layout.strides(values.shape), strides)
        if mismatch.fits_operands(**{role: misread}):
            return name
    return None


def _misreadings(layout: Layout, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    true = layout.strides(shape)
    inner = layout.axes_outward(len(shape))[0]
    return {
        "as dense and row-major, whatever its strides": Layout().strides(shape),
        "as dense and column-major, whatever its strides": Layout("col").strides(shape),
        "with the signs of its strides dropped": tuple(map(abs, true)),
        "with an inner stride of 1": tuple(
            1 if axis == inner else step for axis, step in enumerate(true)
        ),
        "with its two strides exchanged": (*true[:-2], *true[:-3:-1]),
    }


def _read_with(values: Array, true: tuple[int, ...], assumed: tuple[int, ...]) -> Array:
    """What lies at the assumed strides, in zeros that hold the operand at the true ones."""
    margin = reach(values.shape, true)[1] + reach(values.shape, assumed)[1]
    from_first_element = np.zeros(2 * margin, values.dtype)[margin:].view(f"V{values.itemsize}")

    def view(strides: tuple[int, ...]) -> Array:
        in_bytes = [step * values.itemsize for step in strides]
        return as_strided(from_first_element, values.shape, in_bytes).view(values.dtype)

    view(true)[...] = values
    return view(assumed).copy()


def uninitialised(inquiry: Inquiry) -> str | None:
    """Whether the wrong outputs are the very bytes that the worker's malloc hands out."""
    result, wrong = inquiry.outcome.result, inquiry.outcome.wrong
    if result is None or wrong is None or result.itemsize < 4:
        return None
    if set(result[wrong].tobytes()) != {FRESH_BYTE}:
        return None
    return "the result holds uninitialised memory, as from `empty` or malloc"


def of_memory(inquiry: Inquiry) -> Explanation:
    if inquiry.sign is Sign.STRAY_ACCESS:
        return Explanation(inquiry.symptom.summary)
    for role, placement in inquiry.placements.items():
        if placement in _EDGES:
            # Away from the page it passed, canaries included, so nothing there was changed.
            message = f"it reads {_EDGES[placement]} {inquiry.plan.operation.operands[role].label}"
            return Explanation(message, notes=["the values are right where that memory exists"])
    return Explanation(
        "it uses memory outside its operands",
        notes=["it is right when that memory holds zeros, and wrong when it holds NaN"],
    )
