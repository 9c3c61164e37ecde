"""`conformance/` is the specification: each test says what it requires, and where it stands."""

import ast
from pathlib import Path

import pytest

from pytest_gemm.suite.requirement import all_requirements

ROOT = Path(__file__).parents[2]
SMALL = ("--gemm-impl=numpy:matmul", "--gemm-in-process", "--gemm-level=quick")


def test_each_test_says_what_it_requires_at_the_line_that_it_names():
    for requirement in all_requirements():
        path, line = requirement.place
        assert requirement.words.endswith("."), requirement.name
        assert f"def {requirement.name.partition('::')[2]}(" in path.read_text().splitlines()[line]


@pytest.mark.parametrize(
    ("path", "count"), [("test_memory.py", 2), ("test_memory.py::test_nothing_past_the_end", 1)]
)
def test_the_folders_own_path_selects_tests(pytester, path, count):
    result = pytester.runpytest(str(ROOT / "conformance" / path), *SMALL)
    result.assert_outcomes(passed=count)


def test_the_folder_needs_a_kernel(pytester):
    result = pytester.runpytest(str(ROOT / "conformance"))
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*needs a kernel*"])


def test_a_failure_points_at_its_test(pytester):
    target = f"--gemm-impl={ROOT}/examples/edge_bug.py:matmul"
    result = pytester.runpytest(target, *SMALL[1:], "-k", "every_small_size")
    (requirement,) = (test for test in all_requirements() if "every_small_size" in test.name)
    result.stdout.fnmatch_lines([f"*{requirement.words}", "*{}:{}".format(*requirement.place)])


def test_only_the_runner_and_the_timings_read_a_clock():
    package = ROOT / "pytest_gemm"
    readers = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import) and "time" in [alias.name for alias in node.names]
    }
    outside_timing = {name for name in readers if not name.startswith("timing/")}
    # The caller and the process obey limits that they are given. The plugin hands on a timer.
    obeying = {"runner/caller.py", "runner/process.py", "plugin/bench.py"}
    obeying.add("kernels/compiling.py")  # it says how much of a call was compiling
    obeying.add("kernels/native/eviction.py")  # it deletes cached files by their age
    assert outside_timing - obeying == {"runner/clock.py"}
