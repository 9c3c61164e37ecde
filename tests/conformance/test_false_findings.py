"""A kernel fails only for its real bug, and the failure takes little time and memory."""

import resource
import subprocess
import sys

import pytest

from pytest_gemm import check

GELU = """
import numpy as np

open("imports", "a").write("x")

def matmul(a, b):
    open("calls", "a").write("x")
    c = a @ b
    return 0.5 * c * (1 + np.tanh(0.7978846 * (c + 0.044715 * c**3)))
"""
COMPILES = """
import time

compiled = set()

def matmul(a, b):
    if (size := len(a) > 8) not in compiled:
        compiled.add(size)
        time.sleep(1.5)
    return a @ b
"""


def test_a_kernel_that_is_wrong_everywhere_fails_in_fewer_calls_than_a_pass_takes(project):
    project.pytester.makepyfile(gelu=GELU)
    assert project.quick("--gemm-impl=gelu:matmul").ret == 1
    assert len((project.path / "imports").read_text()) == 1
    assert len((project.path / "calls").read_text()) < 500


@pytest.mark.collection
def test_a_kernel_is_held_only_to_the_users_timeout(project):
    project.pytester.makepyfile(compiles=COMPILES)
    options = ("--gemm-impl=compiles:matmul", "-k", "first_call or every_small_size")
    assert project.quick(*options).ret == 0
    assert project.quick(*options, "--gemm-timeout=0.8").ret == 1
    (finding,) = project.kernels["compiles:matmul"]["findings"]
    assert finding["message"] == "it does not return within 0.8 s"
    assert "--gemm-timeout" in " ".join(finding["notes"])


def test_nan_in_c_is_diagnosed_inside_large_limits():
    def matmul(a, b, c, alpha, beta):
        c[...] = alpha * (a @ b) + beta * c

    limits = {"multiple_of": "128,128,8", "min_shape": "128,128,8"}
    (finding,) = check(matmul, level="quick", in_process=True, **limits).findings
    assert (finding.kind, finding.notes) == ("scaling", [])
    assert finding.message.startswith("C is read although beta is 0")


def test_the_fingerprint_takes_a_batched_shape(project):
    options = ("--gemm-declare=batched=true", "--gemm-shape=2x3x4x5", "--gemm-in-process")
    assert project.quick("--gemm-impl=mine:right", *options).ret == 0
    assert project.kernels["mine:right"]["fingerprint"]["f32"]["fma"] is not None


def test_a_huge_smallest_shape_is_refused_before_it_is_allocated(project):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    options = ("--gemm-impl=mine:right", "--gemm-declare=min_shape=1000000000,1,1")
    command = [sys.executable, "-m", "pytest", *options]
    result = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "GiB to check" in result.stderr


def test_a_misspelled_table_is_not_ignored(project):
    project.pytester.makepyprojecttoml('[tool.pytest_gemm.kernels.mine]\ntarget = "mine:right"')
    result = project.run("--gemm-impl=mine:right")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*must be spelled [[]tool.pytest-gemm[]]*"])


def test_an_ignored_alpha_is_no_lack_of_precision():
    report = check(lambda a, b, alpha=1.0: a @ b, level="quick", dtypes="f32", in_process=True)
    assert [finding.kind for finding in report.findings] == ["scaling"]
