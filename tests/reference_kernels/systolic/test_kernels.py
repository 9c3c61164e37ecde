"""The registered matrix kernels."""

import tracemalloc

import numpy as np
import pytest

from reference_kernels.systolic import three_pass, tpu_v1, tpu_v2

FLOAT_KERNELS = {
    "tpu_v2": tpu_v2.matmul,
    "truncating": tpu_v2.matmul_truncating,
    "three_pass": three_pass.matmul,
}
KERNELS = {**FLOAT_KERNELS, "tpu_v1": tpu_v1.matmul}
ONE = np.ones((1, 1), np.float32)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def every_value_of(bits):
    """Return a column of all the numbers in [1, 2) that have this many significant bits."""
    return (1 + np.arange(2 ** (bits - 1)) / 2 ** (bits - 1)).astype(np.float32)[:, None]


@pytest.mark.parametrize("name", KERNELS)
def test_any_strides_work_and_inputs_stay_as_they_were(name):
    dtype = np.int8 if name == "tpu_v1" else np.float32
    base = np.random.default_rng(0).integers(-100, 100, (300, 300)).astype(dtype)
    base.flags.writeable = False
    for a, b in [(base[::-7], base.T[:, ::9]), (np.broadcast_to(base[0], (3, 300)), base[::-1])]:
        np.testing.assert_array_equal(KERNELS[name](a, b), a.astype(int) @ b.astype(int))


@pytest.mark.parametrize(("name", "bits"), [("tpu_v2", 8), ("truncating", 8), ("three_pass", 17)])
def test_an_operand_keeps_exactly_this_many_bits(name, bits):
    matmul, fitting, longer = KERNELS[name], every_value_of(bits), every_value_of(bits + 1)
    np.testing.assert_array_equal(matmul(fitting, ONE), fitting)
    np.testing.assert_array_equal(matmul(ONE, fitting.T), fitting.T)
    assert (matmul(longer, ONE) != longer).any()


def test_the_two_roundings_differ():
    a = np.float32([[1 + 3 * 2**-9]])
    assert tpu_v2.matmul(a, ONE) == 1 + 2**-7
    assert tpu_v2.matmul_truncating(a, ONE) == 1


@pytest.mark.parametrize(("power", "expected"), [(23, 1), (24, 0)])
def test_the_accumulator_has_24_bits(power, expected):
    products = np.float32([[2**power, 1, -(2**power)]])
    assert tpu_v2.matmul(products, np.ones((3, 1), np.float32)) == expected


def test_three_pass_products_are_as_good_as_16_bit_operands_and_no_better():
    # Just above 1 the halves are coarsest, relative to the value.
    values = (1 + np.random.default_rng(0).random((1000, 1)) / 64).astype(np.float32)
    exact = values.astype(float) * values.T
    worst = np.abs(three_pass.matmul(values, values.T) / exact - 1).max()
    assert 2**-16 < worst <= 2**-15


@pytest.mark.parametrize("name", FLOAT_KERNELS)
@pytest.mark.parametrize("bits", [0x7F80_0001, 0x7FFF_FFFF, 0xFFFF_FFFF, 0x7F80_0000, 0xFF80_0000])
def test_nan_and_infinity_survive_and_stay_in_their_row(name, bits):
    a = np.uint32([[bits], [0]]).view(np.float32)
    c = KERNELS[name](a, np.float32([[1, 1.001, 1.007]]))
    np.testing.assert_array_equal(c, np.broadcast_to(a, (2, 3)))


def test_three_pass_keeps_the_largest_finite_operand_finite():
    largest = np.finfo(np.float32).max
    c = three_pass.matmul(np.float32([[largest]]), ONE / 4)
    assert c[0, 0] == pytest.approx(largest / 4, rel=2**-17)


def test_int8_sums_wrap_at_32_bits():
    a = np.full((1, 2**17 + 1), -128, np.int8)
    assert tpu_v1.matmul(a, a.T) == -(2**31) + 2**14


@pytest.mark.parametrize("long_axis", range(3))
def test_one_long_axis_takes_no_memory_for_padding(long_axis):
    m, n, k = (2**21 + 1 if axis == long_axis else 1 for axis in range(3))
    a, b = np.ones((m, k), np.float32), np.ones((k, n), np.float32)
    tpu_v2.matmul(ONE, ONE)
    tracemalloc.start()
    try:
        c = tpu_v2.matmul(a, b)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (c == k).all()
    assert peak < 3 * (a.nbytes + b.nbytes + c.nbytes)


@pytest.mark.parametrize(
    ("name", "side", "passes"),
    [("tpu_v1", 256, 1), ("tpu_v2", 128, 1), ("truncating", 128, 1), ("three_pass", 128, 3)],
)
def test_simulated_figures(name, side, passes):
    a, b = np.ones((10, 20), np.int8), np.ones((20, 30), np.int8)
    cycles = 10 + 2 * side - 1
    assert KERNELS[name].simulated(a, b) == {
        "cycles": passes * cycles,
        "utilisation": 10 * 20 * 30 / (cycles * side**2),
    }
