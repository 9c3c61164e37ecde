"""Lowers the instructions of a warpgroup. emulator/machine/wgmma.h carries them out."""

import re

from pytest_gemm.cuda.ptx.operands import ELEMENT_BITS
from pytest_gemm.cuda.ptx.step import NotEmulated, Step
from pytest_gemm.cuda.ptx.syntax import literal

_SHAPE = re.compile(r"m64n(\d+)k(8|16|32)")
_K_BITS = 256  # Every dense shape takes this much of each line.


def _warpgroup(step: Step) -> None:
    step.ignore("sync|aligned")
    kind = step.take("mma_async", "fence", "commit_group", "wait_group")
    if kind == "mma_async":
        _multiply(step)
    elif kind == "wait_group":
        step.emit("wgmma.wait", literal(step.operands[0], "u32"))
    else:
        step.emit("wgmma.commit" if kind == "commit_group" else "wgmma.fence")


def _multiply(step: Step) -> None:
    shape = _SHAPE.fullmatch(step.take(*filter(_SHAPE.fullmatch, step.modifiers)))
    saturates = bool(step.take("satfinite"))
    if not shape or step.modifiers or not set(step.types) <= ELEMENT_BITS.keys():
        raise NotEmulated
    n, k = map(int, shape.groups())
    sums_type, a_type, _ = step.types
    sums_text, a_text, b_text, adds, *immediates = step.operands
    names, is_a_in_registers = step.elements(sums_text), a_text.startswith("{")
    has_its_shape = k * ELEMENT_BITS[a_type] == _K_BITS and n % 8 == 0 and n <= 256
    if not has_its_shape or len(names) * 64 != n * ELEMENT_BITS[sums_type]:
        raise ValueError("its shape does not fit its operands")
    a_sign, b_sign, *transposes = [literal(text, "s32") for text in immediates] or [1, 1]
    if is_a_in_registers:
        a0, a1, a2, a3 = (step.source(name, "b32") for name in step.elements(a_text))
    else:
        a0 = a1 = a2 = a3 = step.source(a_text, "b64")
    sources = [a0, a1, a2, a3, step.source(b_text, "b64"), step.source(adds, "pred")]
    addends = [step.source(name, "b32") for name in names]
    results = [step.temporary() for _ in names]
    elements = map(list(ELEMENT_BITS).index, step.types)
    form = n, *elements, saturates, a_sign != b_sign, is_a_in_registers, *[0, 0, *transposes][-2:]
    step.emit("wgmma", *form, *sources, *results, *addends, sets=results)
    for name, result in zip(names, results, strict=True):
        step.put(result, name)
    step.is_asynchronous = True


def _set_registers(step: Step) -> None:
    step.ignore("sync|aligned|inc|dec")
    step.emit("setmaxnreg", literal(step.operands[0], "u32"))


RULES = {"wgmma": _warpgroup, "setmaxnreg": _set_registers}
