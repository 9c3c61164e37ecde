"""Installs the tree offline, and verifies an installation. It imports only the standard library."""

import filecmp
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PACKAGES = ("pytest_gemm", "conformance", "reference_kernels")
_ADVICE = "give --wheels=FOLDER, or install this tree"
# Run from the tree, `import pytest_gemm` works even if pytest could not find the plugin.
_WHERE_THE_PLUGIN_IS = """
from importlib.metadata import entry_points
print(*(plugin.load().__file__ for plugin in entry_points(group="pytest11", name="gemm")))
"""


class NotReady(Exception):
    """No step can run on this machine as it is."""


def install(wheels: Path, folder: Path) -> dict[str, str]:
    """Install into a folder, and return the environment in which Python finds that first."""
    if not wheels.is_dir():
        raise NotReady(f"there is no folder {wheels}")
    # A build in the tree itself would pick up files that an earlier build left there.
    source, site = folder / "source", folder / "site"
    for name in _PACKAGES:
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    packages = [source, *sorted(wheels.absolute().glob("*.whl"))]
    _output_of("pip failed", "-m", "pip", "install", "-q", *offline, f"--target={site}", *packages)
    path = filter(None, (str(site), os.environ.get("PYTHONPATH")))
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)}


def verify() -> None:
    """Raise `NotReady` unless pytest would run this tree's plugin, with all that it needs."""
    if lacking := _lacking_dependencies():
        raise NotReady(f"these are missing or too old: {', '.join(lacking)}; {_ADVICE}")
    plugin = _output_of("the plugin cannot be imported", "-c", _WHERE_THE_PLUGIN_IS).strip()
    if not plugin:
        raise NotReady(f"pytest-gemm is not installed; {_ADVICE}")
    site = Path(plugin).parents[2]
    for package in ("pytest_gemm", "reference_kernels"):
        files = (path for path in (ROOT / package).rglob("*.*") if "__pycache__" not in path.parts)
        names = [path.relative_to(ROOT) for path in files if path.suffix in (".py", ".cu", ".cuh")]
        _, different, missing = filecmp.cmpfiles(ROOT, site, names, shallow=False)
        if stale := different + missing:
            raise NotReady(f"the installed {stale[0]} is not this tree's; {_ADVICE}")


def _lacking_dependencies() -> list[str]:
    def release(text: str) -> list[int]:
        return [int(part) for part in text.split(".") if part.isdecimal()]

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    lacking = []
    for requirement in project["dependencies"]:
        name, _, oldest = requirement.partition(">=")
        installed = next(iter(metadata.distributions(name=name)), None)
        if installed is None or release(installed.version) < release(oldest):
            lacking.append(requirement)
    return lacking


def _output_of(failure: str, *arguments: str | Path) -> str:
    """Run Python in an empty folder, as the steps run pytest."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise NotReady(f"{failure}:\n{done.stdout}{done.stderr}")
    return done.stdout
