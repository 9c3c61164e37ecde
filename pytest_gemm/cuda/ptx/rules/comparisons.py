"""Instructions that compare."""

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.kinds import FLOATS, HALVES, by_sign, flushed, joined, widened
from pytest_gemm.cuda.ptx.step import Step
from pytest_gemm.cuda.ptx.syntax import bits_of

# Each relation as one of the machine's: its name, and whether it is reversed and negated.
_ORDERED = {"eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "<lt", "ge": "<le", "num": "num"}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "<lt", "hs": "<le"}
_OPPOSITES = {
    "equ": "ne",
    "neu": "eq",
    "ltu": "ge",
    "leu": "gt",
    "gtu": "le",
    "geu": "lt",
    "nan": "num",
}
_ONES = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}


def _truths(step: Step, type: str) -> list[Register]:
    """One for each half of a pair, before any third source."""
    relation = step.take(*_ORDERED, *_UNSIGNED, *_OPPOSITES)
    name = (_ORDERED | _UNSIGNED)[_OPPOSITES.get(relation, relation)]
    sources = [step.source(step.operands[at], type) for at in (1, 2)]
    if step.take("ftz"):
        sources = [flushed(step, type, one) for one in sources]
    if name.startswith("<"):
        sources.reverse()
    parts = widened(step, type, sources) if type in HALVES else [sources]
    type = "f32" if type in HALVES else type if type in FLOATS else by_sign(type)
    truths = [step.op(f"{name.lstrip('<')}.{type}", *part, wide=False) for part in parts]
    return [step.op("not.u32", one) for one in truths] if relation in _OPPOSITES else truths


def _combined(step: Step, truths: list[Register]) -> list[Register]:
    if not (logic := step.take("and", "or", "xor")):
        return truths
    other = step.source(step.operands[3], "pred")
    return [step.op(f"{logic}.u32", one, other) for one in truths]


def _set_predicate(step: Step) -> None:
    targets, truths = step.operands[0].split("|"), _truths(step, step.type)
    if len(targets) > len(truths):
        truths.append(step.op("not.u32", truths[0]))
    for target, truth in zip(targets, _combined(step, truths), strict=True):
        step.put(truth, target.strip())


def _set_number(step: Step) -> None:
    result, type = step.types
    one = _ONES.get(result.removesuffix("x2"), -1)
    truths = _combined(step, _truths(step, type))
    step.put(joined(step, [step.op("selp.u32", one, 0, truth) for truth in truths]))


def _test_property(step: Step) -> None:
    type, is_wide = step.type, bits_of(step.type) == 64
    size = step.op(f"abs.{type}", *step.sources(type))
    infinity = step.constant(0x7FF << 52 if is_wide else 0xFF << 23, is_wide)
    relations = {"finite": "lt", "infinite": "eq", "number": "le", "notanumber": "le"}
    wanted = step.take(*relations)
    truth = step.op(f"{relations[wanted or 'number']}.{type}", size, infinity, wide=False)
    step.put(step.op("not.u32", truth) if wanted == "notanumber" else truth)


RULES = {"setp": _set_predicate, "set": _set_number, "testp": _test_property}
