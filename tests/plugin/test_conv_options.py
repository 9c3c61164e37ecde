"""Shapes on the command line that a kernel cannot use."""

import pytest

KERNEL = """
import numpy as np

def pointwise(input, weight, padding):
    return np.einsum("nchw,kc->nkhw", input, weight[:, :, 0, 0])
"""


@pytest.fixture
def run(pytester):
    pytester.makepyfile(kernels=KERNEL)
    options = "--conv-impl=kernels:pointwise", "--gemm-dtype=f32"
    return lambda *more: pytester.runpytest_subprocess(*options, *more)


def test_undeclared_padding_is_named_and_the_rerun_keeps_the_shape(run):
    result = run("--conv-shape=ic3ih8oc4oh8kh2ph0")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*declare paddings=asymmetric", "*rerun*--conv-shape=*"])


def test_shapes_of_the_other_operation_get_a_note(run):
    result = run("--gemm-shape=2x3x4", "--gemm-declare=max_shape=r:1,s:1,padding:0", "-k=first")
    result.stdout.fnmatch_lines(["*the given shapes (it takes those of --conv-shape)*"])
