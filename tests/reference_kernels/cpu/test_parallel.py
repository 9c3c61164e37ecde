import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from reference_kernels.cpu import parallel
from reference_kernels.cpu.blocking import ceiling_divide

from .operands import DTYPES, check_product, small_integers


@pytest.fixture
def threads_asked_for(monkeypatch):
    counts, partition = [], parallel.partition

    def recording(m, n, threads):
        counts.append(threads)
        return partition(m, n, threads)

    monkeypatch.setattr(parallel, "partition", recording)
    return counts


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("threads", [2, 6])
def test_any_number_of_rectangles(monkeypatch, threads_asked_for, dtype, threads):
    monkeypatch.setattr(numba, "get_num_threads", lambda: threads)
    monkeypatch.setattr(parallel, "WORK_PER_THREAD", 1 << 18)
    for shape in [(203, 251, 190), (1, 1500, 700), (1500, 3, 700)]:
        for layouts in [("row", "row", "row"), ("col", "reversed", "col")]:
            check_product(parallel.matmul, dtype, shape, layouts)
    assert threads_asked_for == [threads] * 6


def test_small_products_stay_on_one_thread(threads_asked_for):
    check_product(parallel.matmul, "float32", (64, 64, 64))
    assert threads_asked_for == []


def test_the_thread_count_is_numbas(threads_asked_for):
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        check_product(parallel.matmul, "float32", (200, 200, 200))
    finally:
        numba.set_num_threads(before)
    assert threads_asked_for == [1]


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 16])
def test_there_is_a_workspace_for_every_rectangle(threads):
    for m, n in [(1, 1), (1, 999), (17, 17), (1000, 33), (4096, 4096)]:
        rows, columns = parallel.partition(m, n, threads)
        assert ceiling_divide(m, rows) * ceiling_divide(n, columns) <= threads


def test_rectangles_are_even_and_squarish():
    assert parallel.partition(1024, 1024, 2) == (512, 1024)
    assert parallel.partition(1024, 1024, 4) == (512, 512)
    assert parallel.partition(1, 1024, 4) == (1, 256)


def test_calls_from_several_threads_do_not_mix():
    def square(seed):
        a = small_integers((90 + 40 * (seed % 4),) * 2, "float32", seed)
        return np.array_equal(parallel.matmul(a, a.T), a @ a.T)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(square, range(64)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_still_multiply():
    a = np.ones((200, 200), np.float32)
    parallel.matmul(a, a)

    def multiply():
        assert (parallel.matmul(a, a) == 200).all()

    child = multiprocessing.get_context("fork").Process(target=multiply, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
