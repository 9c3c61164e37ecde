"""Lowers comparisons."""

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.kinds import FLOATS, HALVES, by_sign, flushed, joined, widened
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
    parts = widened(step, type, sources) if type in HALVES else [sources]
    type = "f32" if type in HALVES else type if type in FLOATS else by_sign(type)
    predicates = [step.op(f"{name.lstrip('<')}.{type}", *part, wide=False) for part in parts]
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
    true_bits = _ONES.get(result.removesuffix("x2"), -1)
    predicates = _combined(step, _compare(step, type))
    step.put(
        joined(step, [step.op("selp.u32", true_bits, 0, predicate) for predicate in predicates])
    )


def _test_property(step: Step) -> None:
    type, is_wide = step.type, bits_of(step.type) == 64
    size = step.op(f"abs.{type}", *step.sources(type))
    infinity = step.constant(0x7FF << 52 if is_wide else 0xFF << 23, is_wide)
    relations = {"finite": "lt", "infinite": "eq", "number": "le", "notanumber": "le"}
    wanted = step.take(*relations)
    predicate = step.op(f"{relations[wanted or 'number']}.{type}", size, infinity, wide=False)
    step.put(step.op("not.u32", predicate) if wanted == "notanumber" else predicate)


RULES = {"setp": _set_predicate, "set": _set_number, "testp": _test_property}
