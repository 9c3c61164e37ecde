"""Kernels for the fake CuPy. Each only queues its work."""

import cupy
import numpy as np


def correct(a, b):
    c = cupy.empty((a.shape[0], b.shape[1]), a.dtype)
    operands = a.on_device, b.on_device
    cupy.queue.append(lambda: np.matmul(*operands, out=c.on_device))
    return c


def _next_after(array):
    return cupy.ndarray((1,), array.dtype, array.data + array.on_device.nbytes).on_device


def writes_past_the_end(a, b, out):
    cupy.queue.append(lambda: np.matmul(a.on_device, b.on_device, out=out.on_device))
    cupy.queue.append(lambda: _next_after(out).fill(0))


def reads_past_the_end(a, b):
    c = correct(a, b)
    cupy.queue.append(lambda: np.add(c.on_device, 0 * _next_after(a), out=c.on_device))
    return c


def faults_on_columns(a, b):
    if a.strides[0] < a.strides[1]:
        cupy.queue.append(lambda: cupy.errors.append("cudaErrorIllegalAddress"))
    return correct(a, b)
