"""Tensor-core instructions have the PTX manual's layouts, and the bits of `tensor_core_model`."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest

from benchmarks import measured_tensor_cores
from benchmarks.mma_forms import FORMS, TRUNCATING_FORMS, Form, emulator, have_same_bits
from benchmarks.shared_forms import SHARED_FORMS, TRUNCATING_SHARED_FORMS
from pytest_gemm.cuda.models import DEFAULT_MODEL, MODELS
from tests.cuda.tensor_core_model import dot_products

GPUS = ("sm_80", "sm_89", "sm_90", "sm_100")
TILES = 3  # of each kind of data


@pytest.mark.parametrize("form", FORMS + SHARED_FORMS, ids=str)
def test_operands_have_the_manuals_layouts(form):
    rng, least = np.random.default_rng(0), 0 if form.a == "u8" else -3
    a, b, c = (rng.integers(least, 4, (2, *form.shape_of(part))) for part in "abc")
    device = emulator(MODELS[f"sm_{form.capability}"])
    np.testing.assert_array_equal(form.multiply(device, a, b, c), a @ b + c)


def test_mma_ignores_the_low_bits_of_tf32():
    form = Form("mma", 16, 8, 8, "tf32", "tf32", "f32", "f32")
    a, b, c = np.full((1, 16, 8), 1 + 2**-10 + 2**-11), np.ones((1, 8, 8)), np.zeros((1, 16, 8))
    assert set(form.multiply(emulator(DEFAULT_MODEL), a, b, c).flat) == {8 * (1 + 2**-10)}


def scaled(rng, form, low, high, c_range=None):
    """Return A, B and C with exponents in a range, where ±1 stand for the ends of each dtype."""

    def draw(part, low, high):
        info, shape = ml_dtypes.finfo(form.dtype_of(part)), (TILES, *form.shape_of(part))
        exponents = np.interp(
            rng.uniform(low, high, shape), [-1, 0, 1], [info.minexp - info.nmant, 0, info.maxexp]
        )
        return (rng.choice([-1, 1], shape) * 2**exponents).clip(-float(info.max), float(info.max))

    return draw("a", low, high), draw("b", low, high), draw("c", *(c_range or (low, high)))


def normal(rng, form):
    return [rng.standard_normal((TILES, *form.shape_of(part))) for part in "abc"]


def integers(rng, form):
    """Return integers of a few bits, with a C near the size at which their sums start to round."""
    a, b, c = (rng.integers(-15, 16, (TILES, *form.shape_of(part))) for part in "abc")
    return a, b, c * 2.0 ** rng.integers(0, 12 if form.c == "f16" else 24, (TILES, 1, 1))


def cancelling(rng, form):
    """Return products that cancel in pairs, apart from two, so that each truncation shows."""
    a, b, c = scaled(rng, form, -0.3, 0.3)
    first, second = rng.permutation(form.k).reshape(2, -1)[:, 1:]
    a[..., second], b[:, second] = -a[..., first], b[:, first]
    return a, b, c * rng.integers(0, 2, c.shape)


def among(values, share, draw):
    """Return a function that replaces a share of the drawn elements by these values."""

    def replaced(rng, form):
        return [
            np.where(rng.random(array.shape) < share, rng.choice(values, array.shape), array)
            for array in draw(rng, form)
        ]

    return replaced


def negative_zeros(rng, form):
    a, b, c = normal(rng, form)
    return -0.0 * abs(a), abs(b), 0.0 * c


def spanning(*ranges):
    return lambda rng, form: scaled(rng, form, *ranges)


DATA = {
    "normal": normal,
    "integers": integers,
    "wide exponents": spanning(-0.4, 0.4),
    "every exponent": spanning(-1, 1),
    "subnormal inputs": spanning(-1, -0.5, (-1, -0.9)),
    "subnormal sums": among([0.0], 0.3, spanning(-0.6, -0.45, (-1, -0.9))),
    "sparse and wide": among([0.0], 0.7, spanning(-1, 0.5)),
    "cancellation": cancelling,
    "overflow": spanning(0.4, 0.51, (0.98, 1)),
    "signed zeros": among([0.0, -0.0], 0.9, normal),
    "negative zeros": negative_zeros,
    "NaN and infinity": among([np.nan, np.inf, -np.inf, 0.0], 0.03, normal),
    "infinity after overflow": among([np.inf, -np.inf], 0.02, spanning(0.4, 0.55)),
}


def stored(form, part, values):
    if getattr(form, part) == "tf32":
        return (values.astype(np.float32).view(np.uint32) >> 13 << 13).view(np.float32)
    return values.astype(form.dtype_of(part))


@pytest.mark.parametrize(
    ("gpu", "form"),
    [
        (gpu, form)
        for gpu, form in product(GPUS, TRUNCATING_FORMS)
        if form.capability <= MODELS[gpu].capability
    ]
    + [(f"sm_{form.capability}", form._replace(n=8)) for form in TRUNCATING_SHARED_FORMS],
    ids=str,
)
def test_the_emulator_has_the_bits_of_the_model(gpu, form):
    rng, model = np.random.default_rng(0), MODELS[gpu]
    stacks = zip(*(draw(rng, form) for draw in DATA.values()), strict=True)
    a, b, c = (
        stored(form, part, np.concatenate(stack)) for part, stack in zip("abc", stacks, strict=True)
    )
    got = form.multiply(emulator(model), a, b, c)
    types = form.a, form.b, form.d
    expected = dot_products(
        model.capability, types, a[:, :, None], b.mT[:, None], c, form.instruction
    )
    mismatches = {
        list(DATA)[tile // TILES]: (
            f"{a[tile, row].tolist()} · {b[tile, :, column].tolist()} + {c[tile, row, column]!r}"
            f" is {got[tile, row, column]!r}, not {expected[tile, row, column]!r}"
        )
        for tile, row, column in np.argwhere(~have_same_bits(got, expected))
    }
    assert not mismatches


@pytest.mark.parametrize(("last_bit", "exit_code", "matches"), [(0, 0, 2), (1, 1, 1)])
def test_the_comparison_with_measurements(tmp_path, capsys, last_bit, exit_code, matches):
    """The made-up measurement is 1 + 3·2⁻²⁵, which truncates to 1 and would round to 1 + 2⁻²³."""
    one = 0x3F800000
    for gpu in ("A100", "V100"):
        (folder := tmp_path / "model_validation" / gpu / "fp16").mkdir(parents=True)
        (folder / f"a_{gpu}_fp16.txt").write_text("39c00000 00000000 \n" * 2)
        (folder / f"b_{gpu}_fp16.txt").write_text("39800000 00000000 \n" * 2)
        (folder / f"c_{gpu}_fp32.txt").write_text(f"{one:032b}\n" * 2)
        (folder / f"d_{gpu}_fp32.txt").write_text(f"{one:032b}\n{one + last_bit:032b}\n")
    assert measured_tensor_cores.main([str(tmp_path)]) == exit_code
    assert (
        f"{matches} of 2 results match bit for bit, and 2 are left out" in capsys.readouterr().out
    )
