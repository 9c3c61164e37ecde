"""What all twelve kernels have in common."""

import numpy as np
import pytest

import reference_kernels
from reference_kernels.cpu import RUNGS, dense_blocks

from .operands import LAYOUTS, check_product, load, small_integers


@pytest.fixture(params=RUNGS)
def matmul(request):
    return load(request.param)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ragged_and_empty_shapes(matmul, dtype):
    for shape in [(1, 1, 1), (5, 7, 3), (67, 35, 9), (0, 3, 2), (3, 0, 2), (3, 2, 0)]:
        for alpha, beta in [(1, 0), (2, -1)]:
            check_product(matmul, dtype, shape, alpha=alpha, beta=beta)


def test_any_strides(matmul):
    for layout in LAYOUTS:
        check_product(matmul, "float32", (9, 6, 5), (layout,) * 3)


def test_sides_longer_than_a_block(matmul):
    long = dense_blocks.BLOCK + 5
    for shape in [(long, 2, 3), (2, long, 3), (2, 3, long)]:
        check_product(matmul, "float32", shape)


def test_alpha_zero_ignores_nan_operands(matmul):
    nans = np.full((3, 3), np.nan, np.float32)
    assert (matmul(nans, nans, np.ones_like(nans), 0.0, 2.0) == 2).all()


def test_c_may_be_an_operand(matmul):
    for view in (lambda x: x, np.transpose):
        a = small_integers((70, 70), "float32")
        expected = view(a) @ a
        assert np.array_equal(matmul(view(a), a, a), expected)


def _ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"a": [[1.0]]}, TypeError, "NumPy arrays, not list"),
        ({"a": _ones(3)}, ValueError, r"matrices, not \(3,\)"),
        ({"b": _ones(5, 4)}, ValueError, "A has 3 columns but B has 5 rows"),
        ({"b": _ones(3, 4, dtype="float64")}, TypeError, "got float32 and float64"),
        ({"a": _ones(2, 3, dtype=">f4"), "b": _ones(3, 4, dtype=">f4")}, TypeError, "got >f4"),
        ({"c": _ones(4, 2)}, ValueError, r"shape \(2, 4\)"),
        ({"c": _ones(2, 4, dtype="int32")}, TypeError, "C must be float32"),
        ({"c": np.broadcast_to(_ones(4), (2, 4))}, ValueError, "read-only"),
        ({"c": np.ndarray((2, 4), "float32", _ones(4), strides=(0, 4))}, ValueError, "broadcast"),
        ({"alpha": 1j}, TypeError, "alpha must be a real number"),
        ({"beta": "1"}, TypeError, "beta must be a real number"),
        ({"c": None, "beta": 1.0}, ValueError, "no C to scale"),
    ],
)
def test_bad_arguments_are_refused_before_c_is_touched(changes, error, message):
    arguments = {"a": _ones(2, 3), "b": _ones(3, 4), "c": _ones(2, 4), **changes}
    for module_name in RUNGS:
        with pytest.raises(error, match=message):
            load(module_name)(**arguments)
        assert arguments["c"] is None or (arguments["c"] == 1).all()


@pytest.mark.parametrize(
    ("module_name", "expected"), [("vectorized", 2.0**-24), ("vectorized_nofma", 0)]
)
def test_only_one_twin_keeps_the_low_bits_of_a_product(module_name, expected):
    x = 1 + 2.0**-12
    a, b = np.float32([[-1, x]]), np.float32([[1 + 2.0**-11], [x]])
    assert load(module_name)(a, b)[0, 0] == expected


def test_the_exported_matmul_is_the_parallel_kernel():
    assert reference_kernels.matmul is load("parallel")
