"""What is published, and what it does on other platforms."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from pytest_gemm import UsageError, check

ROOT = Path(__file__).parents[2]
SOURCE = ("pytest_gemm", "conformance", "reference_kernels")


def imported():
    for file in (path for folder in SOURCE for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = (
        requirement for extra in project["optional-dependencies"].values() for requirement in extra
    )
    declared = {
        re.match(r"[\w-]+", requirement)[0] for requirement in (*project["dependencies"], *extras)
    }
    providers, names = packages_distributions(), set(imported()) - sys.stdlib_module_names
    for name in (names & providers.keys()) - set(SOURCE):
        assert declared & {requirement.lower() for requirement in providers[name]}, name


def test_the_list_imports_no_kernel(project):
    project.pytester.makepyfile(loud="open('imported', 'w')\nmatmul = None")
    project.pytester.makepyprojecttoml('[tool.pytest-gemm.kernels.ours]\ntarget = "loud:matmul"')
    project.run("--gemm-list").stdout.fnmatch_lines(["cpu.naive  (*)", "ours  (loud:matmul)"])
    assert not (project.path / "imported").exists()


def test_an_unmarked_case_adds_no_skips(project):
    project.pytester.makepyfile(
        "def test_it(gemm_case): gemm_case.check(gemm_case.a @ gemm_case.b)"
    )
    outcomes = project.run().parseoutcomes()
    assert "skipped" not in outcomes
    assert outcomes["passed"] + outcomes.get("deselected", 0) == 240


def test_help_beside_an_option_that_needs_a_kernel(project):
    result = project.run("--help", "--gemm-report=report.json")
    assert result.ret == 0
    assert "--gemm-impl" in result.stdout.str()


def test_windows_is_pointed_to_wsl(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="on Windows, use WSL"):
        patch.setattr(sys, "platform", "win32")
        check("numpy:matmul")


def test_a_worker_dies_with_its_parent_on_macos_too():
    program = """
import os, sys, time
from pytest_gemm.runner import serve
sys.platform = "darwin"
lifeline, parents_end = os.pipe()
serve._die_with_parent(lifeline)
os.close(parents_end)
time.sleep(60)
"""
    assert subprocess.run([sys.executable, "-c", program], start_new_session=True).returncode == -9
