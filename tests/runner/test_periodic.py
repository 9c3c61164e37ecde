"""The periodic scenario for huge operands, here at sizes that fit in any machine."""

import numpy as np
import pytest

from pytest_gemm.runner.periods import first_and_most_different

KERNELS = """
import numpy as np

def correct(a, b, c, m, n, k):
    c[:m, :n] = a[:m, :k] @ b[:k, :n]

def wraps(a, b):
    return (a @ b).ravel()[np.arange(len(a) * b.shape[1]) % 2**12].reshape(len(a), -1)

def hungry(a, b):
    if max(len(a), b.shape[1]) > 500:
        raise MemoryError
    return a @ b
"""


@pytest.mark.parametrize("shape", ["1000x7x5", "7x1000x5"])
def test_the_last_period_counts_as_the_first_does(project, shape):
    project.pytester.makepyfile(huge=KERNELS)
    case = f"--gemm-shape={shape}", "--gemm-case=mode=periodic,output=poison"
    assert project.run("--gemm-impl=huge:correct", *case).ret == 0
    failed = project.run("--gemm-impl=huge:wraps", case[0], "--gemm-case=mode=periodic")
    failed.stdout.fnmatch_lines(["*size: it fails on an operand of 7,000 elements"])


def test_running_out_of_memory_is_not_a_bug(project):
    project.pytester.makepyfile(huge=KERNELS)
    ran = project.run(
        "--gemm-impl=huge:hungry", "--gemm-shape=1000x7x5", "--gemm-case=mode=periodic"
    )
    ran.assert_outcomes(skipped=1)


def test_a_nan_in_every_period_does_not_hide_the_wrong_period():
    result = np.array([1, np.nan, 1, np.nan, 99, np.nan])
    assert first_and_most_different(result, (2,))[1, 0] == 99
