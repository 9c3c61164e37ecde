"""A timed call passes the same operands as a checked call."""

CONV = """
import numpy as np

def conv(x, w, bias):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], axis=(2, 3))
    return np.einsum("nchwrs,kcrs->nkhw", windows, w) + bias[:, None, None]
"""


def test_a_required_bias_is_passed_when_timing(pytester):
    pytester.makepyfile(biased=CONV)
    shape = "--conv-shape=mb1ic3ih6oc4kh3"
    timing = ("--gemm-bench", "--benchmark-max-time=0.01", "--gemm-bench-baseline=none")
    result = pytester.runpytest_subprocess("--conv-impl=biased:conv", shape, *timing, "-v")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*test_speed*PASSED*"])
