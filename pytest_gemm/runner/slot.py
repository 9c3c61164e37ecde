"""Where an operand lies during a call: between canaries, and then between protected pages."""

import ctypes
import mmap
import weakref
from collections import deque
from contextlib import suppress
from functools import cache
from math import prod

import numpy as np

from pytest_gemm.kernels.arrays.interface import View
from pytest_gemm.model.errors import refused
from pytest_gemm.model.formats import Array
from pytest_gemm.model.layouts import reach
from pytest_gemm.runner.call import Placed

# Only touched pages take memory, so both can be far larger than any stray step.
_GUARD = 2**26
_INSET = 2**22
_CANARY = 4096  # bytes that are watched on each side of an operand
_SMALLEST = 2**27

# In process, a kernel's caches outlive a restart. Holding old addresses makes the next ones new.
_RECENT: deque[mmap.mmap] = deque(maxlen=48)


class Slot:
    """One role's memory. Its address stays the same from call to call, as a stale cache needs."""

    def __init__(self, protected: bool) -> None:
        self._protected = protected
        self._whole = self.memory = np.empty(0, np.uint8)  # the operand, with its canaries
        self.start = 0  # of the operand, in `memory`
        self._scratch = np.empty(0, np.uint8)  # it is kept, since fresh pages are slow

    def hold(self, operand: Placed) -> View:
        """Write an operand. Its view counts from the start of `memory`."""
        span = operand.span
        if span + 2 * _INSET > len(self._whole):
            self._map(max(_SMALLEST, 2 ** (span + 2 * _INSET).bit_length()))
        lowest = operand.start_in(len(self._whole), _INSET)
        # A round start keeps the operand's alignment in a copy that is made on a GPU.
        start = max(lowest - _CANARY, 0) // _CANARY * _CANARY
        self.memory = self._whole[start : lowest + span + _CANARY]
        self.start = lowest - start
        self._operand, self._view = operand, operand.view(self.start)
        operand.write(self.memory, self._view)
        return self._view

    def stray_write(self, output: View | None) -> str | None:
        """Where the memory has changed since `hold`, in words. Only `output` may."""
        if self._is_plainly_intact(output):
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
        return _locate(self._view, memory != expected, self._operand.label)

    def _is_plainly_intact(self, output: View | None) -> bool:
        """Most operands have no gaps and lie as their values do, so they need no copy."""
        operand, memory, start = self._operand, self.memory, self.start
        if not operand.has_no_gaps:
            return False
        canaries = memory[:start].tobytes() + memory[start + operand.span :].tobytes()
        return canaries == bytes([operand.gap]) * len(canaries) and (
            output == self._view or _same_bytes(self._view.over(memory), operand.values)
        )

    def _map(self, capacity: int) -> None:
        try:
            # The old mapping goes when its last view does, which a kernel may still hold.
            pages = mmap.mmap(-1, capacity + 2 * _GUARD, flags=mmap.MAP_PRIVATE)
            with suppress(AttributeError, OSError):  # large pages are far quicker to touch first
                pages.madvise(mmap.MADV_HUGEPAGE)
            if not self._protected:
                _RECENT.append(pages)
                weakref.finalize(self, pages.madvise, mmap.MADV_DONTNEED).atexit = False
            mapped = np.frombuffer(pages, np.uint8)
            for start in (0, _GUARD + capacity) if self._protected else ():
                _protect(mapped.ctypes.data + start, _GUARD)
        except OSError as error:
            raise refused("memory for the operands", error) from None
        self._whole = mapped[_GUARD:-_GUARD]


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _same_bytes(first: Array, second: Array) -> bool:
    """Of one shape. False unless both are in row-major order."""
    places = (ctypes.c_void_p(one.ctypes.data) for one in (first, second))
    are_runs = first.flags.c_contiguous and second.flags.c_contiguous
    return are_runs and not _libc().memcmp(*places, ctypes.c_size_t(first.nbytes))


def _protect(address: int, size: int) -> None:
    if _libc().mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), 0):
        raise OSError(ctypes.get_errno(), "cannot protect the pages around the operands")


def _locate(view: View, changed: Array, label: str) -> str:
    size = view.dtype.itemsize
    owned = np.zeros(len(changed), np.uint8)
    if prod(view.shape):
        view._replace(dtype=np.dtype(f"V{size}")).over(owned)[...] = b"\1" * size
    if (changed & (owned > 0)).any():
        return f"it changes its input {label}"
    strides = tuple(stride // size for stride in view.strides)
    before, span = reach(view.shape, strides)
    places = (np.flatnonzero(changed) - view.offset) // size + before
    if places[-1] >= span:
        return f"it writes past the end of {label}, as far as element +{places[-1] - span + 1}"
    if places[0] < 0:
        return f"it writes before the start of {label}, as far as element {places[0]}"
    return f"it writes into the gaps between the elements of {label}"
