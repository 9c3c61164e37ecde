"""Each key about arithmetic is enforced: a kernel fails without it, and passes with it."""

import numpy as np
import pytest

import pytest_gemm
from tests.numerics import kernels as k
from tests.numerics.correct_kernels import SHORT
from tests.numerics.kernels import product
from tests.numerics.probing import FOREVER, failures, fingerprint_of

OPERANDS = "test_operands_keep_their_bits"
ACCUMULATOR = "test_accumulator_keeps_its_bits"
OUTPUT = "test_output_is_rounded_as_declared"
SMALL_VALUES = "test_small_values_beside_large_ones"
EXTREMES = "test_integer_extremes"
MEASURED = "test_measured_arithmetic"

TF32, BF16, F16 = (k.blas(how) for how in (k.to_bits(11), k.to_bits(8), k.to_dtype(np.float16)))
TRUNCATED = k.to_bits(8, "toward_zero")
ACCUMULATES = {"dtypes": "bf16", "result": "accumulates"}


def _narrows_a(dtype, multiply):
    return lambda a, b: multiply(a.astype(dtype), b)


ENFORCED = {
    # the kernel, the test that sees it, a declaration that is false, and what makes it true
    "tf32": (TF32, OPERANDS, {}, {"multiply": "tf32"}),
    "20-bits": (k.blas(k.to_bits(20)), OPERANDS, {}, {"multiply": 20}),
    "bf16-as-tf32": (BF16, OPERANDS, {"multiply": "tf32"}, {"multiply": "bf16"}),
    "10-bits-as-tf32": (k.blas(k.to_bits(10)), OPERANDS, {"multiply": "tf32"}, {"multiply": 10}),
    "f16-range-as-tf32": (F16, OPERANDS, {"multiply": "tf32"}, {"multiply": "f16"}),
    "measured-operands": (k.blas(k.to_bits(20)), MEASURED, SHORT, {"multiply": 20}),
    "wider-of-two-floats": (
        _narrows_a(k.BF16, k.in_float32),
        OPERANDS,
        {"dtypes": "f32xbf16:f32"},
        {"multiply": "bf16"},
    ),
    "wider-of-two-integers": (
        _narrows_a(np.int8, k.integers_in(np.int32)),
        EXTREMES,
        {"dtypes": "i16xi8:i32"},
        {"multiply": 8},
    ),
    "23-bit-sums": (product(sums=k.to_bits(23)), ACCUMULATOR, SHORT, {"accumulate": 23}),
    "f32-as-f64": (np.matmul, ACCUMULATOR, {"accumulate": "f64"}, {"accumulate": "f32"}),
    "measured-sums": (product(sums=k.to_bits(23)), MEASURED, SHORT, {"accumulate": 23}),
    "fp8-tensor-core": (
        product(k.tensor_core(32, 13), output=np.float32),
        ACCUMULATOR,
        {"dtypes": "e4m3:f32", **SHORT},
        {"accumulate": 14},
    ),
    "interleaved-fp8-sums": (
        product(k.interleaved(2), sums=k.to_bits(20), output=np.float32),
        ACCUMULATOR,
        {"dtypes": "e4m3:f32", **SHORT},
        {"accumulate": 20},
    ),
    "i16-sums": (k.integers_in(np.int16), EXTREMES, {"dtypes": "i8:i32"}, {"accumulate": "i16"}),
    "f32-sums": (k.integers_in(np.float32), EXTREMES, {"dtypes": "i8:i32"}, {"accumulate": "f32"}),
    "truncated": (
        product(final=TRUNCATED),
        OUTPUT,
        {"dtypes": "bf16", **SHORT},
        {"rounding": "toward_zero"},
    ),
    "not-truncated": (
        np.matmul,
        OUTPUT,
        {"dtypes": "f16", "rounding": "toward_zero"},
        {"rounding": "nearest_even"},
    ),
    "truncated-into-c": (
        k.accumulating(TRUNCATED),
        OUTPUT,
        ACCUMULATES,
        {"rounding": "toward_zero"},
    ),
    "strassen": (k.strassen, OPERANDS, {}, {"accuracy": "normwise"}),
    "tf32-as-normwise": (TF32, OPERANDS, {"accuracy": "normwise"}, {"multiply": "tf32"}),
}


@pytest.mark.parametrize("name", ENFORCED)
def test_it_fails_until_it_is_declared(name):
    kernel, test, false, correction = ENFORCED[name]
    assert test in failures(kernel, test, **false)
    assert failures(kernel, test, **false | correction) == {}


def test_one_scale_for_a_whole_matrix_loses_small_values():
    assert failures(k.fixed_point(24), SMALL_VALUES, **SHORT)


def test_a_normwise_kernel_fails_if_it_loses_a_product():
    def loses_a_product(a, b):
        return k.strassen(a[:, :-1], b[:-1]) if a.shape[1] > 1000 else k.strassen(a, b)

    assert failures(loses_a_product, "test_around_block_sizes", accuracy="normwise")


def test_noise_on_dense_data_alone_breaks_the_bound():
    def noisy(a, b):
        is_real_data = a.all() and b.all() and (a % 1).any()
        return (a @ b) * np.float32(1 + 2e-5 * is_real_data)

    assert failures(noisy, "test_real_data_is_within_the_bound")


def test_a_saturating_16_bit_output_fails():
    kernel = product(final=lambda sums: np.clip(sums, -65504, 65504))
    assert failures(kernel, "test_overflow", dtypes="f16")


@pytest.mark.parametrize(
    "kernel",
    [lambda a, b: np.nan_to_num(a @ b), lambda a, b: a @ b + 0 * a.sum()],
    ids=["lost", "spread"],
)
def test_nan_reaches_its_outputs_and_no_others(kernel):
    assert failures(kernel, "test_nan_and_infinity")


def test_tf32_on_large_sizes_alone():
    kernel = k.when(lambda a, b: min(*a.shape, *b.shape) >= 128, TF32, np.matmul)
    limits = {
        "level": "standard",
        "shapes": ["7x9x11", "64x64x64", "128x128x128"],
        "layouts": "row",
    }
    assert fingerprint_of(kernel, **limits).operand_bits == 11
    assert OPERANDS in failures(kernel, OPERANDS, **limits)
    assert failures(kernel, OPERANDS, multiply="tf32", **limits) == {}


def test_a_narrow_accumulator_in_one_layout_is_named_with_it():
    narrow = product(sums=k.to_dtype(np.float16))
    kernel = k.when(lambda a, b: not b.flags.c_contiguous, narrow, np.matmul)
    declaration = {"dtypes": "f16", "layouts": "row,col", "shapes": "7x9x11"}
    report = pytest_gemm.check(
        kernel, level="quick", in_process=True, budget=FOREVER, **declaration
    )
    (finding,) = report.findings
    assert finding.kind == "precision"
    assert "11" in finding.message
    assert finding.declaration == "accumulate=f16"
    assert "column-major" in finding.message + finding.condition
    assert report.fingerprint["f16"].accumulator_bits == 11
