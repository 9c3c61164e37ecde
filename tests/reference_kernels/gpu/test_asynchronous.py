"""The kernels for Hopper and Blackwell are exact under emulation, which also checks their order."""

import numpy as np
import pytest

from pytest_gemm.cuda.launch import MAX_GRID
from tests.cuda.operands import integers
from tests.reference_kernels.gpu.ladder import ASYNCHRONOUS, VARIANTS, WITH_TMA, aligned_operands

SHAPES = [
    (1, 8, 1),
    (128, 256, 64),
    (129, 264, 72),
    (70, 72, 777),  # The ring of stages wraps three times.
    (2400, 520, 70),  # A cluster takes up to four pieces, and the last band is short.
    *[(0, 8, 8), (4, 0, 8), (5, 8, 0)],
]


def assert_exact(kernel, a, b, c):
    expected = (a.astype("f") @ b.astype("f")).astype(c.dtype)
    c[...] = np.nan
    assert kernel(a, b, c) is c
    np.testing.assert_array_equal(c.astype("f"), expected.astype("f"), f"{a.shape} by {b.shape}")


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ASYNCHRONOUS)
def test_ragged_and_empty_shapes(name, variant):
    for shape in SHAPES:
        kernel = getattr(ASYNCHRONOUS[name], variant)
        assert_exact(kernel, *aligned_operands(*shape, VARIANTS[variant]))


@pytest.mark.parametrize("name", ["wgmma", "tma", "warp_specialized"])
def test_any_n_without_a_tma_store(name):
    assert_exact(ASYNCHRONOUS[name].matmul, *aligned_operands(9, 261, 11))


def test_wgmma_takes_any_alignment():
    a, b, c = (integers(shape, np.float16, offset=1) for shape in [(33, 65), (65, 31), (33, 31)])
    assert_exact(ASYNCHRONOUS["wgmma"].matmul_f16, a, b, c)


@pytest.mark.parametrize("name", WITH_TMA)
def test_what_tma_cannot_address_is_refused(name):
    matmul, (a, b, c) = ASYNCHRONOUS[name].matmul, aligned_operands(4, 8, 9)
    with pytest.raises(ValueError, match="18 bytes, and it must be a multiple of 16"):
        matmul(integers(a.shape, a.dtype), b, c)
    with pytest.raises(ValueError, match="must all be bfloat16"):
        matmul(a, b.view(np.float16), c)


@pytest.mark.parametrize("name", ["persistent", "tcgen05"])
def test_a_tma_store_that_would_reach_the_padding_is_refused(name):
    with pytest.raises(ValueError, match="N is 7"):
        ASYNCHRONOUS[name].matmul(*aligned_operands(4, 7, 8))


def test_grids():
    assert (
        65535 < ASYNCHRONOUS["tma"].matmul.plan.configuration((2**30, 8, 8)).grid[0] < MAX_GRID[0]
    )
    plan = ASYNCHRONOUS["persistent"].matmul.plan
    assert plan.configuration((2**30, 8, 8, 133)).grid[0] == 132
    assert plan.configuration((1, 8, 8, 133)).grid[0] == 2
