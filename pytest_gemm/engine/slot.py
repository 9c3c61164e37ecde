"""Where an operand lies during a call: between canaries, and then between protected pages."""

import ctypes
import mmap
import weakref
from collections import deque
from contextlib import suppress
from math import prod

import numpy as np

from pytest_gemm.adapters.arrays.interface import View
from pytest_gemm.engine.call import Placed
from pytest_gemm.model.errors import refused
from pytest_gemm.model.formats import Array
from pytest_gemm.model.layouts import reach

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
        self._shadow = bytearray()  # what `memory` held before the call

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
        view = operand.view(self.start)
        operand.write(self.memory, view)
        kept = min(len(self._shadow), len(self.memory))
        memoryview(self._shadow)[:kept] = self.memory[:kept].data
        self._shadow += self.memory[kept:].data  # it grows in place, since fresh pages are slow
        return view

    def allow_change(self, view: View) -> None:
        if prod(view.shape):
            view.over(np.frombuffer(self._shadow, np.uint8))[...] = view.over(self.memory)

    def stray_write(self, view: View, label: str) -> str | None:
        """Where the memory has changed since `hold`, in words."""
        if self._shadow.startswith(self.memory.data):
            return None
        changed = self.memory != np.frombuffer(self._shadow, np.uint8, len(self.memory))
        return _locate(view, changed, label)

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


def _protect(address: int, size: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), 0):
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
