"""Places an operand between canary bytes and guard pages, and finds writes outside the output.

    guard pages | unused | canary | operand | canary | unused | guard pages

An access to a guard page crashes the worker. A write to a canary is found after the call.
"""

import ctypes
import mmap
import weakref
from collections import deque
from contextlib import suppress
from functools import cache
from math import prod

import numpy as np

from pytest_gemm.kernels.arrays.interface import View
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import refused
from pytest_gemm.model.layouts import extent_of
from pytest_gemm.runner.call import Placed

# All sizes are in bytes. Only touched pages take memory, so large sizes cost nothing.
_GUARD = 2**26
_INSET = 2**22  # the usual distance from an operand to the guard pages
_CANARY = 4096  # checked on each side of an operand
_MIN_CAPACITY = 2**27

# With `in_process`, a kernel's caches outlive a restart. Keeping the old mappings ensures that
# the operands get new addresses.
_RECENT: deque[mmap.mmap] = deque(maxlen=48)


class Slot:
    """The memory of one operand. Calls reuse its address, which exposes a kernel's stale cache."""

    def __init__(self, protected: bool) -> None:
        self._protected = protected
        self._usable = self.memory = np.empty(0, np.uint8)  # the operand, with its canaries
        self.start = 0  # the operand's offset in `memory`
        self._scratch = np.empty(0, np.uint8)  # It is reused, since new pages are slow.

    def hold(self, operand: Placed) -> View:
        """Write an operand and its canaries, and return its view, relative to `memory`."""
        span = operand.span
        if span + 2 * _INSET > len(self._usable):
            self._map(max(_MIN_CAPACITY, 2 ** (span + 2 * _INSET).bit_length()))
        lowest = operand.start_in(len(self._usable), _INSET)
        # A page-aligned start keeps the operand's alignment in a copy that is made on a GPU.
        start = max(lowest - _CANARY, 0) // _CANARY * _CANARY
        self.memory = self._usable[start : lowest + span + _CANARY]
        self.start = lowest - start
        self._operand, self._view = operand, operand.view(self.start)
        operand.write(self.memory, self._view)
        return self._view

    def stray_write(self, output: View | None) -> str | None:
        """Describe any write since `hold` that is outside `output`, or return None."""
        if self._passes_quick_check(output):
            return None
        memory = self.memory
        if len(self._scratch) < len(memory):
            self._scratch = np.empty(len(memory), np.uint8)
        expected = self._scratch[: len(memory)]
        self._operand.write(expected, self._view)
        if output and prod(output.shape):
            output.over(expected)[...] = output.over(memory)
        if _same_bytes(memory, expected):
            return None
        return _describe_write(self._view, memory != expected, self._operand.label)

    def _passes_quick_check(self, output: View | None) -> bool:
        """Check a contiguous operand without copying it. False means that a full check is due."""
        operand, memory, start = self._operand, self.memory, self.start
        if not operand.is_dense:
            return False
        canaries = memory[:start].tobytes() + memory[start + operand.span :].tobytes()
        return canaries == bytes([operand.gap]) * len(canaries) and (
            output == self._view or _same_bytes(self._view.over(memory), operand.values)
        )

    def _map(self, capacity: int) -> None:
        try:
            # The old mapping is freed with its last view, which a kernel may still hold.
            pages = mmap.mmap(-1, capacity + 2 * _GUARD, flags=mmap.MAP_PRIVATE)
            with suppress(AttributeError, OSError):  # Huge pages need far fewer page faults.
                pages.madvise(mmap.MADV_HUGEPAGE)
            if not self._protected:
                _RECENT.append(pages)
                weakref.finalize(self, pages.madvise, mmap.MADV_DONTNEED).atexit = False
            mapped = np.frombuffer(pages, np.uint8)
            if self._protected:
                _protect(mapped.ctypes.data, _GUARD)
                _protect(mapped.ctypes.data + _GUARD + capacity, _GUARD)
        except OSError as error:
            raise refused("memory for the operands", error) from None
        self._usable = mapped[_GUARD:-_GUARD]


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _same_bytes(first: Array, second: Array) -> bool:
    """Return whether two arrays of the same shape are both C-contiguous and bitwise equal."""
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (first, second))
    are_contiguous = first.flags.c_contiguous and second.flags.c_contiguous
    return are_contiguous and not _libc().memcmp(*pointers, ctypes.c_size_t(first.nbytes))


def _protect(address: int, size: int) -> None:
    if _libc().mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), 0):
        raise OSError(ctypes.get_errno(), "cannot protect the pages around the operands")


def _describe_write(view: View, changed: Array, label: str) -> str:
    """Describe where the changed bytes lie in relation to the operand's elements."""
    size = view.dtype.itemsize
    owned = np.zeros(len(changed), np.uint8)
    if prod(view.shape):
        view._replace(dtype=np.dtype(f"V{size}")).over(owned)[...] = b"\1" * size
    if (changed & (owned > 0)).any():
        return f"it changes its input {label}"
    strides = tuple(stride // size for stride in view.strides)
    before, span = extent_of(view.shape, strides)
    indices = (np.flatnonzero(changed) - view.offset) // size + before
    if indices[-1] >= span:
        return f"it writes past the end of {label}, as far as element +{indices[-1] - span + 1}"
    if indices[0] < 0:
        return f"it writes before the start of {label}, as far as element {indices[0]}"
    return f"it writes into the gaps between the elements of {label}"
