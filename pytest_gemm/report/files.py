"""Writes report files whole or not at all."""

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
    """Refuse before the run what would otherwise fail after it."""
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
        scratch = _beside(path)
        scratch.touch(exist_ok=False)
        scratch.unlink()
    except OSError as error:
        raise UsageError(f"cannot write the report {path}: {error.strerror}") from None


def write(path: Path, reports: Sequence[KernelReport], seed: int) -> None:
    renderer = import_module(f"{__package__}.{_RENDERERS[path.suffix.lower()]}")
    path = Path(os.path.realpath(path))  # a link is written through
    scratch = _beside(path)
    try:
        scratch.write_text(renderer.render(reports, seed), "utf-8", errors="backslashreplace")
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_earlier(path: Path) -> None:
    """However this run ends, an earlier run's file cannot then be taken for its own."""
    if path.is_file():
        with suppress(OSError):  # writing will fail too, and say why
            if path.is_symlink():
                os.truncate(path, 0)  # it may be /dev/stdout, and lead to a log that is in use
            else:
                path.unlink()


def _beside(path: Path) -> Path:
    return path.with_name(f".gemm-report-{secrets.token_hex(6)}")
