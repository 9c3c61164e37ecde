"""Writes report files atomically, so that a reader never sees half of one."""

import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from pytest_gemm.model.errors import UsageError
from pytest_gemm.report.report import KernelReport

_RENDERERS = {".json": "json_report", ".html": "html_report"}


def check_writable(path: Path) -> None:
    """Raise `UsageError` before the run for a report that could not be written after it."""
    if path.suffix.lower() not in _RENDERERS:
        raise UsageError(f"--gemm-report takes a .json or .html file, not {path.name!r}")
    try:
        import_module(f"{__package__}.{_RENDERERS[path.suffix.lower()]}")
    except ModuleNotFoundError as error:
        raise UsageError(f"{path.name} needs {error.name}; install the `report` extra") from None
    try:
        path = Path(os.path.realpath(path))
        if path.is_dir():
            raise UsageError(f"cannot write the report {path}: it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = _temporary_beside(path)
        temporary.touch(exist_ok=False)
        temporary.unlink()
    except OSError as error:
        raise UsageError(f"cannot write the report {path}: {error.strerror}") from None


def write(path: Path, reports: Sequence[KernelReport], seed: int) -> None:
    renderer = import_module(f"{__package__}.{_RENDERERS[path.suffix.lower()]}")
    path = Path(os.path.realpath(path))  # A symbolic link stays, and its target is replaced.
    temporary = _temporary_beside(path)
    try:
        temporary.write_text(renderer.render(reports, seed), "utf-8", errors="backslashreplace")
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_earlier(path: Path) -> None:
    """Remove an earlier run's report, so that it cannot be mistaken for this run's."""
    if path.is_file():
        with suppress(OSError):  # Writing will fail too, and will say why.
            if path.is_symlink():
                os.truncate(path, 0)  # It may be /dev/stdout, which leads to a log in use.
            else:
                path.unlink()


def _temporary_beside(path: Path) -> Path:
    return path.with_name(f".gemm-report-{secrets.token_hex(6)}")
