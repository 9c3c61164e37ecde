"""Runs one line of PTX on many 32-bit words, and compares the results."""

import ml_dtypes
import numpy as np

from tests.cuda.ptx import run

NARROW = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


def on_words(line, words):
    """Run a line of PTX that sets %r0 from %r1, %r2 and %r3, once for each row of words."""
    rows = np.zeros((len(words), 4), np.uint32)
    rows[:, 1 : 1 + np.shape(words)[1]] = words
    body = f"ld.global.v4.u32 {{%r0, %r1, %r2, %r3}}, [%own]; {line}; st.global.u32 [%own], %r0;"
    return np.concatenate(
        [run(body, rows[at : at + 1024].copy())[:, 0] for at in range(0, len(rows), 1024)]
    )


def assert_same_floats(got, expected):
    """Compare values and the signs of zeros. Any NaN equals any other."""
    got, expected = (
        np.where(np.isnan(values), np.nan, values).astype("f4").view("u4")
        for values in (got.astype("f4"), expected.astype("f4"))
    )
    np.testing.assert_array_equal(got, expected)


def as_words(*columns):
    """Make a column of words from each array of f32 values, or of pairs of 16-bit values."""
    return np.column_stack([np.ascontiguousarray(column).view("u4") for column in columns])
