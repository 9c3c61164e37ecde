"""Lowers moves, logic, shifts and bit-field instructions."""

from collections.abc import Callable

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.kinds import by_sign, element_of, packed, put_each, signless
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
}
# Each mode of prmt gives the source of a byte of the result, from its place and a 2-bit selector.
_PERMUTATIONS: dict[str, Callable[[int, int], int]] = {
    "f4e": lambda place, selector: selector + place,
    "b4e": lambda place, selector: (selector - place) % 8,
    "rc8": lambda place, selector: selector,
    "ecl": max,
    "ecr": min,
    "rc16": lambda place, selector: selector % 2 * 2 + place % 2,
}


def _direct(step: Step) -> None:
    type = by_sign(step.type) if step.name in ("shr", "bfe") else signless(step.type)
    sources = step.sources(*_SOURCES[step.name].replace("T", step.type).split())
    is_wide = bits_of(type) == 64 and step.name not in ("popc", "clz")
    step.put(step.op(f"{step.name}.{type}", *sources, wide=is_wide))


def _move_halves(step: Step, targets: list[str], sources: list[str]) -> None:
    """Move 128 bits, each side of which is one such register or two of 64 bits."""
    if max(len(targets), len(sources)) > 2:
        raise NotEmulated
    targets, sources = (side if side[1:] else step.halves(side[0]) for side in (targets, sources))
    for target, source in zip(targets, sources, strict=True):
        step.put(step.source(source, "b64"), target)


def _move(step: Step) -> None:
    targets, sources = map(step.elements, step.operands)
    bits = bits_of(step.type)
    if step.take("v2", "v4"):
        raise NotEmulated
    if bits == 128:
        _move_halves(step, targets, sources)
        return
    part_bits = bits // max(len(targets), len(sources))
    if len(targets) > 1:
        whole = step.source(step.operands[1], step.type)
        for index, target in reversed(list(enumerate(targets))):
            step.put(element_of(step, whole, index, part_bits), target)
    elif len(sources) == 1:
        step.put(step.source(sources[0], step.type))
    else:
        parts = [step.source(source, f"b{part_bits}") for source in sources]
        step.put(packed(step, parts, part_bits))


def _logical_not(step: Step) -> None:
    (value,) = step.sources(step.type)
    zero = step.constant(0, value.is_wide)
    step.put(step.op(f"eq.{by_sign(step.type)}", value, zero, wide=False))


def _truth_table(step: Step) -> None:
    if not (logic := step.take("and", "or")):
        step.put(step.op("lop3.u32", *step.sources(*["u32"] * 4)))
        return
    *sources, other = step.sources(*["u32"] * 4, "pred")
    result = step.op("lop3.u32", *sources)
    put_each(step, result, step.op(f"{logic}.u32", step.op("ne.u32", result, 0), other))


def _permute(step: Step) -> None:
    low, high, choices = step.sources("u32", "u32", "u32")
    if source_of := _PERMUTATIONS.get(step.take(*_PERMUTATIONS)):
        # The table holds the four choices of the default mode that each selector stands for.
        table = sum(
            source_of(place, selector) << 16 * selector + 4 * place
            for selector in range(4)
            for place in range(4)
        )
        start = step.op("shl.u32", step.op("and.u32", choices, 3), 4)
        choices = step.op("shr.u64", step.constant(table, True), start)
        choices = step.op("cut.u32", choices, wide=False)
    step.put(step.op("prmt.u32", low, high, choices))


def _bit_counts(step: Step, *counts: Register) -> list[Register]:
    """Clamp numbers of bits to 32, or wrap them, as the instruction's mode says."""
    name, limit = ("min.u32", 32) if step.take("clamp", "wrap") == "clamp" else ("and.u32", 31)
    return [step.op(name, count, limit) for count in counts]


def _bit_mask(step: Step) -> None:
    step.put(step.op("bfi.u32", -1, 0, *_bit_counts(step, *step.sources("u32", "u32"))))


def _extend(step: Step) -> None:
    value, length = step.sources("u32", "u32")
    step.put(step.op(f"bfe.{step.type}", value, 0, *_bit_counts(step, length)))


def _funnel_shift(step: Step) -> None:
    low, high, by = step.sources("u32", "u32", "u32")
    (by,) = _bit_counts(step, by)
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


def _nth_set_bit(step: Step) -> None:
    """Find the bit by bisection. A search downward is a search upward in the reversed mask."""
    mask, base, offset = step.sources("u32", "u32", "s32")
    is_downward = step.op("lt.s32", offset, 0)
    mirror = step.op("selp.u32", 31, 0, is_downward)  # An xor with 31 reverses a position.
    mask = step.op("selp.u32", step.op("brev.u32", mask), mask, is_downward)
    length = step.op("selp.u32", 32, 1, step.op("ne.u32", offset, 0))  # 0 tests only the base.
    searched = step.op("bfi.u32", -1, 0, step.op("xor.u32", base, mirror), length)
    candidates = step.op("and.u32", mask, searched)
    rank = step.op("max.u32", step.op("abs.s32", offset), 1)

    def are_too_few_below(end: Register | int) -> Register:
        return step.op("lt.u32", step.op("popc.u32", step.op("bfe.u32", candidates, 0, end)), rank)

    position = step.constant(0)
    for stride in (16, 8, 4, 2, 1):
        further = step.op("add.u32", position, stride)
        position = step.op("selp.u32", further, position, are_too_few_below(further))
    step.put(step.op("selp.u32", -1, step.op("xor.u32", position, mirror), are_too_few_below(32)))


RULES = {
    " ".join(_SOURCES): _direct,
    "mov": _move,
    "cnot": _logical_not,
    "lop3": _truth_table,
    "prmt": _permute,
    "bmsk": _bit_mask,
    "szext": _extend,
    "shf": _funnel_shift,
    "bfind": _highest_bit,
    "fns": _nth_set_bit,
}
