"""Lowers integer and floating-point arithmetic."""

from functools import partial, reduce

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.approximations import approximate_quotient, approximated
from pytest_gemm.cuda.ptx.rules.kinds import (
    CANONICAL_NAN,
    FLOATS,
    HALVES,
    by_sign,
    elementwise,
    flushed,
    limits_of,
    signless,
    through_f32,
)
from pytest_gemm.cuda.ptx.step import DIRECTIONS, NotEmulated, Step
from pytest_gemm.cuda.ptx.syntax import bits_of

CARRY = "%carry flag"  # a register that every kernel has
_SOURCES = {
    **dict.fromkeys(["neg", "abs", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh"], 1),
    **dict.fromkeys(["add", "sub", "mul", "div", "rem", "min", "max", "copysign"], 2),
    **dict.fromkeys(("mad", "fma"), 3),
}


def _arithmetic(step: Step) -> None:
    if len(step.types) > 1:
        _mixed_precision(step)
        return
    type, count = step.type, _SOURCES[step.name]
    is_float = type in (*FLOATS, "f32x2")
    if step.name in ("mul", "mad") and not is_float:
        _product(step)
        return
    if step.name in ("min", "max") and type == "f32" and len(step.operands) == 4:
        count = 3
    sources = step.sources(*[type] * count)
    if type in FLOATS:
        step.put(_float_result(step, type, *sources))
    else:
        compute = partial(_float_result if is_float else _integer_result, step)
        step.put(elementwise(step, type, compute, *sources))


def _mixed_precision(step: Step) -> None:
    """Compute in f32, where every source but the last is a 16-bit float."""
    if step.types not in (("f32", "f16"), ("f32", "bf16")):
        raise NotEmulated
    half = step.types[1]
    *halves, last = step.sources(*[half] * (_SOURCES[step.name] - 1), "f32")
    widened = [step.op(f"widen.{half}", value) for value in halves]
    step.put(_float_result(step, "f32", *widened, last))


def _integer_result(step: Step, type: str, *sources: Register) -> Register:
    if step.name in ("add", "sub"):
        return _sum(step, step.name, *sources)
    type = signless(type) if step.name == "neg" else by_sign(type)
    result = step.op(f"{step.name}.{type}", *sources)
    if step.take("relu"):
        return step.op(f"max.{type}", result, step.constant(0, result.is_wide))
    return result


def _float_result(step: Step, type: str, *sources: Register) -> Register:
    name = "fma" if step.name == "mad" else step.name
    accuracy, flushes = step.take("approx", "full"), step.take("ftz")
    if type == "f64" and not flushes:
        accuracy = ""  # rsqrt.approx.f64 is refined in software, and has no documented error.
    if flushes:
        sources = tuple(flushed(step, type, source) for source in sources)

    def compute(type: str, *values: Register) -> Register:
        if accuracy and name == "div":
            return approximate_quotient(step, values[0], values[1], accuracy == "full")
        if accuracy:
            return approximated(step, *values)
        if name in ("min", "max") and type == "f32":
            return _extremum(step, *values)
        return step.op(f"{name}.{type}", *values)

    with step.rounding(step.take("rn") if type in HALVES else step.take(*DIRECTIONS)):
        if type in HALVES and name in ("add", "sub", "mul", "fma"):
            result = step.op(f"{name}.{type}", *[*sources, sources[0]][:3])
        else:
            result = through_f32(step, type, compute, *sources)
    if limit := step.take("sat", "relu"):
        result = through_f32(step, type, lambda type, x: step.op(f"{limit}.{type}", x), result)
    return flushed(step, type, result) if flushes else result


def _extremum(step: Step, *values: Register) -> Register:
    """Return the least or the greatest of two or three f32 values."""
    keeps_nan = step.take("NaN")

    def of_two(a: Register, b: Register) -> Register:
        result = step.op(f"{step.name}.f32", a, b)
        if keeps_nan:
            return step.op("selp.u32", result, CANONICAL_NAN, step.op("num.f32", a, b))
        return result

    compared = [step.op("abs.f32", value) for value in values] if step.take("abs") else values
    result = reduce(of_two, compared)
    if not step.take("xorsign"):
        return result
    signed = step.op("copysign.f32", step.op("xor.u32", *values[:2]), result)
    return step.op("selp.u32", signed, result, step.op("num.f32", result, result))


def _product(step: Step) -> None:
    type, part = by_sign(step.type), step.take("lo", "hi", "wide") or "lo"
    result_type = f"{type[0]}{2 * bits_of(type)}" if part == "wide" else type
    types = (type, type, result_type) if step.name.startswith("mad") else (type, type)
    a, b, *addend = step.sources(*types)
    if step.name == "mad" and part == "lo" and not step.modifiers:
        step.put(step.op(f"mad.{signless(type)}", a, b, *addend))
        return
    if step.name.endswith("24"):
        # The high part is bits 16 to 47 of the product, so each source then moves up by 8 bits.
        a, b = (
            step.op(f"bfe.{type}", source, 0, 24) if part == "lo" else step.op("shl.u32", source, 8)
            for source in (a, b)
        )
    name = f"mul.{signless(type)}" if part == "lo" else f"mul.{part}.{type}"
    product = step.op(name, a, b, wide=bits_of(result_type) == 64)
    step.put(_sum(step, "add", product, *addend) if addend else product)


def _sum(step: Step, name: str, a: Register, b: Register) -> Register:
    """Add or subtract. A name that ends in `c` takes a carry in, and `.cc` gives a carry out."""
    type = "u64" if a.is_wide else "u32"
    takes_carry, gives_carry = step.name.endswith("c"), step.take("cc")
    if step.type == "s32" and step.take("sat"):
        exact = step.op(
            f"{name}.u64", *(step.op("extend.s32", source, wide=True) for source in (a, b))
        )
        return clamped(step, exact, "s64", "s32")
    if not (takes_carry or gives_carry):
        return step.op(f"{name}.{type}", a, b)
    # A difference is a sum with the complement, whose carry is the opposite of a borrow.
    is_borrow = int(name == "sub")
    b = step.op(f"not.{type}", b) if is_borrow else b
    carry = step.op("xor.u32", step.source(CARRY, "u32") if takes_carry else 0, is_borrow)
    carry = step.op("extend.u32", carry, wide=True) if a.is_wide else carry
    if gives_carry:
        step.put(
            step.op("xor.u32", step.op(f"carry.{type}", a, b, carry, wide=False), is_borrow), CARRY
        )
    return step.op(f"add.{type}", step.op(f"add.{type}", a, b), carry)


def clamped(step: Step, value: Register, source_type: str, type: str) -> Register:
    """Convert a 64-bit integer to the nearest value that `type` can hold."""
    least, most = limits_of(type)
    if source_type == "s64":
        value, most = step.op("max.s64", value, step.constant(least, True)), min(most, 2**63 - 1)
    value = step.op(f"min.{source_type}", value, step.constant(most, True))
    return step.op(f"cut.{type}", value, wide=bits_of(type) == 64)


def _sum_with_carry(step: Step) -> None:
    step.put(_sum(step, step.name[:3], *step.sources(step.type, step.type)))


def _sum_of_absolute_difference(step: Step) -> None:
    a, b, total = step.sources(*[step.type] * 3)
    larger, smaller = (step.op(f"{name}.{by_sign(step.type)}", a, b) for name in ("max", "min"))
    type = signless(step.type)
    step.put(step.op(f"add.{type}", total, step.op(f"sub.{type}", larger, smaller)))


def _dot_product(step: Step) -> None:
    a, b, total = step.sources("u32", "u32", "u32")
    if step.name == "dp2a" and step.take("lo", "hi") == "hi":
        b = step.op("shr.u32", b, 16)
    step.put(step.op(".".join([step.name, *step.types]), a, b, total))


RULES = {
    " ".join(_SOURCES): _arithmetic,
    "madc mul24 mad24": _product,
    "addc subc": _sum_with_carry,
    "sad": _sum_of_absolute_difference,
    "dp4a dp2a": _dot_product,
}
