"""Gives the approximate instructions the error that the PTX manual documents.

The manual bounds each error, and does not define the bits. So the accurate result is rounded to the
fewest bits that stay inside the bound. That is deterministic and symmetric, and it keeps zeros,
infinities and short results such as ex2(3) exact.
"""

from math import pi
from typing import NamedTuple

import numpy as np

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.kinds import element_type, in_f64
from pytest_gemm.cuda.ptx.step import Step

_F64_BITS = 53
_LEAST_NORMAL = 2.0**-126


class _Accuracy(NamedTuple):
    bits: int  # of the result's significand
    # Each pair (x, p) rounds a result under 1 to a multiple of 2⁻ᵖ, if |input| is at least x.
    fixed_points: tuple[tuple[float, int], ...] = ()


_SINE = _Accuracy(24, ((0, 20), (2 * pi, 14)))  # absolute 2^-20.5 up to 2π, and then 2^-14.7
# The comments give the manual's largest error.
_ACCURACIES = {
    "rcp.f32": _Accuracy(23),  # 1 ulp
    "sqrt.f32": _Accuracy(23),  # relative 2^-23
    "rsqrt.f32": _Accuracy(23),  # relative 2^-22.9
    "rcp.f64": _Accuracy(21),  # The low 32 bits are zero.
    "rsqrt.f64": _Accuracy(21),  # The low 32 bits are zero.
    "sin.f32": _SINE,
    "cos.f32": _SINE,
    "lg2.f32": _Accuracy(23, ((0, 22),)),  # absolute 2^-22 from 0.5 to 2, and else relative 2^-22
    "ex2.f32": _Accuracy(22),  # 2 ulp
    "ex2.f16": _Accuracy(10),  # relative 2^-9.9
    "ex2.bf16": _Accuracy(7),  # relative 2^-7
    "tanh.f32": _Accuracy(11),  # relative 2^-11
    "tanh.f16": _Accuracy(10),  # absolute 2^-10.987
    "tanh.bf16": _Accuracy(7),  # absolute 2^-8
}
_IN_F64 = ("rcp", "sqrt", "rsqrt")  # Their bounds leave no room for a first rounding to f32.


def approximated(step: Step, source: Register) -> Register:
    """Apply the step's function to an f32 or f64 value, with the error of the step's type."""
    accuracy = _ACCURACIES[f"{step.name}.{element_type(step.type)}"]
    wide_source = in_f64(step, source)
    if step.name in _IN_F64:
        accurate = step.op(f"{step.name}.f64", wide_source)
    else:
        accurate = step.op("widen.f32", step.op(f"{step.name}.f32", source), wide=True)

    result = _rounded_to_bits(step, accurate, accuracy.bits)
    for least_input, places in accuracy.fixed_points:
        fixed = _rounded_to_places(step, accurate, places)
        fixed = step.op("selp.u64", fixed, result, _is_smaller(step, accurate, 1))
        result = step.op("selp.u64", result, fixed, _is_smaller(step, wide_source, least_input))
    return result if source.is_wide else step.op("narrow.f32", result, wide=False)


def approximate_quotient(step: Step, a: Register, b: Register, is_full_range: bool) -> Register:
    """Return a · (1/b) in f32, which is within the documented 2 ulp.

    The reciprocal is rounded to 24 bits at any magnitude. Unless the division has the full range,
    a reciprocal below the normal range is zero, as the manual says of a divisor above 2¹²⁶.
    """
    a, b = (step.op("widen.f32", value, wide=True) for value in (a, b))
    reciprocal = _rounded_to_bits(step, step.op("rcp.f64", b), 24)
    if not is_full_range:
        zero = step.op("copysign.f64", b, _f64(step, 0))
        is_lost = _is_smaller(step, reciprocal, _LEAST_NORMAL)
        reciprocal = step.op("selp.u64", zero, reciprocal, is_lost)
    return step.op("narrow.f32", step.op("mul.f64", a, reciprocal), wide=False)


def _rounded_to_bits(step: Step, value: Register, bits: int) -> Register:
    """Round the significand of an f64 to nearest. A NaN keeps its payload."""
    unit = 1 << (_F64_BITS - bits)
    raised = step.op("add.u64", value, step.constant(unit // 2, True))
    rounded = step.op("and.u64", raised, step.constant(2**64 - unit, True))
    return step.op("selp.u64", rounded, value, step.op("num.f64", value, value, wide=False))


def _rounded_to_places(step: Step, value: Register, places: int) -> Register:
    """Round a small f64 to a multiple of 2^-places, by adding a number that has this ulp."""
    shift = _f64(step, 1.5 * 2.0 ** (_F64_BITS - 1 - places))
    rounded = step.op("sub.f64", step.op("add.f64", value, shift), shift)
    return step.op("copysign.f64", value, rounded)


def _is_smaller(step: Step, value: Register, limit: float) -> Register:
    return step.op("lt.f64", step.op("abs.f64", value), _f64(step, limit), wide=False)


def _f64(step: Step, value: float) -> Register:
    return step.constant(int(np.float64(value).view(np.uint64)), True)
