"""As much of CuPy as the adapter uses, on the CPU, with kernels that run only when waited for."""

from types import SimpleNamespace

import numpy as np

queue = []
errors = []  # as on a device, the first one stays until the process ends


class CUDARuntimeError(RuntimeError):
    pass


class MemoryPointer:
    def __init__(self, allocation, offset=0):
        self.allocation, self.offset = allocation, offset
        self.ptr = allocation.ctypes.data + offset

    def __add__(self, offset):
        return MemoryPointer(self.allocation, self.offset + offset)


class ndarray:
    def __init__(self, shape, dtype, memptr, strides=None):
        self.on_device = np.ndarray(shape, dtype, memptr.allocation, memptr.offset, strides)
        self.data, self.shape, self.dtype = memptr, shape, self.on_device.dtype
        self.strides, self.itemsize = self.on_device.strides, self.on_device.itemsize

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def get(self):
        """It does not wait, as for a kernel on another stream."""
        return self.on_device.copy()


def empty(shape, dtype):
    allocation = np.full(np.prod(shape) * np.dtype(dtype).itemsize, 0xFF, np.uint8)
    return ndarray(shape, dtype, MemoryPointer(allocation))


def asarray(host):
    array = empty(host.shape, host.dtype)
    queue.append(lambda: np.copyto(array.on_device, host))
    return array


def _synchronize():
    while queue and not errors:
        queue.pop(0)()
    if errors:
        raise CUDARuntimeError(errors[0])


cuda = SimpleNamespace(
    runtime=SimpleNamespace(getDeviceCount=lambda: 1, deviceSynchronize=_synchronize)
)
