"""Rounding against exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_gemm.model.dtypes import DTYPES, INNER_PRECISIONS, Precision
from pytest_gemm.numerics.rounding import MODES, round_to

TO_INTEGER = {
    "nearest_even": round,
    "toward_zero": math.trunc,
    "nearest_away": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
    "upward": math.ceil,
    "downward": math.floor,
}
NARROW = [dtype for dtype in DTYPES.values() if not dtype.is_integer and dtype.numpy.itemsize <= 2]
precisions = st.sampled_from([*INNER_PRECISIONS.values(), *(dtype.precision for dtype in NARROW)])
# Short significands land on ties, and a last bit of float64 puts them just beside one.
values = st.builds(
    lambda integer, exponent, nudge: math.ldexp(integer, exponent) * (1 + nudge * 2.0**-52),
    st.integers(-(2**12), 2**12) | st.integers(-(2**25), 2**25),
    st.integers(-40, 10) | st.integers(-170, 100),
    st.integers(-1, 1),
)


@pytest.mark.parametrize("mode", MODES)
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(value=values, precision=precisions | st.builds(Precision, st.integers(2, 52)))
@example(value=math.nextafter(2.0**-25, 0), precision=DTYPES["f16"].precision)
def test_each_mode(mode, value, precision):
    exponent = max(math.frexp(value)[1] - 1, precision.min_exponent)
    ulp = Fraction(2) ** (exponent - precision.bits + 1)
    expected = TO_INTEGER[mode](Fraction(value) / ulp) * ulp
    assert Fraction(round_to(np.array([value]), precision, mode)[0]) == expected


@pytest.mark.parametrize("dtype", NARROW, ids=lambda dtype: dtype.name)
def test_precision_describes_the_dtype(dtype):
    """Every value is kept, and every midpoint goes where the dtype's own cast sends it."""
    patterns = np.arange(256**dtype.numpy.itemsize, dtype=f"u{dtype.numpy.itemsize}")
    with np.errstate(invalid="ignore"):
        every = patterns.view(dtype.numpy).astype(np.float64)
    every = np.unique(every[np.isfinite(every)])
    assert every[-1] == dtype.largest
    assert math.frexp(dtype.largest)[1] - 1 == dtype.precision.max_exponent
    assert np.array_equal(round_to(every, dtype.precision), every)
    ties = (every[1:] + every[:-1]) / 2
    assert np.array_equal(
        round_to(ties, dtype.precision), ties.astype(dtype.numpy).astype(np.float64)
    )


def test_complex_numbers_are_rounded_part_by_part():
    assert round_to(np.array([[9 + 11j]]), Precision(3)).tolist() == [[8 + 12j]]


@pytest.mark.parametrize("name", sorted(INNER_PRECISIONS.keys() & DTYPES.keys()))
def test_spelled_out_precisions_are_those_of_the_dtypes(name):
    assert INNER_PRECISIONS[name] == DTYPES[name].precision
