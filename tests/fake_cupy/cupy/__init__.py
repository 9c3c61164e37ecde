"""Fakes the part of CuPy that the device `cuda` uses, over the emulator, for tests with no GPU.

It keeps what makes a GPU hard to use. Device memory is separate, and a pool hands freed blocks out
again. Copies and launches run only when they are waited for. Accesses out of bounds go unseen, and
an error is raised late and never clears.

Tests have three extras. `queue` is another stream, to which they append functions. A message that
is appended to `errors` becomes a CUDA error. `array.on_device` is a NumPy view of an array.
The GPU is an sm_89, unless the environment variable FAKE_CAPABILITY says otherwise.
"""

import os
import weakref
from collections import defaultdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from pytest_gemm.cuda import gpu, nvrtc
from pytest_gemm.cuda.emulator.areas import Area, aligned_bytes
from pytest_gemm.cuda.emulator.checks import Sanitizer
from pytest_gemm.cuda.emulator.ptx_code import ptx_module
from pytest_gemm.cuda.emulator.records import Space
from pytest_gemm.cuda.launch import Configuration
from pytest_gemm.cuda.models import MODELS
from pytest_gemm.model.errors import KernelFault

from . import driver

queue, errors = [], []

_CAPABILITY = os.environ.get("FAKE_CAPABILITY", "89")
_default_stream = []
_current_streams = [SimpleNamespace(ptr=0, is_non_blocking=False)]
_memory = aligned_bytes(2**28)
_state = SimpleNamespace(used_bytes=0, seconds=0.0)
_free_blocks, _ptx_by_cubin = defaultdict(list), {}


class CUDARuntimeError(RuntimeError):
    pass


class _Block:
    def __init__(self, size):
        size = size // 512 * 512 + 512
        if not _free_blocks[size]:
            _free_blocks[size].append(_state.used_bytes)
            _state.used_bytes += size
        self.start = _free_blocks[size].pop()
        weakref.finalize(self, _free_blocks[size].append, self.start)


class MemoryPointer:
    def __init__(self, block, offset=0):
        self.block, self.offset = block, offset
        self.ptr = _memory.ctypes.data + block.start + offset

    def __add__(self, offset):
        return MemoryPointer(self.block, self.offset + offset)


class ndarray:
    def __init__(self, shape, dtype, memptr=None, strides=None):
        self.data = memptr or MemoryPointer(_Block(np.empty(shape, dtype).nbytes))
        start = self.data.block.start + self.data.offset
        self.on_device = np.ndarray(shape, dtype, _memory, start, strides)

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "strides", "ndim", "size", "itemsize", "flags"):
            raise AttributeError(name)
        return getattr(self.on_device, name)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def fill(self, value):
        _default_stream.append(partial(self.on_device.fill, value))

    def get(self):
        """Wait for the default stream, but not for `queue`, and return a copy on the host."""
        _run(_default_stream)
        return self.on_device.copy()


def empty(shape, dtype):
    return ndarray(shape, dtype)


def asarray(values):
    array = empty(values.shape, values.dtype)
    _default_stream.append(partial(np.copyto, array.on_device, values))
    return array


def zeros(shape, dtype):
    return asarray(np.zeros(shape, dtype))


def _run(stream):
    while stream and not errors:
        stream.pop(0)()
    if errors:
        raise CUDARuntimeError(errors[0])


def _synchronise():
    _run(queue)  # The other stream goes first, since it does not wait for the default one.
    _run(_default_stream)


def _launch(kernel, configuration, values):
    _state.seconds += 0.001
    everything = [Area.of_array("memory", _memory[: _state.used_bytes], Space.VARIABLE)]
    sanitizer = Sanitizer()
    sanitizer.model = MODELS[f"sm_{_CAPABILITY}"]
    try:
        sanitizer.run(kernel, configuration, [value.ctypes.data for value in values], everything)
    except KernelFault:
        errors.append("an illegal memory access was encountered")


class _RawKernel:
    def __init__(self, code):
        self.code, self.kernel = code, SimpleNamespace(ptr=len(driver.functions))
        driver.functions.append(self)

    def __call__(self, grid, block, arguments, shared_mem=0):
        sizes = (tuple([*extent, 1, 1][:3]) for extent in (grid, block))
        self.enqueue(Configuration(*sizes, shared_mem), arguments)

    def enqueue(self, configuration, arguments):
        values = [np.array(argument) for argument in arguments]
        _default_stream.append(partial(_launch, self.code, configuration, values))


class RawModule:
    def __init__(self, path):
        image = Path(path).read_bytes()
        self._module = ptx_module(_ptx_by_cubin.get(image) or image.decode())

    def get_function(self, name):
        return _RawKernel(self._module.kernel(name))


def _compile(*arguments):
    """Remember the PTX of each cubin, because the emulator cannot run the cubin."""
    compiled = nvrtc.compile_for_gpu(*arguments)
    _ptx_by_cubin[compiled.cubin] = compiled.ptx
    return compiled


class _Stream:
    """Becomes the current stream in a `with` block. Its launches wait with all the others."""

    def __init__(self, non_blocking=False):
        self.ptr, self.is_non_blocking = id(self), non_blocking

    def __enter__(self):
        _current_streams.append(self)
        return self

    def __exit__(self, *exception):
        _current_streams.pop()


class _Event:
    """Records the time when the default stream reaches it. Each launch takes a millisecond."""

    def record(self):
        _default_stream.append(lambda: setattr(self, "seconds", _state.seconds))

    def synchronize(self):
        _run(_default_stream)


gpu.compile_for_gpu = _compile
cuda = SimpleNamespace(
    Device=lambda: SimpleNamespace(
        compute_capability=_CAPABILITY, id=0, attributes={"MultiProcessorCount": 4}
    ),
    Event=_Event,
    MemoryPointer=MemoryPointer,
    Stream=_Stream,
    get_current_stream=lambda: _current_streams[-1],
    get_elapsed_time=lambda start, end: 1000 * (end.seconds - start.seconds),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        getDeviceProperties=lambda index: {"name": b"a fake GPU"},
        deviceSynchronize=_synchronise,
    ),
)
