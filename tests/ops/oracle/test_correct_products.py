"""A correct product passes in every dtype and at every shape, whatever freed memory holds."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from pytest_gemm import assert_gemm_close
from pytest_gemm.model.case import Case
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import ALL_DTYPES
from pytest_gemm.ops import operation_for
from pytest_gemm.ops.data.source import ProblemSource
from pytest_gemm.ops.product.shape import batched_shape, gemm_shape

SIZES = st.sampled_from([0, 0, 1, 2, 3, 7, 32, 65])
SHAPES = st.builds(gemm_shape, SIZES, SIZES, SIZES) | st.builds(
    batched_shape, SIZES, SIZES, SIZES, st.integers(0, 3), st.just("both")
)


def leave_nan_in_freed_memory():
    """NumPy gives an empty array one byte, from its own cache of the blocks that it has freed."""
    blocks = [np.empty(1, np.uint8) for _ in range(32)]
    for block in blocks:
        as_strided(block, (8,), (1,))[:] = 0xFF  # malloc's smallest block has at least 8 bytes


def correct_product(a, b, dtypes):
    """Multiply in the default accumulator, and round once to the output."""
    floating = a.dtype if a.itemsize >= 4 else np.float32
    accumulator = np.int64 if dtypes.a.is_integer else floating
    with np.errstate(over="ignore"):
        return (a.astype(accumulator) @ b.astype(accumulator)).astype(dtypes.output)


@pytest.mark.parametrize("dtypes", ALL_DTYPES, ids=str)
@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(SHAPES, st.sampled_from(["integers", "normal", "positive"]), st.integers(0, 99))
@example(gemm_shape(64, 32, 0), "integers", 0)
def test_a_correct_product_passes(dtypes, shape, data, seed):
    declaration = Declaration(batched=True)
    operation, arithmetic = operation_for("gemm", declaration), declaration.arithmetic(dtypes)
    problems = ProblemSource(operation, arithmetic, seed)
    leave_nan_in_freed_memory()
    # Integer dtypes have no real data.
    problem = problems.of(Case(shape, data=data)) or problems.of(Case(shape))
    a, b = problem.factors
    result = correct_product(a, b, dtypes)
    leave_nan_in_freed_memory()
    assert not problem.expect(dtypes.c).wrong(result).any()
    leave_nan_in_freed_memory()
    assert_gemm_close(result, a, b)
