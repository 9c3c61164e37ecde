"""States how each GPU's tensor cores add up floats. machine/tensor_cores.h carries it out.

Khattak and Mikaitis measured the rule. The products along K are taken a block at a time:

1. Products are exact. A product's exponent is the sum of its inputs' exponents, where a subnormal
   counts at its dtype's least normal exponent.
2. E is the largest exponent among the non-zero products and the accumulator, and at least a floor.
3. Each of them is truncated toward zero at 2^(E − fraction bits), and they are added exactly.
4. The sum is truncated to f32, or rounded to the nearest f16. It is the next block's accumulator.
"""

import ctypes
from functools import cache
from typing import NamedTuple

from pytest_gemm.cuda.emulator.records import TensorCore
from pytest_gemm.cuda.ptx.operands import ELEMENT_BITS

_LEAST_EXPONENTS = {"f16": -14, "bf16": -126, "tf32": -126, "e4m3": -6, "e5m2": -14}
_F32_FRACTION_BITS = 23
_HOPPER = 90


class _Rule(NamedTuple):
    length: int  # of a block
    fraction_bits: int
    f32_floor: int
    f16_floor: int
    # The inputs are converted to f16, and make two blocks: positions 0 and 1 of every four along K,
    # and then the others. They are added from zero, and C is added last, rounding to nearest.
    converts_to_f16: bool = False


_AMPERE, _FROM_HOPPER = _Rule(8, 24, -132, -20), _Rule(16, 25, -133, -21)
_BEFORE_HOPPER_BY_DTYPE = {
    **dict.fromkeys(("f16", "bf16"), _AMPERE),
    "tf32": _AMPERE._replace(length=4),
    **dict.fromkeys(("e4m3", "e5m2"), _AMPERE._replace(length=16, fraction_bits=13)),
}
_FROM_HOPPER_BY_DTYPE = {
    **dict.fromkeys(("f16", "bf16"), _FROM_HOPPER),
    "tf32": _FROM_HOPPER._replace(length=8),
    **dict.fromkeys(("e4m3", "e5m2"), _FROM_HOPPER._replace(converts_to_f16=True)),
}
# wgmma and tcgen05 multiply fp8 natively. The rule for tcgen05 is MMA-Sim's, and is not measured.
_WGMMA_FP8 = _FROM_HOPPER._replace(length=32, fraction_bits=13)
_TCGEN05_FP8 = _FROM_HOPPER._replace(length=32)


@cache
def tensor_cores(capability: int, is_asynchronous: bool = False) -> ctypes.Array[TensorCore]:
    """Return a GPU's rule for each element type, in the machine's order."""
    rules = _FROM_HOPPER_BY_DTYPE if capability >= _HOPPER else _BEFORE_HOPPER_BY_DTYPE
    if is_asynchronous:
        fp8 = _WGMMA_FP8 if capability == _HOPPER else _TCGEN05_FP8
        rules = rules | dict.fromkeys(("e4m3", "e5m2"), fp8)
    records = [
        _record(name, rules[name]) if name in rules else TensorCore() for name in ELEMENT_BITS
    ]
    return (TensorCore * len(records))(*records)


def _record(dtype: str, rule: _Rule) -> TensorCore:
    dropped_bits = max(_F32_FRACTION_BITS - rule.fraction_bits, 0)
    return TensorCore(
        length=rule.length,
        steps=2.0**rule.fraction_bits,
        f32_floor=2.0**rule.f32_floor,
        f16_floor=2.0**rule.f16_floor,
        least_normal=2.0 ** _LEAST_EXPONENTS["f16" if rule.converts_to_f16 else dtype],
        kept_bits=2**32 - 2**dropped_bits,
        converts_to_f16=rule.converts_to_f16,
    )
