"""The shapes and data of real workloads."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from pytest_gemm.kernels.constants import constants_among, reached_from
from pytest_gemm.kernels.native.source_text import SourceText
from pytest_gemm.model.case import Case
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import parse_dtypes
from pytest_gemm.model.settings import Level
from pytest_gemm.ops import models, operation_for
from pytest_gemm.ops.data import STRUCTURED
from pytest_gemm.ops.data.source import ProblemSource
from tests.faults import conv_parts
from tests.faults.parts import rounded

GEMM = operation_for("gemm", Declaration())
TUNED = {(4096, 11008): 64}


def problem(shape, dtype, data, **case):
    arithmetic = Declaration().arithmetic(parse_dtypes(dtype))
    return ProblemSource(GEMM, arithmetic, 0).of(Case(GEMM.shapes.parse(shape), data, **case))


def is_rejected(drawn, result):
    output = drawn.arithmetic.dtypes.c
    with np.errstate(all="ignore"):
        return drawn.expect(output).wrong(result.astype(output.numpy)).any()


def test_every_combination_of_small_and_large_axes_is_run():
    shapes = GEMM.shapes.catalogue("middle", Level.STANDARD)
    classes = {
        tuple(
            int(np.searchsorted((2, 16, 128, 1024), size, "right")) for size in shape.sizes.values()
        )
        for shape in shapes
    }
    assert classes == set(product(range(5), repeat=3))
    assert max(map(GEMM.counts.multiply_adds, shapes)) <= 2**31


@pytest.mark.parametrize("dtype", ["f32", "f64", "f16", "bf16:f32", "c64"])
@pytest.mark.parametrize("shape", ["5x7x40", "40x50x3000"])
def test_wide_data_is_exact_and_shows_lost_products_and_bits(shape, dtype):
    drawn = problem(shape, dtype, "wide")
    accumulator = {"f64": np.float64, "c64": np.complex64}.get(dtype, np.float32)
    a, b = (factor.astype(accumulator) for factor in drawn.factors)
    assert not is_rejected(drawn, a @ b)
    assert not is_rejected(drawn, np.einsum("ik,kj->ikj", a, b).cumsum(1)[:, -1])
    assert is_rejected(drawn, a[:, 1:] @ b[1:])
    if dtype != "c64":
        bits = drawn.arithmetic.multiply.bits // 2
        assert is_rejected(drawn, rounded(a, bits) @ b)
        assert is_rejected(drawn, a @ rounded(b, bits))
        total = np.zeros((len(a), b.shape[1]), accumulator)
        for column, row in zip(a.T, b, strict=True):
            total = rounded(total + np.outer(column, row), 11)
        assert is_rejected(drawn, total)


@pytest.mark.parametrize("error", [(1,), (1, -1), (1, -2, 1), (0.5,), (2**32,), (np.nan,)])
def test_a_checksum_sees_errors_that_cancel_in_a_plain_sum(error):
    drawn = problem("64x128x64", "f32", "integers")
    result = np.matmul(*drawn.factors)
    assert not is_rejected(drawn, result)
    for start in range(0, 120, 7):
        wrong = result.copy()
        wrong[3, start : start + len(error)] += error
        assert is_rejected(drawn, wrong)


@pytest.mark.parametrize("dtype", ["f32", "f16", "e4m3:f32"])
@pytest.mark.parametrize("data", STRUCTURED)
def test_structured_data_has_an_exact_answer(data, dtype):
    for variant in range(STRUCTURED[data]):
        drawn = problem("70x50x130", dtype, data, variant=variant)
        a, b = (factor.astype(np.float32) for factor in drawn.factors)
        assert not is_rejected(drawn, a @ b)
        assert is_rejected(drawn, 2 * (a @ b))


def test_constants_are_found_through_closures_globals_and_partials():
    block = 96

    def kernel(a, b, rows):
        return len(a) > 3000, TUNED, block, rows

    found = constants_among(reached_from(partial(kernel, rows=17)))
    assert found.sizes == (17, 64, 96, 3000, 4096, 11008)
    assert found.rows == ((4096, 11008),)


def test_constants_are_read_as_c_spells_them(tmp_path):
    (file := tmp_path / "kernel.c").write_bytes(
        b"/* \xa9 2019\r\n 77 */ // 88\r\n"
        b"if (m > 0x300 && n == 1'536UL && k < 1u << 12 && size > 48 * 1024) x9 = 2.5f + 1e6;"
    )
    integers = SourceText(file).integers()
    assert constants_among([*integers]).sizes == (12, 48, 768, 1024, 1536, 4096, 49152)


def test_a_model_has_its_layers_whole_and_split():
    layers = set(map(str, models.layers_of("llama-3-8b")))
    assert {"1x6144x4096", "16x28672x4096", "512x4096x1792", "1x16032x4096"} <= layers
    assert "mb8ic3ih224iw224oc64kh7kw7sh2sw2ph3pw3" in map(str, models.layers_of("resnet-50"))


@pytest.mark.parametrize(
    ("name", "message"), [("AlexNet", "*passed*"), ("llama-9", "*no such model*llama-3-8b*")]
)
def test_a_model_is_named_in_place_of_a_file(pytester, name, message):
    options = ("--gemm-impl=numpy:dot", f"--gemm-shapes={name}", "-k", "listed_shapes")
    result = pytester.runpytest_subprocess(*options)
    (result.stderr if result.ret else result.stdout).fnmatch_lines([message])


@pytest.mark.parametrize("text", ["mb2ic3ih67oc24kh7sh4ph2", "g2mb3ic4ih50oc40kh3sh4dh1ph3"])
def test_the_input_gradient_by_phases_is_correct(text):
    operation = operation_for("conv2d_grad_input", Declaration())
    shape, rng = operation.shapes.parse(text), np.random.default_rng(0)
    sizes = operation.counts.array_shapes(shape)
    dy, w = (rng.integers(-3, 4, sizes[role]).astype(float) for role in "ab")
    steps = [(shape[axis],) * 2 for axis in ("stride_h", "top", "dilation_h")]
    expected = conv_parts.grad_input(
        sizes["c"], w, dy, conv_parts.Geometry(*steps, shape["groups"])
    )
    assert np.array_equal(operation.contraction.evaluate(shape, dy, w, np.matmul), expected)
