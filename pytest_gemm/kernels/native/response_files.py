"""Reads files of compiler options."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gemm.model.errors import UsageError


def options_in(file: Path, enclosing: Sequence[Path] = ()) -> list[str]:
    """Return the options in a file. `enclosing` are the files of options that led to it."""
    if file in enclosing:
        raise UsageError(f"the response file {file} includes itself")
    try:
        return shlex.split(os.fsdecode(file.read_bytes()))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the response file {file}: {error}") from None


def expand_response_files(
    flags: Sequence[str], directory: Path, enclosing: Sequence[Path] = ()
) -> Iterator[str]:
    """Replace each `@file` with the options in that file, as GCC and Clang do."""
    for flag in flags:
        if flag.startswith("@"):
            file = directory / flag[1:]
            options = options_in(file, enclosing)
            yield from expand_response_files(options, directory, [*enclosing, file])
        else:
            yield flag
