"""Whole runs of the suite on correct kernels."""

import pytest

import pytest_gemm
from pytest_gemm.model.settings import Level
from tests.faults.collection import entries
from tests.faults.verdicts import first_finding

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.mark.parametrize(
    "name", ["conv.tuned", "conv.tuned_grad_input", "conv.tuned_grad_weight", "conv.winograd"]
)
def test_reference_kernels_pass(name):
    pytest.importorskip("numba")
    report = pytest_gemm.check(name, level="quick", dtypes="f32")
    assert report.passed, report


@pytest.mark.parametrize("module", ["direct", "im2col"])
@pytest.mark.parametrize(
    ("name", "connections"),
    [
        ("conv1d", False),
        ("conv3d_grad_input", False),
        ("conv3d_grad_weight", False),
        ("conv_transpose2d", False),
        ("conv2d", True),
        ("conv2d_grad_input", True),
        ("conv2d_grad_weight", True),
    ],
)
def test_every_rank_and_sparse_connections(module, name, connections):
    pytest.importorskip("numba")
    target, keys = f"reference_kernels.conv.{module}:{name}", {"connections": connections}
    report = pytest_gemm.check(target, level="quick", dtypes="f32", **keys)
    assert report.passed, report


@pytest.mark.parametrize(
    "name",
    [
        "conv_true_convolution_in_nhwc",  # synonyms, and no dilation or groups
        "conv_with_the_limits_of_cuda_convnet",  # single integers, and an output
        "conv_with_a_required_bias",
        "conv_grad_input_with_no_size_parameter",
    ],
)
def test_kernels_are_sent_only_what_they_take(name):
    verdict = first_finding(entries()[name], level=Level.QUICK)
    assert verdict.finding is None
    assert verdict.calls > 300


def test_impossible_geometry_is_a_usage_error(pytester):
    pytester.makepyfile(kernel="def conv(x, w): ...")
    result = pytester.runpytest_subprocess("--conv-impl=kernel:conv", "--conv-shape=ic3ih2oc4kh3")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*a window of 3×3 does not fit a padded image of 2×2*"])
