"""Finds faults, and runs what their findings print."""

import os
import shlex
import subprocess
import sys
from functools import cache

from tests.faults.collection import entries
from tests.faults.verdicts import ROOT, quick_verdict

PATIENT = {"level": "quick", "budget": 10_000, "in_process": True}
_PLUGIN_ALONE = ("-p", "pytest_gemm.plugin", "-p", "no:cacheprovider")


@cache
def finding_of(name):
    finding = quick_verdict(entries()[name]).finding
    assert finding
    return finding


def run_script(text, folder):
    path = folder / "repeat.py"
    path.write_text(text)
    return subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=300)


def run_command(command, folder=ROOT):
    """Through a shell, as a user who pastes it does."""
    assert command.startswith("pytest ")
    line = f"{shlex.quote(sys.executable)} -m {command} {shlex.join(_PLUGIN_ALONE)}"
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "100"}
    environment["PYTHONDONTWRITEBYTECODE"] = "1"  # a kernel is fixed within the same second
    return subprocess.run(
        line, shell=True, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
