"""Lowers conversions of numbers and of addresses."""

from pytest_gemm.cuda.ptx.addresses import LOCAL_BASE, LOCAL_SLOTS, SHARED_BASE, SHARED_SLOTS, SLOT
from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.arithmetic import clamped
from pytest_gemm.cuda.ptx.rules.kinds import (
    by_sign,
    element_count,
    element_type,
    flushed,
    for_each,
    in_f64,
    limits_of,
    packed,
    signless,
    unpacked,
)
from pytest_gemm.cuda.ptx.rules.memory import space_of
from pytest_gemm.cuda.ptx.rules.narrow_floats import narrowed, widened
from pytest_gemm.cuda.ptx.step import DIRECTIONS, NotEmulated, Step
from pytest_gemm.cuda.ptx.syntax import bits_of

_TO_INTEGER = tuple(f"{direction}i" for direction in DIRECTIONS)
_MODIFIERS = {*DIRECTIONS, *_TO_INTEGER, "rna", "ftz", "sat", "satfinite", "relu"}


def _is_integer(type: str) -> bool:
    return type[0] in "su" and type[1:].isdecimal()


def _convert(step: Step) -> None:
    if step.take("pack"):
        _pack(step)
        return
    if not _MODIFIERS.issuperset(step.modifiers):
        raise NotEmulated  # Other forms, such as stochastic rounding, have other operands.
    to_type, from_type = step.types
    if _is_integer(to_type) and _is_integer(from_type):
        step.put(_between_integers(step, to_type, from_type), type=to_type)
        return
    # Of two sources, the first goes to the upper half.
    sources = [step.source(text, from_type) for text in reversed(step.operands[1:])]
    values = [value for source in sources for value in unpacked(step, from_type, source)]
    if len(values) != element_count(to_type):
        raise ValueError("it has the wrong number of operands")
    to_element, from_element = element_type(to_type), element_type(from_type)
    results = for_each(
        step, lambda value: _convert_scalar(step, value, to_element, from_element), values
    )
    step.put(packed(step, results, bits_of(to_element)), type=to_type)


def _between_integers(step: Step, to_type: str, from_type: str) -> Register:
    (value,) = step.sources(from_type)
    if not value.is_wide:
        value = step.op(f"extend.{from_type}", value, wide=True)
    if step.take("sat"):
        return clamped(step, value, f"{from_type[0]}64", to_type)
    return value if bits_of(to_type) == 64 else step.op(f"cut.{to_type}", value, wide=False)


def _convert_scalar(step: Step, value: Register, to_type: str, from_type: str) -> Register:
    direction, flushes = step.take(*DIRECTIONS), step.take("ftz")
    if _is_integer(from_type):
        value = step.op(f"extend.{by_sign(from_type)}", value, wide=True)
        through = "f32" if to_type == "f32" else "f64"
        with step.rounding(direction):
            value = step.op(f"from.{from_type[0]}64.{through}", value, wide=through == "f64")
    elif from_type not in ("f32", "f64"):
        value = widened(step, value, from_type)
    elif flushes and from_type == "f32":
        value = flushed(step, from_type, value)

    from_type = "f64" if value.is_wide else "f32"
    if to_integer := step.take(*_TO_INTEGER):
        with step.rounding(to_integer[:2]):
            value = step.op(f"round.{from_type}", value)
    if _is_integer(to_type):
        return _to_integer(step, value, to_type)
    if limit := step.take("sat", "relu"):
        value = step.op(f"{limit}.{from_type}", value)
    with step.rounding(direction):
        value = _rounded(step, value, to_type, direction)
    return flushed(step, to_type, value) if flushes and to_type == "f32" else value


def _to_integer(step: Step, value: Register, type: str) -> Register:
    step.take("sat")  # A conversion to an integer always saturates.
    bits, wide_value = bits_of(type), in_f64(step, value)
    result = step.op(f"to_integer.{type}", wide_value, wide=bits == 64)
    if not (value.is_wide or result.is_wide):
        return result
    # If either type has 64 bits, NaN gives an integer with only its top bit set, instead of zero.
    top_bit = step.constant(limits_of(type)[0] or 1 << bits - 1, result.is_wide)
    is_number = step.op("num.f64", wide_value, wide_value, wide=False)
    return step.op(f"selp.{signless(type)}", result, top_bit, is_number)


def _rounded(step: Step, value: Register, to_type: str, direction: str) -> Register:
    if to_type == "f64":
        return in_f64(step, value)
    if to_type == "f32":
        return step.op("narrow.f32", value, wide=False) if value.is_wide else value
    return narrowed(step, value, to_type, direction)


def _pack(step: Step) -> None:
    to_type, bits = step.types[0], bits_of(step.types[0])
    if not step.take("sat"):
        raise NotEmulated
    high, low, *rest = step.sources(*["s32"] * (2 if bits == 16 else 3))
    result = step.op("shl.u32", rest[0], 2 * bits) if rest else step.constant(0)
    least, most = limits_of(to_type)
    for place, value in enumerate((low, high)):
        field = step.op("min.s32", step.op("max.s32", value, least), most)
        result = step.op("bfi.u32", field, result, place * bits, bits)
    step.put(result)


_STARTS = {"shared": SHARED_BASE, "cluster": SHARED_BASE, "local": LOCAL_BASE}


def _start_of(step: Step, space: str) -> Register:
    return step.constant(_STARTS.get(space, 0), True)


def _convert_address(step: Step) -> None:
    name, space = "sub.u64" if step.take("to") else "add.u64", space_of(step)
    if space == "param":
        step.put(step.parameter_address(*step.sources("u32")))
    else:
        step.put(step.op(name, *step.sources("u64"), _start_of(step, space)))


def _test_address(step: Step) -> None:
    (address,), space = step.sources("u64"), space_of(step)

    def lies_in(space: str, slots: int) -> Register:
        offset = step.op("sub.u64", address, _start_of(step, space))
        return step.op("lt.u64", offset, step.constant(slots * SLOT, True), wide=False)

    predicates = {"shared": lies_in("shared", SHARED_SLOTS), "local": lies_in("local", LOCAL_SLOTS)}
    predicates["global"] = step.op("not.u32", step.op("or.u32", *predicates.values()))
    predicates["cluster"], is_own = (
        predicates["shared"],
        step.op("is_own_shared", address, wide=False),
    )
    predicates["shared"] = step.op("and.u32", predicates["cluster"], is_own)
    step.put(predicates.get(space, step.constant(0)))


RULES = {"cvt": _convert, "cvta": _convert_address, "isspacep": _test_address}
