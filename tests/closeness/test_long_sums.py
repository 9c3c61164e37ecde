"""On real data with a long K, the assertions accept correct sums and never accept wrong ones."""

import numpy as np
import pytest

from pytest_gemm import assert_conv_close, assert_gemm_close
from tests.closeness.long_sums import DATA, ORDERS, exact, operands, verdict
from tests.numerics import kernels

DTYPES = [np.float32, np.float16, kernels.BF16, np.complex64]


def sequential(a, b):
    return kernels.terms_of(a, b).cumsum(axis=0)[-1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_all_zeros_are_wrong(dtype):
    a, b = operands("normal", 65_536, dtype)
    assert verdict(exact(a, b), a, b) == "close"
    assert verdict(np.zeros((4, 4), dtype), a, b) == "wrong"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dropped", [32, 1])
def test_dropped_products_are_wrong(dtype, dropped):
    a, b = operands("normal", 8192, dtype, outputs=(16, 16))
    assert verdict(exact(a[:, :-dropped], b[:-dropped]), a, b) != "close"


def test_the_message_gives_the_value_and_the_limit():
    a, b = operands("normal", 8192)
    with pytest.raises(AssertionError, match=r"wrong at 4×4×8192 in f32: got .* no usual order"):
        assert_gemm_close(a[:, 32:] @ b[32:], a, b)


def test_one_wrong_output_is_found_among_outputs_that_need_a_replay():
    a, b = operands("constant", 65_536, outputs=(8, 8))
    c = np.tile(sequential(a[:1], b[:, :1]), (8, 8))
    assert abs(c - exact(a, b)).min() > 3 * a[0, 0] * b[0, 0]
    assert verdict(c, a, b) == "close"
    c[5, 2] *= 1.002
    assert verdict(c, a, b) == "cannot tell"


@pytest.mark.parametrize("data", ["uniform", "constant"])
def test_an_error_that_may_be_rounding_is_not_accepted(data):
    a, b = operands(data, 65_536)
    with pytest.raises(AssertionError, match=r"cannot tell .* use small integers or a shorter sum"):
        assert_gemm_close(a[:, 32:] @ b[32:], a, b)


def test_small_products_between_huge_ones_that_cancel_are_undecided():
    a, b = operands("uniform", 100)
    a[:, 0], a[:, -1], b[0], b[-1] = 1e10, -1e10, 1, 1
    assert verdict(exact(a, b), a, b) == "close"
    assert not sequential(a, b).any()
    assert verdict(sequential(a, b), a, b) == "cannot tell"


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("data", ["constant", "uniform"])
def test_the_usual_orders_are_accepted(data, order):
    a, b = operands(data, 20_000, np.float16, outputs=(2, 2))
    assert verdict(kernels.product(**ORDERS[order], output=np.float32)(a, b), a, b) == "close"


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("data", DATA)
def test_sequential_sums_and_blas_are_accepted(data, dtype):
    a, b = operands(data, 65_536, dtype, outputs=(2, 2))
    assert verdict(sequential(a, b), a, b) == verdict(a @ b, a, b) == "close"


@pytest.mark.parametrize("seed", range(10))
def test_the_replay_follows_a_sequential_sum_that_drifts_far(seed):
    a, b = operands("constant", 300_000, seed=seed, outputs=(1, 1))
    assert verdict(sequential(a, b), a, b) == "close"


@pytest.mark.parametrize("mode", ["nearest_even", "toward_zero"])
@pytest.mark.parametrize("data", ["normal", "uniform", "constant"])
def test_declared_tf32_is_accepted_and_hides_no_large_error(data, mode):
    a, b = operands(data, 8192)
    kernel = kernels.blas(kernels.to_bits(11, mode))
    assert verdict(kernel(a, b), a, b, multiply="tf32") == "close"
    assert verdict(kernel(a[:, 32:], b[32:]), a, b, multiply="tf32") != "close"


def test_a_declared_f16_accumulator_is_accepted():
    a, b = operands("normal", 2048, np.float16)
    c = kernels.product(kernels.sequential, sums=kernels.to_bits(11))(a, b)
    assert verdict(c, a, b, accumulate="f16") == "close"
    assert verdict(c, a, b) != "close"


def test_a_normwise_kernel_is_accepted_and_zeros_are_not():
    a, b = operands("scaled", 8192)
    assert verdict(kernels.strassen(a, b), a, b, accuracy="normwise") == "close"
    assert verdict(0 * exact(a, b), a, b, accuracy="normwise") == "cannot tell"


def test_an_output_near_overflow_is_still_judged():
    a, b = operands("uniform", 64)
    a[0] *= np.float32(1.5e37)
    c = exact(a, b)
    assert verdict(c, a, b) == "close"
    c[0] = 0
    assert verdict(c, a, b) != "close"


def test_an_activation_after_a_long_sum():
    a, b = operands("normal", 65_536)
    assert verdict(exact(a, b).clip(0), a, b, activation="relu") == "close"
    assert verdict(0 * exact(a, b), a, b, activation="relu") == "wrong"


@pytest.mark.parametrize("data", ["normal", "constant"])
def test_a_convolution_with_many_channels(data):
    """Each of two groups has a constant or random window of 3×3×4096, and two filters."""
    rows, columns = operands(data, 36_864, outputs=(4, 2))
    columns = columns * np.float32([1, 3])
    x, w = columns.T.reshape(1, 8192, 3, 3), rows.reshape(4, 4096, 3, 3)
    bias = np.float32([0.5, -1, 2, 0])

    def convolution(first_product):
        sums = sequential(rows[:, first_product:], columns[first_product:])
        return (sums[range(4), [0, 0, 1, 1]] + bias).reshape(1, 4, 1, 1)

    assert_conv_close(convolution(0), x, w, bias, groups=2)
    with pytest.raises(AssertionError):
        assert_conv_close(convolution(128), x, w, bias, groups=2)


@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d"])
def test_torchs_strided_convolutions_of_constant_channels(op):
    """The sums differ from pixel to pixel, so each replay must find its own output's products."""
    torch = pytest.importorskip("torch")
    x = torch.linspace(0.1, 0.9, 30).reshape(1, 1, 5, 6).repeat(1, 2048, 1, 1)
    w = torch.full((2, 2048, 3, 3) if op == "conv2d" else (2048, 2, 3, 3), 0.3)
    keywords = {"stride": 2, "padding": 1}
    rounded_x, rounded_w = (values.bfloat16().double() for values in (x, w))
    y = getattr(torch, op)(rounded_x, rounded_w, **keywords).float()
    assert_conv_close(y, x, w, op=op, multiply="bf16", **keywords)
    with pytest.raises(AssertionError, match="cannot tell"):
        assert_conv_close(y * 0.997, x, w, op=op, multiply="bf16", **keywords)
