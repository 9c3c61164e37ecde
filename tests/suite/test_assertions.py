"""`assert_gemm_close` and `assert_conv_close`."""

import ml_dtypes
import numpy as np
import pytest

from pytest_gemm import assert_conv_close, assert_gemm_close

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, float, complex])
def test_a_correct_result_passes_and_a_lost_product_fails(dtype):
    a, b = normal(9, 40, dtype=dtype), normal(40, 7, dtype=dtype)
    assert_gemm_close((a @ b).astype(dtype), a, b)
    with pytest.raises(AssertionError, match="wrong at 9×7×40"):
        assert_gemm_close((a[:, 1:] @ b[1:]).astype(dtype), a, b)


def test_a_long_sequential_sum_is_no_false_alarm():
    a = np.full((1, 20_000), 0.1, np.float32)
    c = np.cumsum(a * a, dtype=np.float32)[-1:, None]
    assert not np.allclose(c, a.astype(float) @ a.T.astype(float))
    assert_gemm_close(c, a, a.T)


def test_integer_data_must_give_the_exact_result():
    a = np.ones((1, 100_000), np.float32)
    with pytest.raises(AssertionError, match="got 99999, expected 100000"):
        assert_gemm_close(a @ a.T - 1, a, a.T)


def test_a_declaration_widens_the_bound():
    a, b = normal(8, 8), normal(8, 8)
    c = a.astype(np.float16).astype(np.float32) @ b
    assert_gemm_close(c, a, b, multiply="f16")
    with pytest.raises(AssertionError):
        assert_gemm_close(c, a, b)


@pytest.mark.parametrize(
    "shapes", [((5,), (5,)), ((3, 5), (5,)), ((5,), (2, 5, 4)), ((2, 1, 3, 5), (7, 5, 4))]
)
def test_shapes_are_those_of_numpy_matmul(shapes):
    a, b = (normal(*shape) for shape in shapes)
    assert_gemm_close(a @ b, a, b)
    with pytest.raises(AssertionError, match="shape"):
        assert_gemm_close((a @ b)[None], a, b)


def test_nan_is_required_where_it_belongs_and_nowhere_else():
    a, b = normal(3, 4), normal(4, 3)
    c = a @ b
    a[1, 2] = np.nan
    assert_gemm_close(a @ b, a, b)
    for wrong in (c, c * np.nan):
        with pytest.raises(AssertionError):
            assert_gemm_close(wrong, a, b)


def test_integers_wrap():
    a = np.full((2, 9), 127, np.int8)
    assert_gemm_close(a @ a.T, a, a.T)
    with pytest.raises(AssertionError):
        assert_gemm_close(np.full((2, 2), 127, np.int8), a, a.T)


def test_a_bound_that_could_not_fail_accepts_only_an_accurate_result():
    a = normal(1, 4096)
    assert_gemm_close(a @ a.T, a, a.T, accumulate="bf16")
    with pytest.raises(AssertionError, match="cannot tell"):
        assert_gemm_close(0 * a @ a.T, a, a.T, accumulate="bf16")
    assert_gemm_close(0 * a @ a.T, 0 * a, a.T, accumulate="bf16")


def test_a_result_that_underflows_everywhere_is_no_pass():
    a = normal(3, 8, dtype=np.float16) * np.float16(1e-4)
    with pytest.raises(AssertionError, match=r"cannot tell.*any result would pass"):
        assert_gemm_close(a @ a.T, a, a.T)


def test_a_convolution_with_a_bias():
    x, w, bias = normal(2, 3, 5, 6), normal(4, 3, 1, 1), normal(4)
    y = np.einsum("nchw,kc->nkhw", x[:, :, ::2, ::2], w[:, :, 0, 0])
    assert_conv_close(y + bias[:, None, None], x, w, bias, stride=2)
    with pytest.raises(AssertionError):
        assert_conv_close(y, x, w, bias, stride=2)
