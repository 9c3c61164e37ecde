"""Bounds the size of the cache, by deleting the files that were used least recently."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SIZE_LIMIT = 2**30  # bytes
# Another run may be about to link or load a file that it used this recently, so the file stays.
_IN_USE_SECONDS = 3600
_SECONDS_BETWEEN_SCANS = 60


@contextmanager
def eviction_paused(folder: Path) -> Iterator[None]:
    """Keep every process from evicting files from the folder."""
    with _locked(folder, exclusive=False):
        yield


def evict_old_files(folder: Path) -> None:
    """Shrink the folder to `SIZE_LIMIT`. A file's modification time is that of its last use."""
    with _locked(folder, exclusive=True) as lock:
        now = time.time()
        if abs(now - lock.stat().st_mtime) < _SECONDS_BETWEEN_SCANS:
            return
        lock.touch()
        entries = []
        for path in folder.iterdir():
            with suppress(FileNotFoundError):  # A build removes its scratch folder at any time.
                entries.append((path.lstat().st_mtime, _size_on_disk(path), path))
        excess = sum(size for _, size, _ in entries) - SIZE_LIMIT
        for last_use, size, path in sorted(entries):
            if now - last_use < _IN_USE_SECONDS:
                break
            is_of_a_killed_build = path.name.startswith(tempfile.gettempprefix()) and path.is_dir()
            if excess > 0 or is_of_a_killed_build:
                _remove(path)
                excess -= size


def _size_on_disk(path: Path) -> int:
    """Triton keeps each kernel as a folder of files."""
    statuses = (file.lstat() for file in (path.iterdir() if path.is_dir() else [path]))
    return sum(max(status.st_size, 512 * status.st_blocks) for status in statuses)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path, exclusive: bool) -> Iterator[Path]:
    import fcntl  # Windows lacks it, and has to import this module to be told to use WSL.

    lock = folder.with_suffix(".lock")
    with lock.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield lock
