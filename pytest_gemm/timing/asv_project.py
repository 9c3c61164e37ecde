"""Finds the project that asv is measuring, since asv runs each benchmark in a scratch folder."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from pytest_gemm.model.errors import UsageError


class Project(NamedTuple):
    directory: Path  # where relative targets, and the search for pyproject.toml, start
    is_installed: bool = False  # asv built this commit, and installed it in its environment


def project_under_asv(benchmark_file: str | None) -> Project:
    """Return asv's checkout of the commit, or the working tree under `--python=same`."""
    if environment := os.environ.get("ASV_ENV_DIR"):
        checkout = Path(environment, "project")
        package = checkout / _repo_subdir(Path(environment))
        inside = (
            folder for folder in (package, *package.parents) if folder.is_relative_to(checkout)
        )
        # Above the checkout lies the working tree, whose pyproject.toml is another commit's.
        has_pyproject = any((folder / "pyproject.toml").is_file() for folder in inside)
        return Project(package if has_pyproject else Path.cwd(), is_installed=True)
    folders = Path(benchmark_file).parents if benchmark_file else ()
    for marker in ("asv.conf.json*", "pyproject.toml"):
        for folder in folders:
            if any(folder.glob(marker)):
                return Project(folder)
    return Project(Path.cwd())


def _repo_subdir(environment: Path) -> str:
    """Read the setting from asv's record of the installation.

    ASV_BUILD_DIR would be simpler, but asv leaves it unset if the commit is already installed.
    """
    record = environment / "asv-install-status.json"
    try:
        return str(json.loads(record.read_text("utf-8"))["install_checksum"][0] or "")
    except (OSError, ValueError, LookupError) as error:
        raise UsageError(f"cannot find asv's checkout from {record}: {error!r}") from None
