"""Estimates whether a case fits in this machine's memory, before anything is allocated."""

import os
from contextlib import suppress
from pathlib import Path

from pytest_gemm.model.dtypes import DTypes
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.shapes import Shape

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _bytes_needed(elements: int, dtypes: DTypes) -> int:
    """Return the bytes for the data, its two copies, and the oracle's double-precision arrays."""
    return elements * (3 * dtypes.output.itemsize + (32 if dtypes.a.is_complex else 16))


def total_memory() -> int:
    """Return the bytes of physical memory, or the container's limit if that is lower."""
    limits = []
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=2**33)


def fits_in_memory(elements: int, dtypes: DTypes) -> bool:
    return _bytes_needed(elements, dtypes) <= 0.75 * total_memory()


def fits_periodically(elements: int, dtypes: DTypes) -> bool:
    """Return whether a periodic case fits: the worker's operands, and one copy by the kernel."""
    return 2 * elements * dtypes.output.itemsize <= 0.8 * total_memory()


def refuse_if_too_large(shape: Shape, elements: int, dtypes: DTypes) -> None:
    if not fits_in_memory(elements, dtypes):
        needed = _bytes_needed(elements, dtypes) / 2**30
        raise UsageError(
            f"shape {shape} needs about {needed:,.0f} GiB to check in {dtypes},"
            f" and this machine has {total_memory() / 2**30:,.0f} GiB"
        )
