"""Every kernel is correct under emulation, which also checks each of its accesses."""

import numpy as np
import pytest

from pytest_gemm import Unavailable
from pytest_gemm.cuda.launch import MAX_GRID
from reference_kernels.gpu import cublas
from tests.reference_kernels.gpu.ladder import LADDER, operands

SHAPES = [
    *[
        (1, 1, 1),
        (3, 5, 7),
        (33, 31, 65),
        (128, 128, 32),
        (129, 136, 72),
        (260, 3, 9),
        (9, 130, 777),
    ],
    *[(0, 4, 4), (4, 0, 4), (5, 6, 0)],
]


@pytest.mark.parametrize("name", LADDER)
@pytest.mark.parametrize(("padding", "offset"), [(0, 0), (0, 1), (3, 0), (8, 0)])
def test_every_shape_alignment_and_scalar(name, padding, offset):
    for shape in SHAPES:
        a, b, c = operands(name, *shape, padding, offset)
        product = a.astype("d") @ b.astype("d")
        expected = -2 * product + 0.5 * c
        assert LADDER[name](a, b, c, alpha=-2, beta=0.5) is c
        np.testing.assert_array_equal(c, expected, err_msg=str(shape))
        c[...] = np.nan
        np.testing.assert_array_equal(LADDER[name](a, b, c), product, err_msg=str(shape))


@pytest.mark.parametrize("name", LADDER)
def test_infinity_stays_in_its_row_and_column(name):
    a, b, _ = operands(name, 9, 10, 11)
    a[8, 10] = b[10, 0] = np.inf
    expected = np.zeros((9, 10), bool)
    expected[8] = expected[:, 0] = True
    np.testing.assert_array_equal(~np.isfinite(LADDER[name](a, b)), expected)


@pytest.mark.parametrize("name", LADDER)
def test_long_axes_fit_the_grid(name):
    for shape in [(2**30, 1, 1), (1, 2**30, 1), (2**17, 2**17, 1)]:
        assert 65535 < LADDER[name].plan.configuration(shape).grid[0] <= MAX_GRID[0]


def test_cublas_is_never_emulated():
    with pytest.raises(Unavailable, match="only on the device cuda"):
        cublas.matmul.on_device("emulated")
