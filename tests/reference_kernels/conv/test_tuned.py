"""The tuned kernel's blocks, threads, memory and vector widths."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

numba = pytest.importorskip("numba")

import reference_kernels  # noqa: E402
from reference_kernels.conv import tuned  # noqa: E402
from reference_kernels.conv.tuned import sizes, workers  # noqa: E402
from reference_kernels.cpu import isa  # noqa: E402

from .problems import OPERANDS, Problem, random_problems  # noqa: E402

# Each makes small problems cross a kind of block boundary that real sizes reach only when large.
SHRUNK = {
    "pixels": {"MAX_PIXELS": 20, "MAX_GRADIENT_PIXELS": 20},
    "channels": {"MAX_DEPTH": 7, "SUMS_BYTES": 1024},
    "stage": {"STAGE_BYTES": 2048, "MIN_DEPTH": 4},
    "shared-columns": {"WASTE_RATIO": 1, "MAX_HALO_PER_TAP": 100},
    "no-sharing": {"WASTE_RATIO": 10**6, "MAX_HALO_PER_TAP": 0},
    "cut-by-filters": {"MIN_FILTERS_PER_PIECE": 1},
    "no-filter-copies": {"FILTER_COPY_BYTES": 0},
}


def assert_exact(problem):
    data = problem.operands()
    for op in OPERANDS:
        expected = problem.expected(op, data)
        assert_array_equal(problem.run(tuned, op, data), expected, err_msg=f"{op} {problem}")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shrunk", SHRUNK)
def test_block_boundaries(shrunk, threads, monkeypatch):
    for name, value in {**SHRUNK[shrunk], "FLOPS_PER_THREAD": 1}.items():
        monkeypatch.setattr(sizes, name, value)
    monkeypatch.setattr(numba, "get_num_threads", lambda: threads)
    for problem in random_problems(20, seed=threads):
        assert_exact(problem)


@pytest.mark.parametrize(
    "problem",
    [
        Problem(n=1, c=8, k=32, image=(40, 176), taps=(7, 7)),
        Problem(n=9, c=530, k=100, image=(7, 7), taps=(1, 1)),
        Problem(n=3, c=250, k=70, image=(14, 14), stride=(2, 2), padding=((1, 1), (1, 1))),
    ],
    ids=["published", "pointwise", "strided"],
)
def test_layers_at_real_block_sizes(problem):
    assert_exact(problem)


def test_old_scratch_never_reaches_a_result():
    for problem in random_problems(30, seed=2):
        workers._scratch.take(1 << 20)[: 1 << 20] = 0xFF  # NaN in either dtype
        assert_exact(problem)


def test_calls_from_several_threads():
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(assert_exact, random_problems(30, seed=4)))


@pytest.mark.parametrize("op", OPERANDS)
def test_extra_memory_is_far_below_the_operands(op, monkeypatch):
    monkeypatch.setattr(numba, "get_num_threads", lambda: 2)
    problem = Problem(n=64, c=8, k=8, image=(176, 176))
    assert_exact(Problem())  # compiles
    data = {name: np.ones(shape, np.float32) for name, shape in problem.shapes.items()}
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as fresh_thread:  # which has no scratch yet
            result = fresh_thread.submit(problem.run, tuned, op, data).result()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0 < peak - result.nbytes < data["x"].nbytes / 8


@pytest.mark.parametrize("name", [name for name in isa.INSTRUCTION_SETS if name != isa.ISA.name])
def test_other_vector_widths(name, request):
    script = (
        f"from {__name__} import assert_exact, isa, random_problems\n"
        f"assert isa.ISA.name == {name!r}\n"
        "for problem in random_problems(40): assert_exact(problem)"
    )
    environment = {**os.environ, isa.OVERRIDE: name}
    root = request.config.rootpath
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=root, check=True)


@pytest.mark.parametrize("op", OPERANDS)
def test_is_the_exported_kernel(op):
    assert getattr(reference_kernels, op) is getattr(tuned, op)
