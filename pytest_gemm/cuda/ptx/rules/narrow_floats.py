"""Converts to and from the floating-point dtypes that are narrower than f32."""

from typing import NamedTuple

import numpy as np

from pytest_gemm.cuda.ptx.assembly import Register
from pytest_gemm.cuda.ptx.rules.kinds import in_f64
from pytest_gemm.cuda.ptx.step import NotEmulated, Step


class _Dtype(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    largest: int  # the encoding of its largest number


_WITHOUT_NAN = {"e2m1": _Dtype(2, 1, 0x7), "e2m3": _Dtype(2, 3, 0x1F), "e3m2": _Dtype(3, 2, 0x1F)}
_DTYPES = {
    "f16": _Dtype(5, 10, 0x7BFF),
    "bf16": _Dtype(8, 7, 0x7F7F),
    "tf32": _Dtype(8, 10, 0x3FBFF),
    "e4m3": _Dtype(4, 3, 0x7E),
    "e5m2": _Dtype(5, 2, 0x7B),
    **_WITHOUT_NAN,
}
_TF32_UNUSED_BITS = 13
_LEAST_SCALE = 0x00400000  # 2⁻¹²⁷ in f32, which ue8m0 encodes as 0
_NAN_SCALE = 0xFF


def widened(step: Step, code: Register, type: str) -> Register:
    """Return the f32 value of the number in the low bits of a register."""
    if type == "ue8m0":
        return _scale_value(step, step.op("and.u32", code, 0xFF))
    if type not in _WITHOUT_NAN:
        return step.op(f"widen.{type}", code)
    # With its fields in the places of an f16's, the number is off only by the exponent's bias.
    exponent_bits, fraction_bits, _ = _WITHOUT_NAN[type]
    magnitude_bits = exponent_bits + fraction_bits
    sign = step.op("shl.u32", step.op("shr.u32", code, magnitude_bits), 15)
    half = step.op("bfi.u32", code, sign, 10 - fraction_bits, magnitude_bits)
    bias = 2 ** (exponent_bits - 1) - 1
    return step.op("mul.f32", step.op("widen.f16", half), _f32_bits(2 ** (15 - bias)))


def narrowed(step: Step, value: Register, type: str, direction: str) -> Register:
    """Encode an f32 or f64 value. The machine must already be rounding in this direction."""
    saturates = bool(step.take("satfinite"))
    if not value.is_wide:
        if type == "ue8m0" and direction in ("rz", "rp"):
            return _scale_code(step, value, direction == "rp", saturates)
        if type == "tf32" and step.take("rna"):
            return _tf32_with_ties_away(step, value, saturates)
        if type in ("f16", "bf16") and direction in ("", "rn") and not saturates:
            return step.op(f"narrow.{type}", value)
    if type not in _DTYPES:
        raise NotEmulated
    code = step.op("encode", in_f64(step, value), *_DTYPES[type], saturates, wide=False)
    return step.op("shl.u32", code, _TF32_UNUSED_BITS) if type == "tf32" else code


def _tf32_with_ties_away(step: Step, value: Register, saturates: bool) -> Register:
    result = step.op("narrow.tf32", value)
    if not saturates:
        return result
    is_infinite = step.op("eq.f32", step.op("abs.f32", result), _f32_bits(np.inf))
    largest = step.op("sub.u32", result, 1 << _TF32_UNUSED_BITS)
    return step.op("selp.u32", largest, result, is_infinite)


def _scale_value(step: Step, code: Register) -> Register:
    power = step.op("max.u32", step.op("shl.u32", code, 23), _LEAST_SCALE)
    # As from fp8, a byte of ones gives the NaN that marks unwritten shared memory.
    return step.op("selp.u32", -1, power, step.op("eq.u32", code, _NAN_SCALE))


def _scale_code(step: Step, value: Register, rounds_up: bool, saturates: bool) -> Register:
    """Encode a magnitude as ue8m0. The manual omits the edge cases, so they follow cuda_fp8.hpp."""
    magnitude = step.op("abs.f32", value)
    if rounds_up:
        raised = step.op("add.u32", magnitude, 2**23 - 1)
        magnitude = step.op("selp.u32", raised, 0, step.op("lt.u32", _LEAST_SCALE, magnitude))
    largest = _NAN_SCALE - 1 if saturates else _NAN_SCALE
    code = step.op("min.u32", step.op("shr.u32", magnitude, 23), largest)
    return step.op("selp.u32", code, _NAN_SCALE, step.op("num.f32", value, value))


def _f32_bits(value: float) -> int:
    return int(np.float32(value).view(np.uint32))
