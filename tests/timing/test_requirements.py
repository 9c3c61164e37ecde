"""The declared requirements admit only releases that work together."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement


def test_pytest_benchmark_5_3_0_is_excluded():
    """Its `benchmark` fixture reads a private attribute that pytest 9.2 removed."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    requirements = map(Requirement, project["project"]["dependencies"])
    (versions,) = (entry.specifier for entry in requirements if entry.name == "pytest-benchmark")
    assert list(versions.filter(["5.2.3", "5.3.0", "5.3.1"])) == ["5.3.1"]
