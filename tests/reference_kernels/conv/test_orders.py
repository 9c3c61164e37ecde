"""Conversion between tensor orders."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("numba")

from reference_kernels.conv.orders import change_order

from .layouts import LAYOUTS

ORDERS = ["".join(order) for order in permutations("NCHW")]


def numbered(shape, dtype=np.float32):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


def assert_converts(tensor, source, target):
    result = change_order(tensor, source, target)
    assert_array_equal(result, np.einsum(f"{source}->{target}", tensor), strict=True)
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, tensor)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("shape", [(17, 35, 9, 16), (1, 3, 1, 300), (1, 1, 1, 1), (0, 2, 3, 4)])
def test_every_order(shape, dtype):
    for order in ORDERS:
        assert_converts(numbered(shape, dtype), "NCHW", order)
        assert_converts(numbered(shape, dtype), order, "CHWN")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout):
    for order in ORDERS:
        assert_converts(LAYOUTS[layout](numbered((3, 18, 5, 19))), "NCHW", order)


@pytest.mark.parametrize(
    ("tensor", "source", "target", "message"),
    [
        (np.ones((1, 1, 1, 1)), "NCHW", "OIHW", "same four letters"),
        (np.ones((1, 1, 1, 1)), "NNHW", "HWNN", "same four letters"),
        (np.ones((1, 1, 1)), "NCHW", "NHWC", "four axes"),
        ([1.0], "NCHW", "NHWC", "NumPy array"),
    ],
)
def test_bad_arguments(tensor, source, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        change_order(tensor, source, target)
