"""Each promise is enforced, and nothing is required of a kernel that does not make it."""

import time

import numpy as np
import pytest

import pytest_gemm
from pytest_gemm.model.declaration import PROMISES
from tests.numerics import kernels as k
from tests.numerics.correct_kernels import SHORT
from tests.numerics.kernels import product
from tests.numerics.probing import failures, suites

BY_BATCH = k.when(lambda a, b: len(a) == 1, product(k.sequential), product(k.pairwise))


def scales_always(a, b, alpha):
    with np.errstate(invalid="ignore"):
        return alpha * (a @ b)


def returns_early(a, b, alpha):
    return scales_always(a, b, alpha) if alpha else np.zeros((len(a), b.shape[1]), a.dtype)


def skips_zeros(a, b):
    return np.where(a.T[:, :, None] == 0, 0, k.terms_of(a, b)).sum(axis=0)


def writes_at_the_end(a, b, out):
    out[...] = a @ b


def clears_first(a, b, out):
    out[...] = 0
    out += a @ b


def sharing_a_buffer():
    buffers = {}

    def matmul(a, b):
        total = buffers.setdefault((len(a), b.shape[1]), np.empty((len(a), b.shape[1]), a.dtype))
        total[...] = a @ b
        time.sleep(0.01)  # the other threads overwrite it meanwhile
        return total.copy()

    return matmul


def with_b_transposed(kernel):
    return k.when(lambda a, b: b.strides[0] < b.strides[1], kernel, product())


BROKEN_AND_KEPT = [
    ("deterministic", "f32", with_b_transposed(product(k.shuffled(None))), product()),
    ("subnormals", "f32", with_b_transposed(product(operand=k.flushed)), product()),
    ("deterministic", "f32", product(k.shuffled(None)), product(k.shuffled(1))),
    # A narrow output rounds away the differences that ordinary data would give.
    ("deterministic", "bf16", product(k.shuffled(None)), product(k.shuffled(1))),
    ("batch_invariant", "f32", BY_BATCH, product()),
    ("batch_invariant", "f16", BY_BATCH, product()),
    ("batch_invariant", "bf16", BY_BATCH, product()),
    ("fma", "f32", product(term=k.single), product(k.sequential)),
    ("fma", "f32", product(term=k.single, sums=k.unchanged), product(sums=k.unchanged)),
    ("alpha_zero", "f32", scales_always, returns_early),
    ("zero_times_nan", "f32", skips_zeros, product()),
    ("subnormals", "f32", product(operand=k.flushed), product()),
    ("subnormals", "f32", product(final=k.flushed), product()),
    ("aliasing", "f32", clears_first, writes_at_the_end),
    ("thread_safe", "f32", sharing_a_buffer(), product()),
]


@pytest.mark.parametrize(("promise", "dtypes", "broken", "kept"), BROKEN_AND_KEPT)
def test_a_promise_is_enforced(promise, dtypes, broken, kept):
    test, declaration = f"test_{promise}", {"dtypes": dtypes, "promises": promise, **SHORT}
    assert list(failures(broken, test, **declaration)) == [test]
    assert failures(kept, test, **declaration) == {}


def test_fma_that_cannot_be_seen_is_not_passed():
    report = pytest_gemm.check(
        product(term=k.single), level="quick", dtypes="f32", promises="fma", shapes="4x4x2"
    )
    assert [result.status for result in report.results if "test_fma" in result.test] == ["skipped"]
    assert "the promise fma (fma is promised, but" in report.not_checked
    assert report.fingerprint["f32"].output_rounding is None


def test_every_promise_has_a_kernel_that_breaks_it():
    assert {row[0] for row in BROKEN_AND_KEPT} == set(PROMISES)


def test_a_normwise_kernel_is_held_to_its_subnormals():
    def flushing(a, b):
        return k.flushed(k.strassen(a, b))

    assert failures(flushing, "test_subnormals", accuracy="normwise", promises="subnormals")


def test_no_promise_no_test():
    with suites(scales_always) as (suite,):
        names = [requirement.name for requirement in suite.requirements]
    assert names
    assert not [name for name in names if name.startswith("test_promises")]
