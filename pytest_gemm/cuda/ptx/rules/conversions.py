"""Conversions of numbers, and of addresses."""

from pytest_gemm.cuda.ptx.addresses import LOCAL_BASE, LOCAL_SLOTS, SHARED_BASE, SHARED_SLOTS, SLOT
from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.arithmetic import clamped
from pytest_gemm.cuda.ptx.rules.kinds import by_sign, flushed, joined
from pytest_gemm.cuda.ptx.rules.memory import space_of
from pytest_gemm.cuda.ptx.step import DIRECTIONS, Lacking, Step
from pytest_gemm.cuda.ptx.syntax import bits_of

# Bits of exponent and of fraction, and the code of the largest number.
_NARROW = {
    "f16": (5, 10, 0x7BFF),
    "bf16": (8, 7, 0x7F7F),
    "tf32": (8, 10, 0x3FBFF),
    "e4m3": (4, 3, 0x7E),
    "e5m2": (5, 2, 0x7B),
}


def _is_whole(type: str) -> bool:
    return type[0] in "su" and type[1:].isdecimal()


def _convert(step: Step) -> None:
    if step.take("pack"):
        _pack(step)
        return
    wanted, held = step.types
    if _is_whole(wanted) and _is_whole(held):
        step.put(_between_wholes(step, wanted, held), type=wanted)
        return
    # Of two sources, the first goes to the upper half.
    values = [step.source(one, held) for one in reversed(step.operands[1:])]
    if held.endswith("x2"):
        values.append(step.op("shr.u32", values[0], bits_of(held) // 2))
    if len(values) != 1 + wanted.endswith("x2"):
        raise ValueError("it has the wrong number of operands")
    modifiers, results = step.modifiers, []
    for value in values:
        step.modifiers = list(modifiers)
        results.append(_one(step, value, wanted.removesuffix("x2"), held.removesuffix("x2")))
    if wanted.startswith("e"):
        results = [step.op("bfi.u32", results[1], results[0], 8, 24)]
    step.put(joined(step, results), type=wanted)


def _between_wholes(step: Step, wanted: str, held: str) -> Register:
    (value,) = step.sources(held)
    if not value.is_wide:
        value = step.op(f"extend.{held}", value, wide=True)
    if step.take("sat"):
        return clamped(step, value, f"{held[0]}64", wanted)
    return value if bits_of(wanted) == 64 else step.op(f"cut.{wanted}", value, wide=False)


def _one(step: Step, value: Register, wanted: str, held: str) -> Register:
    direction, flushes = step.take(*DIRECTIONS), step.take("ftz")
    if _is_whole(held):
        value = step.op(f"extend.{by_sign(held)}", value, wide=True)
        through = "f32" if wanted == "f32" else "f64"
        with step.rounding(direction):
            value = step.op(f"from.{held[0]}64.{through}", value, wide=through == "f64")
    elif held not in ("f32", "f64"):
        value = step.op(f"widen.{held}", value)
    elif flushes and held == "f32":
        value = flushed(step, held, value)

    held = "f64" if value.is_wide else "f32"
    if to_whole := step.take(*(f"{one}i" for one in DIRECTIONS)):
        with step.rounding(to_whole[:2]):
            value = step.op(f"round.{held}", value)
    if _is_whole(wanted):
        step.take("sat")  # as it always does
        return step.op(f"whole.{wanted}", _in_f64(step, value), wide=bits_of(wanted) == 64)
    if limit := step.take("sat", "relu"):
        value = step.op(f"{limit}.{held}", value)
    with step.rounding(direction):
        value = _rounded(step, value, wanted, direction)
    return flushed(step, wanted, value) if flushes and wanted == "f32" else value


def _in_f64(step: Step, value: Register) -> Register:
    return value if value.is_wide else step.op("widen.f32", value, wide=True)


def _rounded(step: Step, value: Register, wanted: str, direction: str) -> Register:
    if wanted == "f64":
        return _in_f64(step, value)
    if wanted == "f32":
        return step.op("narrow.f32", value, wide=False) if value.is_wide else value
    if wanted not in _NARROW:
        raise Lacking
    if wanted == "tf32" and not value.is_wide and step.take("rna"):
        return step.op("narrow.tf32", value)
    saturates = bool(step.take("satfinite"))
    if wanted in ("f16", "bf16") and direction in ("", "rn") and not (saturates or value.is_wide):
        return step.op(f"narrow.{wanted}", value)
    code = step.op("encode", _in_f64(step, value), *_NARROW[wanted], saturates, wide=False)
    return step.op("shl.u32", code, 13) if wanted == "tf32" else code


def _pack(step: Step) -> None:
    wanted, bits = step.types[0], bits_of(step.types[0])
    if not step.take("sat") or bits < 8:
        raise Lacking
    high, low, *rest = step.sources(*["s32"] * (2 if bits == 16 else 3))
    result = step.op("shl.u32", rest[0], 2 * bits) if rest else step.constant(0)
    for place, value in enumerate((low, high)):
        field = clamped(step, step.op("extend.s32", value, wide=True), "s64", wanted)
        result = step.op("bfi.u32", field, result, place * bits, bits)
    step.put(result)


def _start_of(step: Step, space: str) -> Register:
    if space == "shared":
        return step.constant(0, True, SHARED_BASE)
    return step.constant(LOCAL_BASE if space == "local" else 0, True)


def _convert_address(step: Step) -> None:
    name = "sub.u64" if step.take("to") else "add.u64"
    step.put(step.op(name, *step.sources("u64"), _start_of(step, space_of(step))))


def _test_address(step: Step) -> None:
    (address,), space = step.sources("u64"), space_of(step)

    def lies_in(space: str, slots: int) -> Register:
        offset = step.op("sub.u64", address, _start_of(step, space))
        return step.op("lt.u64", offset, step.constant(slots * SLOT, True), wide=False)

    truths = {"shared": lies_in("shared", SHARED_SLOTS), "local": lies_in("local", LOCAL_SLOTS)}
    truths["global"] = step.op("not.u32", step.op("or.u32", *truths.values()))
    step.put(truths.get(space, step.constant(0)))


RULES = {"cvt": _convert, "cvta": _convert_address, "isspacep": _test_address}
