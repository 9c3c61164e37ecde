"""Keeps compiled files on disk.

A file is named by the hash of its contents, so damage to it is detected, and its name can stand
for it in the key of a later step. A small index file, named by the hash of a build's inputs, holds
the hash of that build's output. Both are renamed into place when they are complete, so any number
of runs can share the cache.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_gemm.kernels.compiling import compilations
from pytest_gemm.kernels.native.eviction import evict_old_files, eviction_paused
from pytest_gemm.model.errors import Unavailable

Inputs = Sequence[str | bytes | Path]  # A path stands for the contents of its file.
Build = Callable[[Path], object]  # It writes the given file, which is in an empty folder.

_DIGEST_BYTES = 16


def cache_folder() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    return root / "pytest-gemm"


def cached(inputs: Inputs, suffix: str, build: Build) -> Path:
    """Return the output of a build that reads nothing but `inputs`, and run it if necessary."""
    versions = _file_versions(inputs)
    key = key_of([*inputs, suffix])
    if output := look_up(key, suffix):
        return output
    output = build_afresh(suffix, build)
    if _file_versions(inputs) == versions:  # Otherwise a file was saved during the build.
        record(key, output)
    return output


def build_afresh(suffix: str, build: Build) -> Path:
    """Run a build whose inputs are not all known, and return its output."""
    with _scratch_folder() as scratch, compilations.one():
        output = scratch / f"output{suffix}"
        build(output)
        return store(output.read_bytes(), suffix)


def store(contents: bytes, suffix: str) -> Path:
    """Return a file in the cache that has these contents."""
    digest = _digest(contents)
    with _compiled_folder() as folder:
        path = folder / (digest.hex() + suffix)
        if not _claim(path, digest):
            _write(path, contents)
            evict_old_files(folder)
    return path


def key_of(inputs: Inputs) -> str:
    return _digest(b"".join(_digest(_as_bytes(part)) for part in inputs)).hex()


def look_up(key: str, suffix: str) -> Path | None:
    """Return the output that was recorded under a key, unless it is missing or damaged."""
    with _compiled_folder() as folder, suppress(OSError):
        index = folder / f"{key}.index"
        digest = index.read_bytes()
        path = folder / (digest.hex() + suffix)
        if _claim(path, digest):
            os.utime(index)
            return path
    return None


def record(key: str, output: Path) -> None:
    """Make `look_up` find a file of the cache under a key."""
    with _compiled_folder() as folder:
        _write(folder / f"{key}.index", bytes.fromhex(output.stem))


def _claim(path: Path, digest: bytes) -> bool:
    """Protect a file from eviction by marking it as used, and return whether it is intact."""
    with eviction_paused(path.parent):
        try:
            os.utime(path)
            return _digest(path.read_bytes()) == digest
        except OSError:
            return False


def _write(path: Path, contents: bytes) -> None:
    with _scratch_folder() as scratch:
        (scratch / path.name).write_bytes(contents)
        (scratch / path.name).replace(path)


@contextmanager
def _compiled_folder() -> Iterator[Path]:
    folder = cache_folder() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise Unavailable(
            f"cannot keep compiled kernels in {folder}: {error.strerror}; "
            "set XDG_CACHE_HOME to a folder that can be written"
        ) from None


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    with _compiled_folder() as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        yield Path(scratch)


def _file_versions(inputs: Inputs) -> list[tuple[int, int]]:
    statuses = (part.stat() for part in inputs if isinstance(part, Path))
    return [(status.st_ino, status.st_ctime_ns) for status in statuses]


def _as_bytes(part: str | bytes | Path) -> bytes:
    if isinstance(part, Path):
        return part.read_bytes()
    return part if isinstance(part, bytes) else part.encode(errors="surrogateescape")


def _digest(contents: bytes) -> bytes:
    return hashlib.sha256(contents).digest()[:_DIGEST_BYTES]
