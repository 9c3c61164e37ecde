"""The rule of docs/tensor-cores.md in NumPy. It shares no code or table with the emulator.

Every value is held in float64, in which each product and each sum of aligned products is exact.
"""

from typing import NamedTuple

import numpy as np

LEAST_NORMAL_EXPONENT = {
    "f16": -14,
    "bf16": -126,
    "tf32": -126,
    "f32": -126,
    "e4m3": -6,
    "e5m2": -14,
}


class Adder(NamedTuple):
    block_length: int
    fraction_bits: int  # that each product keeps, below the largest exponent of its block
    f32_floor: int
    f16_floor: int
    f32_fraction_bits: int = 23  # that an f32 result keeps


AMPERE = Adder(8, 24, -132, -20)
ADA_FP8 = Adder(16, 13, -132, -20, f32_fraction_bits=13)
HOPPER = Adder(16, 25, -133, -21)
NATIVE_FP8 = {
    "wgmma": Adder(32, 13, -133, -21, f32_fraction_bits=13),
    "tcgen05": Adder(32, 25, -133, -21),
}


def dot_products(capability, types, a, b, c, instruction="mma"):
    """Return a·b + c along the last axis of a and b. `types` are the PTX types of A, B and D."""
    a_type, _, d_type = types
    is_fp8 = a_type in ("e4m3", "e5m2")
    with np.errstate(all="ignore"):
        a, b, c = (np.asarray(values, np.float64) for values in (a, b, c))
        if is_fp8 and capability >= 90 and instruction not in NATIVE_FP8:
            k = np.arange(a.shape[-1])
            total = np.zeros(c.shape)
            for half in (k % 4 < 2, k % 4 >= 2):
                as_f16 = "f16", "f16", d_type
                total = _add_block(HOPPER, as_f16, a[..., half], b[..., half], total)
            return _narrowed(total + c, d_type)

        adder = HOPPER if capability >= 90 else AMPERE
        if is_fp8:
            adder = NATIVE_FP8.get(instruction, ADA_FP8)
        length = adder.block_length // 2 if a_type == "tf32" else adder.block_length
        for start in range(0, a.shape[-1], length):
            block = np.s_[..., start : start + length]
            c = _add_block(adder, types, a[block], b[block], c)
        return _narrowed(c, d_type)


def _add_block(adder, types, a, b, c):
    a_type, b_type, d_type = types
    addends = np.concatenate([a * b, c[..., None]], axis=-1)
    exponents = np.concatenate(
        [_exponent(a, a_type) + _exponent(b, b_type), _exponent(c, d_type)[..., None]], axis=-1
    )
    floor = adder.f16_floor if d_type == "f16" else adder.f32_floor
    largest = exponents.max(axis=-1, where=addends != 0, initial=floor)
    total = _truncated(addends, largest[..., None] - adder.fraction_bits).sum(axis=-1)
    total += 0.0  # The adder holds an integer, which has no negative zero.
    if d_type == "f32":
        total = _truncated(total, _exponent(total, "f32") - adder.f32_fraction_bits)
    return _narrowed(total, d_type).astype(np.float64)


def _exponent(values, type):
    return np.maximum(np.frexp(values)[1] - 1, LEAST_NORMAL_EXPONENT[type])


def _truncated(values, last_exponent):
    return np.ldexp(np.trunc(np.ldexp(values, -last_exponent)), last_exponent)


def _narrowed(values, type):
    """Round to nearest even, and overflow to infinity."""
    return values.astype(np.float16 if type == "f16" else np.float32)
