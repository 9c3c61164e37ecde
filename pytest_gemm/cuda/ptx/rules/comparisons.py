"""Lowers comparisons."""

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.kinds import (
    FLOATS,
    HALVES,
    by_sign,
    element_type,
    flushed,
    packed,
    signless,
    unpacked,
)
from pytest_gemm.cuda.ptx.step import Step
from pytest_gemm.cuda.ptx.syntax import bits_of

# These map each PTX relation to one of the machine's. A leading `<` exchanges the operands.
_ORDERED = {"eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "<lt", "ge": "<le", "num": "num"}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "<lt", "hs": "<le"}
_NEGATIONS = {
    "equ": "ne",
    "neu": "eq",
    "ltu": "ge",
    "leu": "gt",
    "gtu": "le",
    "geu": "lt",
    "nan": "num",
}
_ONES = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}


def _compare(step: Step, type: str) -> list[Register]:
    """Compare the first two sources. A packed pair gives a result for each half."""
    relation = step.take(*_ORDERED, *_UNSIGNED, *_NEGATIONS)
    name = (_ORDERED | _UNSIGNED)[_NEGATIONS.get(relation, relation)]
    sources = [step.source(step.operands[at], type) for at in (1, 2)]
    if step.take("ftz"):
        sources = [flushed(step, type, source) for source in sources]
    if name.startswith("<"):
        sources.reverse()
    elements = [unpacked(step, type, source) for source in sources]
    if type in HALVES:
        widen = f"widen.{element_type(type)}"
        elements = [[step.op(widen, half) for half in halves] for halves in elements]
    type = "f32" if type in HALVES else type if type in FLOATS else by_sign(type)
    predicates = [
        step.op(f"{name.lstrip('<')}.{type}", a, b, wide=False)
        for a, b in zip(*elements, strict=True)
    ]
    return (
        [step.op("not.u32", predicate) for predicate in predicates]
        if relation in _NEGATIONS
        else predicates
    )


def _combined(step: Step, predicates: list[Register]) -> list[Register]:
    if not (logic := step.take("and", "or", "xor")):
        return predicates
    other = step.source(step.operands[3], "pred")
    return [step.op(f"{logic}.u32", predicate, other) for predicate in predicates]


def _set_predicate(step: Step) -> None:
    targets, predicates = step.operands[0].split("|"), _compare(step, step.type)
    if len(targets) > len(predicates):
        predicates.append(step.op("not.u32", predicates[0]))
    for target, predicate in zip(targets, _combined(step, predicates), strict=True):
        step.put(predicate, target.strip())


def _set_number(step: Step) -> None:
    result, type = step.types
    true_bits = _ONES.get(element_type(result), -1)
    predicates = _combined(step, _compare(step, type))
    numbers = [step.op("selp.u32", true_bits, 0, predicate) for predicate in predicates]
    step.put(packed(step, numbers, bits_of(element_type(type))))


def _select_by_sign(step: Step) -> None:
    type, sign_type = step.types
    a, b, sign = step.sources(type, type, sign_type)
    if step.take("ftz"):
        sign = flushed(step, sign_type, sign)
    step.put(step.op(f"selp.{signless(type)}", a, b, step.op(f"le.{sign_type}", 0, sign)))


def _test_property(step: Step) -> None:
    type, is_wide = signless(step.type), bits_of(step.type) == 64
    magnitude = step.op(f"abs.{step.type}", *step.sources(step.type))
    least_normal, infinity = (1 << 52, 0x7FF << 52) if is_wide else (1 << 23, 0xFF << 23)
    # Each property holds from the first encoding of a magnitude up to, but not at, the second.
    ranges = {
        "finite": (0, infinity),
        "infinite": (infinity, infinity + 1),
        "number": (0, infinity + 1),
        "notanumber": (infinity + 1, infinity + least_normal),
        "normal": (least_normal, infinity),
        "subnormal": (1, least_normal),
    }
    wanted = step.take(*ranges)
    start, end = ranges[wanted]
    offset = step.op(f"sub.{type}", magnitude, step.constant(start, is_wide))
    holds = step.op(f"lt.{type}", offset, step.constant(end - start, is_wide), wide=False)
    if wanted == "normal":  # The manual counts zero as normal.
        is_zero = step.op(f"eq.{type}", magnitude, step.constant(0, is_wide), wide=False)
        holds = step.op("or.u32", holds, is_zero)
    step.put(holds)


RULES = {
    "setp": _set_predicate,
    "set": _set_number,
    "slct": _select_by_sign,
    "testp": _test_property,
}
