"""Compiled files, kept on disk under a hash of all that went into them."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from pytest_gemm.adapters.compiling import compilations
from pytest_gemm.model.errors import Unavailable


def cache_folder() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    return root / "pytest-gemm"


def path_for(inputs: Iterable[str | bytes], suffix: str) -> Path:
    digest = hashlib.sha256()
    for part in inputs:
        digest.update(
            hashlib.sha256(part if isinstance(part, bytes) else os.fsencode(part)).digest()
        )
    return cache_folder() / "compiled" / (digest.hexdigest()[:32] + suffix)


def cached(inputs: Iterable[str | bytes], suffix: str, build: Callable[[Path], object]) -> Path:
    """The file made from `inputs`. `build(path)` writes it if need be, in a folder of its own."""
    path = path_for(inputs, suffix)
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Renamed into place when whole, so that two runs can build it at once.
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch, compilations.one():
                built = Path(scratch, path.name)
                build(built)
                built.replace(path)
    except OSError as error:
        raise Unavailable(
            f"cannot keep compiled kernels in {path.parent}: {error.strerror}; "
            "set XDG_CACHE_HOME to a folder that can be written"
        ) from None
    return path
