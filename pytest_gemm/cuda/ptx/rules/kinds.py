"""Helps the rules with PTX types, and with computing 16-bit floats through f32."""

from collections.abc import Callable, Sequence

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


def put_each(step: Step, *results: Register) -> None:
    """Store the results in a first operand of the form `d|p`, where `|p` may be left out."""
    for target, result in zip(step.operands[0].split("|"), results, strict=False):
        step.put(result, target.strip())


def widened(step: Step, type: str, sources: Sequence[Register]) -> list[list[Register]]:
    """Return the sources converted to f32, with a list for each half of a packed pair."""
    parts = [sources]
    if type.endswith("x2"):
        parts.append([step.op("shr.u32", source, 16) for source in sources])
    return [
        [step.op(f"widen.{type.removesuffix('x2')}", source) for source in part] for part in parts
    ]


def joined(step: Step, halves: Sequence[Register]) -> Register:
    return step.op("join.u32", *halves) if len(halves) == 2 else halves[0]


def through_f32(
    step: Step, type: str, compute: Callable[..., Register], *sources: Register
) -> Register:
    """Call `compute` with the name of a float type that the machine has, and sources of it."""
    if type not in HALVES:
        return compute(type, *sources)
    narrow = f"narrow.{type.removesuffix('x2')}"
    parts = widened(step, type, sources)
    return joined(step, [step.op(narrow, compute("f32", *part)) for part in parts])


def flushed(step: Step, type: str, value: Register) -> Register:
    if type not in HALVES:
        return step.op(f"ftz.{type}", value)
    exponent = 0x7F80 if type.startswith("b") else 0x7C00
    for shift in (0, 16) if type.endswith("x2") else (0,):
        is_small = step.op("eq.u32", step.op("and.u32", value, exponent << shift), 0)
        value = step.op("selp.u32", step.op("and.u32", value, ~(0x7FFF << shift)), value, is_small)
    return value
