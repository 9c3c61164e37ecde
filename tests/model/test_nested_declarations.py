"""A declaration that nests too deeply is a usage error, however it is given."""

import numpy as np
import pytest

from pytest_gemm import UsageError, check

DEPTH = 3000
KERNEL = '[tool.pytest-gemm.kernels.mine]\ntarget = "numpy:matmul"\n'
DEEP_KEY = ".".join(["a"] * DEPTH)


@pytest.mark.parametrize(
    "text",
    [
        f"[tool.pytest-gemm.kernels.{DEEP_KEY}]\n",
        f"{KERNEL}layouts.{DEEP_KEY} = 1\n",
        f"{KERNEL}op.{DEEP_KEY} = 1\n",
        f"{KERNEL}args = {'[' * 400}{']' * 400}\n",
        f"{KERNEL}args = {'[' * DEPTH}{']' * DEPTH}\n",
        f"{KERNEL}xfail = {'{a = ' * DEPTH}1{'}' * DEPTH}\n",
    ],
    ids=["name", "table", "text", "array", "array-past-the-parser", "inline-table"],
)
def test_in_pyproject(pytester, text):
    pytester.makeini("[pytest]")  # so that pytest does not parse pyproject.toml before we do
    pytester.makepyprojecttoml(text)
    result = pytester.runpytest("--gemm-impl=numpy:matmul", "-c", "tox.ini", "-k", "first_call")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.re_match_lines([r".*pyproject.toml.* nest.* deep"])


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        (f"xfail.{DEEP_KEY}=1", "xfail: the key nests more than 16 levels deep"),
        (f"args=a,b,{'-' * 9000}1", "args: * is longer than 500 characters"),
        (f"grid={'1+' * DEPTH}1", "grid: * is longer than 500 characters"),
    ],
    ids=["key", "args", "grid"],
)
def test_on_the_command_line(pytester, assignment, message):
    options = "--gemm-impl=numpy:matmul", f"--gemm-declare={assignment}", "-k", "first_call"
    result = pytester.runpytest(*options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*{message}*"])


def test_a_list_that_holds_itself():
    entries = ["a"]
    entries.append(entries)
    with pytest.raises(UsageError, match="args: tables and lists nest more than 16 levels"):
        check(np.matmul, args=entries)
