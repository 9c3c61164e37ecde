"""As much of CuPy as the device `cuda` uses, over the emulator, for a machine with no GPU.

It keeps what makes a GPU hard: separate memory, a pool that hands freed blocks out again, launches
that run later, stray accesses that go unseen, and errors that come late and stay.
"""

import weakref
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from pytest_gemm.cuda import gpu, nvrtc
from pytest_gemm.cuda.emulator.areas import Area, aligned_bytes
from pytest_gemm.cuda.emulator.ptx_code import ptx_module
from pytest_gemm.cuda.emulator.records import Space
from pytest_gemm.cuda.emulator.watch import Watch
from pytest_gemm.cuda.launch import Configuration
from pytest_gemm.model.errors import KernelFault

_memory = aligned_bytes(2**28)
_state = SimpleNamespace(used=0, error=None, seconds=0.0)
_freed, _queue, _ptx_by_cubin = defaultdict(list), [], {}


class _Block:
    def __init__(self, size):
        size = size // 512 * 512 + 512
        if not _freed[size]:
            _freed[size].append(_state.used)
            _state.used += size
        self.start = _freed[size].pop()
        weakref.finalize(self, _freed[size].append, self.start)


class _Pointer:
    def __init__(self, block, offset=0):
        self.block, self.offset = block, block.start + offset
        self.ptr = _memory.ctypes.data + self.offset

    def __add__(self, more):
        return _Pointer(self.block, self.offset - self.block.start + more)


class ndarray:
    def __init__(self, shape, dtype, memptr=None, strides=None):
        self.data = memptr or _Pointer(_Block(np.empty(shape, dtype).nbytes))
        self._array = np.ndarray(shape, dtype, _memory, self.data.offset, strides)

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "strides", "ndim", "size", "itemsize"):
            raise AttributeError(name)
        return getattr(self._array, name)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def get(self):
        _synchronise()
        return self._array.copy()


def empty(shape, dtype):
    return ndarray(shape, dtype)


def asarray(values):
    _synchronise()
    array = ndarray(values.shape, values.dtype)
    array._array[...] = values
    return array


def zeros(shape, dtype):
    return asarray(np.zeros(shape, dtype))


def _synchronise():
    whole = [Area.of_array("memory", _memory[: _state.used], Space.VARIABLE)]
    while _queue and not _state.error:
        kernel, configuration, values = _queue.pop(0)
        _state.seconds += 0.001
        try:
            Watch().run(kernel, configuration, [one.ctypes.data for one in values], whole)
        except KernelFault:
            _state.error = "an illegal memory access was encountered"
    if _state.error:
        raise RuntimeError(_state.error)


class RawModule:
    def __init__(self, path):
        text = Path(path).read_bytes()
        self._module = ptx_module(_ptx_by_cubin.get(text) or text.decode())

    def get_function(self, name):
        def launch(grid, block, arguments, shared_mem=0):
            sizes = (tuple([*one, 1, 1][:3]) for one in (grid, block))
            values = [np.array(one) for one in arguments]
            _queue.append((self._module.kernel(name), Configuration(*sizes, shared_mem), values))

        return launch


def _compile(*arguments):
    compiled = nvrtc.compile_for_gpu(*arguments)
    _ptx_by_cubin[compiled.cubin] = compiled.ptx
    return compiled


class _Event:
    """Each launch takes a millisecond."""

    def record(self):
        self.seconds = _state.seconds

    def synchronize(self):
        _synchronise()


gpu.compile_for_gpu = _compile
cuda = SimpleNamespace(
    Device=lambda: SimpleNamespace(compute_capability="89", id=0),
    Event=_Event,
    get_elapsed_time=lambda start, end: 1000 * (end.seconds - start.seconds),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        getDeviceProperties=lambda index: {"name": b"a stand-in"},
        deviceSynchronize=_synchronise,
    ),
)
