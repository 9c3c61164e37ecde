"""Correct kernels that a careless rule would fail, each with its declaration."""

import numpy as np

from tests.numerics import kernels as k
from tests.numerics.kernels import product

# Kernels that add one product at a time in Python are kept to sums that take milliseconds.
SHORT = {"max_shape": "96,32,300"}


def _tensor_core(dtypes, size, fraction_bits, **declaration):
    kernel = product(k.tensor_core(size, fraction_bits), output=np.float32)
    return kernel, {"dtypes": dtypes, **SHORT, **declaration}


def _widening(a, b):
    return k.in_float32(a, b).astype(np.float64)


def _numpy_in(dtypes):
    return np.matmul, {"dtypes": dtypes}


CORRECT_KERNELS = {
    **{f"numpy-{name}": _numpy_in(name) for name in ("f32", "f64", "f16", "c128", "u8", "i64")},
    "sequential-unfused": (product(k.sequential, term=k.single), SHORT),
    "truncating": (product(k.sequential, sums=k.to_bits(24, "toward_zero")), SHORT),
    "kahan": (product(k.kahan, term=k.single), SHORT),
    "flushing": (product(operand=k.flushed, final=k.flushed), SHORT),
    "three-term-tf32": (k.three_term(), SHORT),
    "three-term-tf32-on-a100": (k.three_term("toward_zero", k.tensor_core(4, 24)), SHORT),
    "three-multiply-complex": (k.three_multiply, {"dtypes": "c64"}),
    "tf32": (k.blas(k.to_bits(11, "toward_zero")), {"multiply": "tf32"}),
    "f16-multiply": (k.blas(k.to_dtype(np.float16)), {"multiply": "f16"}),
    "f64-through-f32": (_widening, {"dtypes": "f64", "multiply": "f32", "accumulate": "f32"}),
    "f16-accumulator": (
        product(k.sequential, term=k.to_dtype(np.float16), sums=k.to_dtype(np.float16)),
        {"dtypes": "f16", "accumulate": "f16", **SHORT},
    ),
    "bf16-accumulator": (product(sums=k.to_dtype(k.BF16)), {"accumulate": "bf16", **SHORT}),
    "f64-accumulator": (product(sums=k.unchanged), {"accumulate": "f64", **SHORT}),
    "truncated-output": (
        product(final=k.to_bits(8, "toward_zero")),
        {"dtypes": "bf16", "rounding": "toward_zero", **SHORT},
    ),
    "twice-rounded-bf16": (k.twice_rounded, {"dtypes": "bf16"}),
    "twice-rounded-f16": (k.twice_rounded, {"dtypes": "f16"}),
    "alpha-in-f16-operand": (k.alpha_in_operand, {"dtypes": "f16"}),
    "accumulating-f16": (k.accumulating(), {"dtypes": "f16", "result": "accumulates"}),
    "wider-result": (_widening, {"dtypes": "bf16"}),
    **{name: (product(), {"dtypes": name, **SHORT}) for name in ("e4m3", "e5m2", "e4m3fnuz")},
    "mixed-fp8": (k.in_float32, {"dtypes": "e4m3xe5m2:f32"}),
    "mixed-f32-bf16": (k.in_float32, {"dtypes": "f32xbf16:f32"}),
    "v100": _tensor_core("f16:f32", 4, 23),
    "h100-fp8": _tensor_core("e4m3:f32", 32, 13, accumulate=14),
    "strassen": (k.strassen, {"accuracy": "normwise", "promises": "subnormals"}),
    "fixed-point": (k.fixed_point(12), {"accuracy": "normwise", "multiply": 11, **SHORT}),
    "u8xi8": (k.integers_in(np.int32), {"dtypes": "u8xi8:i32"}),
    "i16-accumulator": (k.integers_in(np.int16), {"dtypes": "i8:i32", "accumulate": 16}),
    "i8-through-f32": (k.integers_in(np.float32), {"dtypes": "i8:i32", "accumulate": "f32"}),
}
