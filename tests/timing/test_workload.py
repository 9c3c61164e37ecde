import numpy as np
import pytest

from pytest_gemm.timing.sampling import Effort, median_and_spread
from pytest_gemm.timing.workload import Workload, WrongWhenTimed
from tests.timing.jobs import job_for


def returns(a, b):
    return a @ b


def overwrites(a, b, out):
    np.matmul(a, b, out=out)


def accumulates(a, b, c):
    c += a @ b


def blas(alpha, a, lda, b, beta, c):
    assert lda * a.itemsize == max(a.strides)
    c[...] = alpha * (a @ b) + (beta * c if beta else 0)


@pytest.mark.parametrize(
    ("function", "declaration"),
    [
        (returns, {}),
        (returns, {"dtypes": ["i32"]}),
        (returns, {"dtypes": ["c64"]}),
        (overwrites, {}),
        (accumulates, {"result": "accumulates"}),
        (blas, {"layouts": ["col"]}),
    ],
)
def test_every_convention_is_checked_after_many_calls(function, declaration):
    job = job_for(function, **declaration)
    correct = Workload(function, job)
    idle = Workload(lambda *values, **named: np.zeros((3, 5), job.plan.dtypes.output), job)
    for _ in range(5):
        correct.call()
        idle.call()
    correct.check()
    with pytest.raises(WrongWhenTimed, match="expected"):
        idle.check()


def test_inputs_rotate_and_keep_their_declared_alignment():
    seen = []
    workload = Workload(lambda a, b: seen.append(a), job_for(returns, alignment=256))
    for _ in range(3):
        workload.call()
    assert not np.array_equal(seen[0], seen[1]) and seen[0] is seen[2]
    assert all(a.ctypes.data % 256 == 0 for a in seen)


def test_an_answer_remembered_from_the_last_call_is_wrong():
    remembered = []

    def lazy(a, b):
        remembered.append(a @ b)
        return remembered[0]

    workload = Workload(lazy, job_for(returns))
    workload.call()
    workload.check_last()
    with pytest.raises(WrongWhenTimed):
        workload.check()


@pytest.mark.parametrize("spoil", [lambda c: c[0], lambda c: c.astype(np.float16), lambda c: None])
def test_a_result_of_another_shape_or_dtype_is_wrong(spoil):
    workload = Workload(lambda a, b: spoil(a @ b), job_for(returns))
    workload.call()
    with pytest.raises(WrongWhenTimed, match="not float32 of shape"):
        workload.check()


def test_a_result_that_is_computed_later_is_waited_for():
    class Pending:
        waits = 0

        def block_until_ready(self):
            Pending.waits += 1

    Workload(lambda a, b: Pending(), job_for(returns)).call()
    assert Pending.waits == 1


def test_a_complex_product_counts_eight_operations():
    assert job_for(returns, dtypes=["c64"]).operations == 8 * 3 * 5 * 7


@pytest.mark.parametrize(
    ("per_call", "plan"), [(2.0, (5, 1)), (2**-14, (5, 2)), (2**-20, (5, 128))]
)
def test_fast_calls_are_grouped_and_slow_ones_are_not(per_call, plan):
    calls = []
    effort = Effort(seconds=2**-13, rounds=5)
    arguments = (lambda: calls.append(1)), (lambda: per_call * len(calls))
    assert effort.warm_up(*arguments) == plan
    assert effort.sample(*arguments) == [per_call] * 5


def test_the_spread_ignores_an_outlier():
    assert median_and_spread([1, 2, 2, 3, 100]) == (2, 0.5)
