"""How an operand's strides are misread."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pytest_gemm.checks.examiner import Outcome
from pytest_gemm.diagnosis.elimination import unusual_roles
from pytest_gemm.diagnosis.inquiry import Explanation, Inquiry
from pytest_gemm.diagnosis.mismatch import mismatch_in
from pytest_gemm.model.formats import Array
from pytest_gemm.model.layouts import Layout, reach

_FARTHEST = 2**24  # elements that a replayed misreading may span


def explain(inquiry: Inquiry, example: Outcome) -> Explanation:
    case, labels = inquiry.case, inquiry.plan.operation.labels
    unaligned = [labels[role] for role, one in case.layouts.items() if one.placement == "offset"]
    if unaligned:
        return Explanation(f"it assumes a round address for {' and '.join(unaligned)}")
    if case.mode.startswith("a-times"):
        return Explanation("it is wrong only when A and B lie on one buffer")
    roles = unusual_roles(inquiry)
    if not roles:
        return Explanation("it is wrong on a batch")
    if roles in (["a"], ["b"]) and (misreading := _misreading(inquiry, example, roles[0])):
        return Explanation(f"{labels[roles[0]]} is read {misreading}")
    facts = (
        f"{labels[role]} is {case.layouts[role]._replace(placement='inside').describe()}"
        for role in roles
    )
    return Explanation(f"it is wrong when {' and '.join(facts)}")


def _misreading(inquiry: Inquiry, example: Outcome, role: str) -> str | None:
    mismatch = mismatch_in(inquiry.failure(example.case.but(gaps="zero", data="integers")))
    if mismatch is None:
        return None
    layout, values = mismatch.case.layouts[role], mismatch.problem.operands[role]
    for name, strides in _misreadings(layout, values.shape).items():
        if reach(values.shape, strides)[1] > _FARTHEST:
            continue
        misread = _read_with(values, layout.strides(values.shape), strides)
        if mismatch.is_right_for(**{role: misread}):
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
        "with its two strides exchanged": (*true[:-2], true[-1], true[-2]),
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
