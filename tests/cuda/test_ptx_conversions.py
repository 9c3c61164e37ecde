"""Conversions between floating-point dtypes agree with ml_dtypes and the PTX manual."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.cuda.ptx_words import NARROW, as_words, assert_same_floats, on_words


def floats(count):
    """Return floats of every magnitude that a narrow dtype has, with ties among them."""
    rng = np.random.default_rng(1)
    values = rng.integers(-(2**13), 2**13, count) * 2.0 ** rng.integers(-40, 6, count)
    return np.append(values, [0, -0.0, np.inf, -np.inf, 65520, 1e38]).astype(np.float32)


FP8 = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
FP4_AND_FP6 = {
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
}
MINIFLOATS = FP8 | FP4_AND_FP6


@pytest.mark.parametrize("name", [*NARROW, *FP8])
def test_narrowing_rounds_to_nearest_and_the_first_source_goes_high(name):
    dtype, values = (NARROW | FP8)[name], floats(3000)
    limit = float(ml_dtypes.finfo(dtype).max) if name in FP8 else np.inf
    rounding = "rn.satfinite" if name in FP8 else "rn"
    line = f"cvt.{rounding}.{name}x2.f32 %r0, %r1, 0f00000000"
    got = on_words(line, values.view("u4")[:, None]) >> 8 * np.dtype(dtype).itemsize
    with np.errstate(over="ignore"):
        expected = values.clip(-limit, limit).astype(dtype)
    np.testing.assert_array_equal(got, expected.view(f"u{expected.itemsize}"))


@pytest.mark.parametrize("name", [*NARROW, *FP8])
def test_widening_is_exact_for_every_bit_pattern(name):
    dtype = np.dtype((NARROW | FP8)[name])
    codes = np.arange(256**dtype.itemsize, step=7 if name in NARROW else 1)
    first = f"cvt.rn.f16x2.{name}x2 %r1, %r1; cvt.f32.f16" if name in FP8 else f"cvt.f32.{name}"
    got = on_words(f"{first} %r0, %r1", codes[:, None]).view("f4")
    np.testing.assert_array_equal(got, codes.astype(f"u{dtype.itemsize}").view(dtype).astype("f4"))


@pytest.mark.parametrize("relu", ["", ".relu"])
@pytest.mark.parametrize("source", ["f32", *NARROW])
@pytest.mark.parametrize("name", MINIFLOATS)
def test_a_pair_of_minifloats_is_rounded_and_saturated(name, source, relu):
    dtype, bits = MINIFLOATS[name], 4 if name == "e2m1" else 8
    limit = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(
        over="ignore"
    ):  # The multiples of 1/32 include every tie of fp4 and many more.
        values = np.concatenate([floats(300), np.arange(-256, 256) / 32, [np.nan, -np.nan]])
        pairs = values.astype(NARROW.get(source, "f4")).reshape(-1, 2)
    convert = f"cvt.rn.satfinite{relu}.{name}x2"
    if source == "f32":
        got = on_words(f"{convert}.f32 %r0, %r2, %r1", pairs.view("u4"))
    else:
        got = on_words(f"{convert}.{source}x2 %r0, %r1", as_words(pairs))
    exact = pairs.astype("f4").clip(-limit, limit)
    exact = np.where(exact <= 0, 0, exact) if relu else exact
    nan = 0x7F if name in FP8 else np.array(limit, dtype).view("u1")
    codes = np.where(np.isnan(exact), nan, exact.astype(dtype).view("u1")).astype("u4")
    np.testing.assert_array_equal(got, codes[:, 0] | codes[:, 1] << bits)


@pytest.mark.parametrize(
    ("name", "result"), [*itertools.product(MINIFLOATS, NARROW), ("ue8m0", "bf16")]
)
def test_a_pair_of_minifloats_is_widened_exactly(name, result):
    dtype = MINIFLOATS.get(name, ml_dtypes.float8_e8m0fnu)
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype="u1")
    pairs = np.column_stack([codes, np.roll(codes, 5)])
    bits = 4 if name == "e2m1" else 8
    words = pairs.astype("u4") @ [[1], [2**bits]] | 0xABCD << 2 * bits  # The rest must be ignored.
    got = on_words(f"cvt.rn.{result}x2.{name}x2 %r0, %r1", words)
    assert_same_floats(got.view(NARROW[result]), pairs.view(dtype).ravel())


@pytest.mark.parametrize("saturation", ["", ".satfinite"])
@pytest.mark.parametrize("direction", ["rz", "rp"])
@pytest.mark.parametrize("source", ["f32", "bf16"])
def test_a_scale_is_a_power_of_two_next_to_the_magnitude(source, direction, saturation):
    values = np.outer(2.0 ** np.arange(-130, 128), [1, -1 - 2**-7, 1 + 2**-23, 1.5]).ravel()
    pairs = np.append(values, [0, np.inf, -np.inf, np.nan]).astype(NARROW.get(source, "f4"))
    convert, pairs = f"cvt.{direction}{saturation}.ue8m0x2", pairs.reshape(-1, 2)
    if source == "f32":
        got = on_words(f"{convert}.f32 %r0, %r2, %r1", pairs.view("u4"))
    else:
        got = on_words(f"{convert}.bf16x2 %r0, %r1", as_words(pairs))
    with np.errstate(divide="ignore"):
        exponents = (np.floor if direction == "rz" else np.ceil)(np.log2(abs(pairs.astype("f8"))))
    codes = np.nan_to_num((exponents + 127).clip(0, 254 if saturation else 255), nan=255)
    np.testing.assert_array_equal(got, codes @ [1, 256])


@pytest.mark.parametrize("saturation", ["", ".satfinite"])
@pytest.mark.parametrize("direction", ["rn", "rna", "rz"])
def test_tf32_has_eleven_significant_bits(direction, saturation):
    values = np.append(floats(900), np.float32([3.4028e38, -3.4028e38, 3 * 2.0**-137, np.nan]))
    rounded = {"rn": np.rint, "rna": lambda x: np.floor(x + 0.5), "rz": np.floor}[direction]
    ulp = 2.0 ** (np.maximum(np.frexp(values)[1], -125) - 11)
    sizes = rounded(abs(values) / ulp) * ulp
    sizes = np.where(sizes >= 2.0**128, 2.0**128 - 2.0**117 if saturation else np.inf, sizes)
    got = on_words(f"cvt.{direction}{saturation}.tf32.f32 %r0, %r1", as_words(values))
    assert_same_floats(got.view("f4"), np.copysign(sizes, values))
