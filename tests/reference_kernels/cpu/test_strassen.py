import itertools

import numpy as np
import pytest

from reference_kernels.cpu import parallel, strassen

from .operands import LAYOUTS, check_product, small_integers


@pytest.fixture
def products(monkeypatch):
    """Record the multiply-adds of each call to the packed kernel."""
    sizes, matmul = [], parallel.matmul

    def recording(a, b, *rest, **scalars):
        sizes.append(a.size * b.shape[1])
        return matmul(a, b, *rest, **scalars)

    monkeypatch.setattr(parallel, "matmul", recording)
    return sizes


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_each_level_does_seven_eighths_of_the_work(products, levels):
    a = small_integers((64, 64), "float32")
    assert np.array_equal(strassen.multiply(a, a.T, np.empty_like(a), levels), a @ a.T)
    assert sum(products) == 64**3 * (7 / 8) ** levels


def test_odd_sides_at_every_level():
    for m, n, k in itertools.product([12, 13, 14, 15], repeat=3):
        a, b = small_integers((m, k), "float64"), small_integers((k, n), "float64", 1)
        assert np.array_equal(strassen.multiply(a, b, np.full((m, n), np.nan), 2), a @ b)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("alpha", "beta"), [(1, 0), (2, 0), (2, -1)])
def test_a_few_hundred_on_each_axis_reaches_the_recursion(products, layout, alpha, beta):
    check_product(strassen.matmul, "float32", (201, 203, 205), (layout,) * 3, alpha, beta)
    assert products.count(100 * 101 * 102) == 7


def test_levels_grow_with_the_size():
    assert [strassen.levels_for(n) for n in (127, 128, 4095, 4096, 8192)] == [0, 1, 1, 2, 3]
