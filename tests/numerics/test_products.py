"""The oracle against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.lib.stride_tricks import as_strided

from pytest_gemm.model.errors import OracleError
from pytest_gemm.numerics import products
from pytest_gemm.numerics.products import checked_product, exact_product

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
reals = st.builds(np.ldexp, st.integers(-(2**53), 2**53).map(float), st.integers(-250, 150))
exactly = np.vectorize(Fraction, otypes=[object])


@st.composite
def operands(draw, dtype, elements=None):
    m, n, k = draw(st.integers(1, 3)), draw(st.integers(1, 3)), draw(st.integers(1, 9))
    return tuple(draw(arrays(dtype, shape, elements=elements)) for shape in ((m, k), (k, n)))


def assert_rounded_once(got, a, b):
    exact, scale = exactly(a) @ exactly(b), abs(exactly(a)) @ abs(exactly(b))
    assert (abs(exactly(got) - exact) <= abs(exact) / 2**53 + scale / 2**98).all()


@seeded
@given(operands(np.float64, reals))
def test_real_products(pair):
    assert_rounded_once(exact_product(*pair), *pair)


@seeded
@given(operands(np.complex128, st.builds(complex, reals, reals)))
def test_complex_products(pair):
    a, b = pair
    got, left = exact_product(a, b), np.hstack([a.real, a.imag])
    assert_rounded_once(got.real, left, np.vstack([b.real, -b.imag]))
    assert_rounded_once(got.imag, left, np.vstack([b.imag, b.real]))


@seeded
@given(st.sampled_from([np.int8, np.uint8, np.int32, np.uint32, np.int64]).flatmap(operands))
def test_integer_products_are_correct_modulo_64_bits(pair):
    a, b = (values.astype(object) for values in pair)
    assert not ((exact_product(*pair).astype(object) - a @ b) % 2**64).any()


@seeded
@given(operands(np.float64, reals))
def test_the_float64_product_passes_its_checksum_and_keeps_its_bound(pair):
    a, b = map(exactly, pair)
    error = abs(exactly(checked_product(*pair)) - a @ b)
    assert (error <= (len(b) + 1) * (abs(a) @ abs(b)) / 2**53).all()


def test_a_long_sum_of_the_largest_significands():
    a = np.full((1, 70_000), 2 - 2.0**-52)
    assert exact_product(a, a.T)[0, 0] == float(70_000 * Fraction(a[0, 0]) ** 2)


def test_cancellation_leaves_the_small_products():
    assert exact_product(np.array([[2.0**64, 3, -(2.0**64)]]), np.ones((3, 1))) == 3


def test_operands_too_large_to_widen_at_once(monkeypatch):
    monkeypatch.setattr(products, "_PIECE", 8)
    a, b = np.arange(70).reshape(2, 5, 7), np.arange(21).reshape(7, 3)
    assert np.array_equal(exact_product(a, b), a @ b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize(
    "multiply", [products.small_integer_product, products.exact_product, products.checked_product]
)
def test_an_empty_sum_is_zero_whatever_the_strides_and_the_memory(multiply, dtype):
    memory = np.full(64, np.nan, dtype)
    steps = [np.array(step) * memory.itemsize for step in np.ndindex(3, 3)]
    for a_strides in steps:
        for b_strides in steps:
            a, b = as_strided(memory, (3, 0), a_strides), as_strided(memory, (0, 4), b_strides)
            assert multiply(a, b).tolist() == [[0] * 4] * 3, (a_strides, b_strides)


def _one_element_off(a, b):
    product = a @ b
    product[-1, -1] += 1
    return product


@pytest.mark.parametrize("multiply", [exact_product, checked_product])
@pytest.mark.parametrize(
    "wrong_blas",
    [
        _one_element_off,
        lambda a, b: a[:, :-1] @ b[:-1],
        lambda a, b: (a @ b)[:, ::-1],
        lambda a, b: (a @ b).astype(np.float32).astype(np.float64),
        lambda a, b: a @ b * np.nan,
    ],
    ids=["one-element", "lost-term", "columns-reversed", "float32", "nan"],
)
def test_a_wrong_blas_is_stopped(monkeypatch, wrong_blas, multiply):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((9, 40)), rng.standard_normal((40, 11))
    monkeypatch.setattr(products, "_blas", wrong_blas)
    with pytest.raises(OracleError, match="Its BLAS is wrong on this processor"):
        multiply(a, b)
