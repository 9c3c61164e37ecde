"""The same values at other strides, and against pages that may not be touched."""

import ctypes
import mmap

import numpy as np


def _inside_nans(values, pitch, step):
    storage = np.full([length * step + pitch for length in values.shape], np.nan, values.dtype)
    view = storage[tuple(slice(0, length * step, step) for length in values.shape)]
    view[...] = values
    return view


def _channels_last(values):
    if values.ndim == 1:
        return values
    return np.ascontiguousarray(values.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def _misaligned(values):
    records = np.zeros(values.shape, [("gap", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def _guarded(values, *, at_end):
    pages = -(-values.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    last = (pages + 1) * mmap.PAGESIZE
    for guard in (0, last):
        address = ctypes.c_void_p(memory.ctypes.data + guard)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = last - values.nbytes if at_end else mmap.PAGESIZE
    view = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view


LAYOUTS = {
    "column-major": np.asfortranarray,
    "channels-last": _channels_last,
    "padded": lambda values: _inside_nans(values, 3, 1),
    "strided": lambda values: _inside_nans(values, 0, 2),
    "reversed": lambda values: np.flip(np.flip(values).copy()),
    "broadcast": lambda values: np.broadcast_to(values[..., :1], values.shape),
    "misaligned": _misaligned,
    "after-a-guard": lambda values: _guarded(values, at_end=False),
    "before-a-guard": lambda values: _guarded(values, at_end=True),
}
