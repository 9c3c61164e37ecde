"""What the array computes, in both modes."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reference_kernels.systolic import Cost, simulate
from reference_kernels.systolic.design import DATAFLOWS
from reference_kernels.systolic.formats import round_to_bf16, truncate_to_bf16

DESIGNS = [{"dataflow": dataflow} for dataflow in DATAFLOWS] + [
    {"dataflow": dataflow, "double_buffered": True}
    for dataflow in ("weight_stationary", "input_stationary")
]
AWKWARD = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-30, 3e38]

both_modes = pytest.mark.parametrize("mode", ["stepped", "fast"])
every_design = pytest.mark.parametrize(
    "design", DESIGNS, ids=lambda d: "-".join(map(str, d.values()))
)


def random_operand(rng, shape, format):
    if format in ("i8", "i32"):
        limit = 2 ** (int(format[1:]) - 1)
        return rng.integers(-limit, limit, shape)
    values = rng.standard_normal(shape) * 2.0 ** rng.integers(-8, 8, shape)
    awkward = rng.random(shape) < rng.choice([0, 0.03, 0.9])
    return np.where(awkward, rng.choice(AWKWARD, shape), values)


@settings(deadline=None, derandomize=True, max_examples=400)
@given(
    shape=st.tuples(*[st.integers(1, 20)] * 3),
    sides=st.tuples(*[st.integers(1, 7)] * 2),
    design=st.sampled_from(DESIGNS),
    format=st.sampled_from(["f32", "bf16", "bf16_truncated", "i8", "i32"]),
    seed=st.integers(0, 2**32),
)
def test_the_modes_agree_bit_for_bit(shape, sides, design, format, seed):
    (m, n, k), rng = shape, np.random.default_rng(seed)
    a, b = random_operand(rng, (m, k), format), random_operand(rng, (k, n), format)
    stepped = simulate(a, b, *sides, **design, format=format)
    fast = simulate(a, b, *sides, **design, format=format, mode="fast")
    np.testing.assert_array_equal(stepped.c.view(np.uint32), fast.c.view(np.uint32))
    assert stepped.cost == fast.cost
    if format in ("i8", "i32"):
        np.testing.assert_array_equal(stepped.c, (a @ b).astype(np.int32))


@both_modes
@pytest.mark.parametrize(
    ("rows", "dataflow", "expected"),
    [(4, "weight_stationary", 0), (2, "weight_stationary", 2), (2, "output_stationary", 0)],
)
def test_sums_run_down_a_column_then_across_folds(rows, dataflow, expected, mode):
    # A 1 added to 2²⁴ is lost, but a fold that first sums two of them keeps both.
    products = np.float32([[2**24, 0, 1, 1]])
    run = simulate(products, np.ones((4, 1), np.float32), rows, 1, dataflow, mode=mode)
    assert run.c[0, 0] == 2**24 + expected


@both_modes
def test_a_product_is_rounded_before_it_is_added(mode):
    e = 2.0**-12
    a, b = np.float32([[1, 1 + e]]), np.float32([[-1 - 2 * e], [1 + e]])
    assert simulate(a, b, 2, 1, mode=mode).c[0, 0] == 0


@both_modes
@every_design
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_padding_spreads_no_special_value(special, design, mode):
    a, b = np.ones((5, 7), np.float32), np.ones((7, 5), np.float32)
    a[4, 6] = b[2, 1] = special
    expected = np.full((5, 5), 7.0)
    expected[4] = expected[:, 1] = special
    np.testing.assert_array_equal(simulate(a, b, 3, 4, **design, mode=mode).c, expected)


@both_modes
@pytest.mark.parametrize(("m", "n", "k"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_an_empty_product_is_zero_and_free(m, n, k, mode):
    run = simulate(np.ones((m, k)), np.ones((k, n)), mode=mode)
    np.testing.assert_array_equal(run.c, np.zeros((m, n)), strict=True)
    assert (run.cost, run.utilisation, run.operations_per_second(1e9)) == (Cost(), 0, 0)


@pytest.mark.parametrize(
    ("dtype", "value", "output"),
    [
        (np.float64, 1 + 2.0**-40, np.float64),
        (np.float32, 1 + 2.0**-20, np.float32),
        (ml_dtypes.bfloat16, 1, np.float32),
        (np.int64, 1000, np.int32),
    ],
)
def test_the_default_dtype_keeps_the_operands(dtype, value, output):
    c = simulate(np.array([[value]], dtype), np.array([[2]], dtype), mode="fast").c
    np.testing.assert_array_equal(c, np.array([[2 * value]], output), strict=True)


@pytest.mark.parametrize(
    ("bits", "rounded", "truncated"),
    [
        (0x3F80_8000, 0x3F80, 0x3F80),  # a tie goes to the even neighbour, below
        (0x3F81_8000, 0x3F82, 0x3F81),  # or above
        (0xBF80_8001, 0xBF81, 0xBF80),
        (0x7F7F_FFFF, 0x7F80, 0x7F7F),
        (0xFF80_0000, 0xFF80, 0xFF80),
        (0x0001_C000, 0x0002, 0x0001),
    ],
)
def test_bf16_conversions(bits, rounded, truncated):
    value = np.uint32([bits]).view(np.float32)
    assert round_to_bf16(value).view(np.uint32)[0] == rounded << 16
    assert truncate_to_bf16(value).view(np.uint32)[0] == truncated << 16


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"rows": 0}, ValueError, "rows must be an integer in 1..4096, not 0"),
        ({"cols": 2.5}, ValueError, "cols must be an integer"),
        ({"cols": True}, ValueError, "cols must be an integer"),
        ({"rows": 10**6}, ValueError, "rows must be an integer in 1..4096"),
        ({"dataflow": "ws"}, ValueError, "unknown dataflow 'ws'; choose from weight_stationary"),
        ({"format": "tf32"}, ValueError, "unknown format 'tf32'; choose from f64"),
        ({"mode": "quick"}, ValueError, "unknown mode 'quick'"),
        ({"dataflow": "output_stationary", "double_buffered": True}, ValueError, "loads none"),
        ({"a": [[0.5]], "format": "i8"}, TypeError, "i8 takes integers, not float64"),
        ({"a": [[128]], "format": "i8"}, ValueError, "i8 holds -128..127"),
        ({"a": [[2**31]]}, ValueError, "i32 holds"),
        ({"a": [[1j]]}, TypeError, "a must hold real numbers"),
        ({"b": [1]}, ValueError, "b must be a matrix"),
        ({"a": [[1, 2]]}, ValueError, "a has 2 columns but b has 1 rows"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        simulate(**{"a": [[1]], "b": [[1]], **arguments})
