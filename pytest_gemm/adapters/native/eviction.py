"""Bounds the size of the cache, by deleting the files that were used least recently."""

import os
import shutil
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
        statuses = {}
        for path in folder.iterdir():
            with suppress(FileNotFoundError):  # A build removes its scratch folder at any time.
                statuses[path] = path.lstat()
        excess = sum(map(_size_on_disk, statuses.values())) - SIZE_LIMIT
        for path, status in sorted(statuses.items(), key=lambda entry: entry[1].st_mtime):
            if now - status.st_mtime < _IN_USE_SECONDS:
                break
            if path.is_dir():  # It is the scratch folder of a build that was killed.
                shutil.rmtree(path, ignore_errors=True)
            elif excess > 0:
                path.unlink(missing_ok=True)
                excess -= _size_on_disk(status)


def _size_on_disk(status: os.stat_result) -> int:
    return max(status.st_size, 512 * status.st_blocks)


@contextmanager
def _locked(folder: Path, exclusive: bool) -> Iterator[Path]:
    import fcntl  # Windows lacks it, and has to import this module to be told to use WSL.

    lock = folder.with_suffix(".lock")
    with lock.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield lock
