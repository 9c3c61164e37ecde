"""Batched products, in each arrangement of batch axes."""

import numpy as np
import pytest

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.ops import operation_for
from pytest_gemm.ops.product.shape import BATCH_FORMS, batched_shape
from tests.running import first_failure, outcomes, run

pytestmark = pytest.mark.libraries

GEMM = operation_for("gemm", Declaration(batched=True))


@pytest.mark.parametrize("form", BATCH_FORMS)
def test_a_batched_shape_survives_text_and_arrays(form):
    shape = batched_shape(2, 3, 4, 5, form)
    a, b, c = (np.zeros(GEMM.counts.array_shapes(shape)[role]) for role in "abc")
    assert (a @ b).shape == c.shape
    assert GEMM.shapes.parse(str(shape)) == GEMM.interface.shape_of(a, b) == shape


def test_numpy_passes_every_form_and_a_batch_past_16_bits():
    seen = list(outcomes("numpy:matmul", "test_batches", "test_precision", batched=True))
    assert not any(outcome.failed for outcome in seen)
    batched = [outcome.case.shape for outcome in seen if outcome.passed and outcome.case.shape.form]
    assert {shape.form for shape in batched} == set(BATCH_FORMS)
    assert max(shape["batch"] for shape in batched) > 65_535


def test_the_full_batch_test_runs_only_where_batches_are_declared():
    assert not list(outcomes("numpy:matmul", "test_batches"))


def buggy_kernels():
    def sixteen_bit_grid(a, b):
        c = a @ b
        if c.ndim == 3:
            c[65_535:] = 0
        return c

    def first_b_for_all(a, b):
        return a @ (np.broadcast_to(b[:1], b.shape) if b.ndim == 3 else b)

    def batch_of_one_is_not_broadcast(a, b):
        c = a @ b
        if a.ndim == 3:
            c[len(a) :] = 0
        return c

    def inner_batch_axis_only(a, b):
        return a @ (np.broadcast_to(b[:1], b.shape) if b.ndim == 4 else b)

    def zero_batch_stride_taken_as_dense(a, b):
        c = a @ b
        if a.ndim == 3 and a.strides[0] == 0:
            c[1:] = 0
        return c

    return [
        (sixteen_bit_grid, lambda case: case.shape["batch"] > 65_535),
        (first_b_for_all, lambda case: case.shape.form == "both"),
        (batch_of_one_is_not_broadcast, lambda case: case.shape.form == "a-one"),
        (inner_batch_axis_only, lambda case: case.shape.form == "nested"),
        (zero_batch_stride_taken_as_dense, lambda case: case.layouts["a"].spacing == "broadcast"),
    ]


@pytest.mark.parametrize(
    ("kernel", "is_expected_case"),
    [pytest.param(*pair, id=pair[0].__name__) for pair in buggy_kernels()],
)
def test_a_batch_bug_is_caught_by_the_case_that_is_meant_for_it(kernel, is_expected_case):
    assert is_expected_case(first_failure(kernel, "test_batches", batched=True).case)


def test_a_16_bit_grid_is_reported_as_a_matter_of_size():
    finding = run(buggy_kernels()[0][0], "test_batches", batched=True).findings[0]
    assert finding.kind == "size"
    assert 65_536 <= max(finding.shape) <= 65_537
