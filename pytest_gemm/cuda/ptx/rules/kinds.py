"""Helps the rules with PTX types, packed values, and computing 16-bit floats through f32."""

from collections.abc import Callable, Sequence
from functools import partial

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.step import Step
from pytest_gemm.cuda.ptx.syntax import bits_of

HALVES = ("f16", "bf16", "f16x2", "bf16x2")
FLOATS = ("f32", "f64", *HALVES)
CANONICAL_NAN = 0x7FFFFFFF  # of f32


def signless(type: str) -> str:
    """Return the machine type for an operation whose low bits do not depend on sign or width."""
    return "u64" if bits_of(type) == 64 else "u32"


def by_sign(type: str) -> str:
    return f"{'s' if type.startswith('s') else 'u'}{bits_of(type)}"


def limits_of(type: str) -> tuple[int, int]:
    """Return the least and the greatest value of an integer type."""
    half = 2 ** (bits_of(type) - 1)
    return (-half, half - 1) if type.startswith("s") else (0, 2 * half - 1)


def put_each(step: Step, *results: Register) -> None:
    """Store the results in a first operand of the form `d|p`, where `|p` may be left out."""
    for target, result in zip(step.operands[0].split("|"), results, strict=False):
        step.put(result, target.strip())


def element_type(type: str) -> str:
    """Return the type of each element of a packed type such as f16x2, or a scalar type itself."""
    return type.partition("x")[0]


def element_count(type: str) -> int:
    return int(type.partition("x")[2] or 1)


def element_of(step: Step, value: Register, index: int, bits: int) -> Register:
    """Return a 32-bit register whose low bits are an element of a packed value."""
    if index:
        value = step.op(f"shr.u{64 if value.is_wide else 32}", value, index * bits)
    return step.op("cut.u32", value, wide=False) if value.is_wide else value


def unpacked(step: Step, type: str, value: Register) -> list[Register]:
    """Return the elements of a value, lowest first. A scalar is its own only element."""
    count, bits = element_count(type), bits_of(element_type(type))
    if count == 1:
        return [value]
    return [element_of(step, value, index, bits) for index in range(count)]


def packed(step: Step, elements: Sequence[Register], bits: int) -> Register:
    """Join elements of this width, lowest first."""
    while len(elements) > 1:
        elements = [
            step.op("bfi.u32", high, low, bits, bits)
            if bits < 16
            else step.op(f"join.u{2 * bits}", low, high, wide=bits == 32)
            for low, high in zip(elements[::2], elements[1::2], strict=True)
        ]
        bits *= 2
    return elements[0]


def for_each(
    step: Step, compute: Callable[..., Register], *sources: Sequence[Register]
) -> list[Register]:
    """Map `compute` over the sources' elements. Each call may take the same modifiers."""
    modifiers, results = step.modifiers, []
    for elements in zip(*sources, strict=True):
        step.modifiers = list(modifiers)
        results.append(compute(*elements))
    return results


def elementwise(
    step: Step, type: str, compute: Callable[..., Register], *sources: Register
) -> Register:
    """Call `compute` with the element type and each element of the sources. Pack its results."""
    element = element_type(type)
    elements = [unpacked(step, type, source) for source in sources]
    return packed(step, for_each(step, partial(compute, element), *elements), bits_of(element))


def in_f64(step: Step, value: Register) -> Register:
    return value if value.is_wide else step.op("widen.f32", value, wide=True)


def through_f32(
    step: Step, type: str, compute: Callable[..., Register], *sources: Register
) -> Register:
    """Call `compute` with the name of a float type that the machine has, and sources of it."""
    if type not in HALVES:
        return compute(type, *sources)

    def compute_half(half: str, *values: Register) -> Register:
        widened = [step.op(f"widen.{half}", value) for value in values]
        return step.op(f"narrow.{half}", compute("f32", *widened))

    return elementwise(step, type, compute_half, *sources)


def flushed(step: Step, type: str, value: Register) -> Register:
    if type not in HALVES:
        return step.op(f"ftz.{type}", value)
    exponent = 0x7F80 if type.startswith("b") else 0x7C00
    for shift in (0, 16) if type.endswith("x2") else (0,):
        is_small = step.op("eq.u32", step.op("and.u32", value, exponent << shift), 0)
        value = step.op("selp.u32", step.op("and.u32", value, ~(0x7FFF << shift)), value, is_small)
    return value
