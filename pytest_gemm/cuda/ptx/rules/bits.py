"""Lowers moves, logic, shifts and bit-field instructions."""

from pytest_gemm.cuda.ptx.rules.kinds import by_sign, signless
from pytest_gemm.cuda.ptx.step import NotEmulated, Step
from pytest_gemm.cuda.ptx.syntax import bits_of

# These are the types of each instruction's sources, where T is the instruction's own type.
_SOURCES = {
    **dict.fromkeys(("and", "or", "xor"), "T T"),
    **dict.fromkeys(("not", "brev", "popc", "clz"), "T"),
    **dict.fromkeys(("shl", "shr"), "T u32"),
    "selp": "T T pred",
    "bfe": "T u32 u32",
    "bfi": "T T u32 u32",
    "lop3": "T T T u32",
    "prmt": "T T u32",
}


def _direct(step: Step) -> None:
    type = by_sign(step.type) if step.name in ("shr", "bfe") else signless(step.type)
    sources = step.sources(*_SOURCES[step.name].replace("T", step.type).split())
    is_wide = bits_of(type) == 64 and step.name not in ("popc", "clz")
    step.put(step.op(f"{step.name}.{type}", *sources, wide=is_wide))


def _move(step: Step) -> None:
    targets, sources = map(step.elements, step.operands)
    bits, type = bits_of(step.type), signless(step.type)
    if bits > 64 or step.take("v2", "v4"):
        raise NotEmulated
    part_bits = bits // max(len(targets), len(sources))
    if len(targets) > 1:
        packed = step.source(step.operands[1], step.type)
        for index, target in reversed(list(enumerate(targets))):
            part = step.op(f"shr.{type}", packed, index * part_bits) if index else packed
            step.put(step.op("cut.u32", part, wide=False) if packed.is_wide else part, target)
    elif len(sources) == 1:
        step.put(step.source(sources[0], step.type))
    else:
        parts = [step.source(source, f"b{part_bits}") for source in sources]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [
                step.op("bfi.u32", high, low, 8, 8)
                if part_bits == 8
                else step.op(f"join.u{2 * part_bits}", low, high, wide=part_bits == 32)
                for low, high in pairs
            ]
            part_bits *= 2
        step.put(parts[0])


def _funnel_shift(step: Step) -> None:
    low, high, by = step.sources("u32", "u32", "u32")
    is_clamped = step.take("clamp", "wrap") == "clamp"
    by = step.op("min.u32", by, 32) if is_clamped else step.op("and.u32", by, 31)
    if step.take("l", "r") == "l":
        by = step.op("sub.u32", 32, by)
    shifted = step.op("shr.u64", step.op("join.u64", low, high, wide=True), by)
    step.put(step.op("cut.u32", shifted, wide=False))


def _highest_bit(step: Step) -> None:
    type, top = signless(step.type), bits_of(step.type) - 1
    (value,) = step.sources(type)
    if step.type.startswith("s"):
        value = step.op(f"xor.{type}", value, step.op(f"shr.{step.type}", value, top))
    zeros = step.op(f"clz.{type}", value, wide=False)
    found = zeros if step.take("shiftamt") else step.op("sub.u32", top, zeros)
    step.put(step.op("selp.u32", found, -1, step.op("le.u32", zeros, top)))


RULES = {" ".join(_SOURCES): _direct, "mov": _move, "shf": _funnel_shift, "bfind": _highest_bit}
