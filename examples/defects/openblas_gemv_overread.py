"""OpenBLAS's complex gemv reads past the end of x, and crashes if that memory is protected.

Usage: python openblas_gemv_overread.py /path/to/libopenblas.so.0
"""

import ctypes
import faulthandler
import mmap
import sys

import numpy as np

COLUMN_MAJOR, NO_TRANSPOSE, M, N = 102, 111, 6, 1

faulthandler.enable()
memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
x = memory[: mmap.PAGESIZE].view(np.complex64)[-N:]
x[:] = 1
ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0)

a, y = np.ones((M, N), np.complex64, order="F"), np.zeros(M, np.complex64)
alpha, beta = np.ones(1, np.complex64), np.zeros(1, np.complex64)
ctypes.CDLL(sys.argv[1]).cblas_cgemv(
    COLUMN_MAJOR,
    NO_TRANSPOSE,
    M,
    N,
    alpha.ctypes,
    a.ctypes,
    M,
    x.ctypes,
    1,
    beta.ctypes,
    y.ctypes,
    1,
)
assert (y == N).all(), y
