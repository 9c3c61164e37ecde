"""The manual's examples run, and its links lead somewhere."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_gemm import check
from tests.installed import needs

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page, language="python"):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_example_of_check(capsys):
    exec(examples("usage.md")[0], {})
    assert "passed" in capsys.readouterr().out


def test_the_examples_of_declarations(project):
    project.pytester.makepyfile(mypkg=examples("declarations.md")[0])
    project.pytester.makepyprojecttoml(examples("declarations.md", "toml")[0])
    assert project.quick("--gemm-impl=mine").ret == 0


def test_the_examples_of_fixtures(project):
    project.pytester.makepyfile(test_manual="\n".join(examples("fixtures.md")))
    result = project.run("test_manual.py", "--gemm-impl=numpy:matmul", "--gemm-shape=5x3x7")
    assert result.ret == 0
    assert result.parseoutcomes()["passed"] >= 28


@pytest.mark.parametrize("name", ["w4a16", "w8a8", "mxfp8", "experts"])
def test_the_examples_of_quantised_kernels(name):
    exec(examples("quantised.md")[0], kernels := {})
    assert check(kernels[name], level="quick", in_process=True).passed


@pytest.mark.parametrize(
    "page",
    [
        "tutorial.md",
        pytest.param("guides/ci.md", marks=needs("nvidia")),
        "guides/grading.md",
        "guides/library.md",
        pytest.param("guides/tracking.md", marks=needs("asv")),
    ],
)
def test_following_a_page(page, tmp_path):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "HOME": str(tmp_path)}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    environment.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    shown_lines = 0
    for listing in examples(page, r"\w+"):
        if named := re.match(r"(?:#|//) (\S+\.\w+)\n", listing):
            (tmp_path / named[1]).parent.mkdir(exist_ok=True)
            (tmp_path / named[1]).write_text(listing)
        for step in listing.split("$ ")[1:] if listing.startswith("$ ") else ():
            command, *shown = step.splitlines()
            ran = subprocess.run(
                command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            for line in shown:
                pattern = ".*".join(map(re.escape, line.split("…")))
                assert re.search(f"^{pattern}$", ran.stdout, re.M), ran.stdout + ran.stderr
            fails = bool(re.search(r"^\S+ \[\w+\]  (?!passed)", step, re.M))
            assert ran.returncode == fails, ran.stdout + ran.stderr
            shown_lines += len(shown)
    assert shown_lines


def test_the_reference_is_that_of_the_code():
    maker = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert maker["PAGE"].read_text("utf-8") == maker["page"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
