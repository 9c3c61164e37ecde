"""OpenBLAS reads A at alpha = 0. Usage: python openblas_alpha_zero.py [path/to/libopenblas.so.0]"""

import ctypes
import sys

import numpy as np

a, b, c = (np.full(4, value, np.float32) for value in (np.nan, 1, 5))
zero, one = ctypes.c_float(0), ctypes.c_float(1)
sgemm = ctypes.CDLL(sys.argv[1] if sys.argv[1:] else "libopenblas.so.0").cblas_sgemm
sgemm(101, 111, 111, 2, 2, 2, zero, a.ctypes, 2, b.ctypes, 2, one, c.ctypes, 2)  # row-major 2×2×2
assert c.tolist() == [5, 5, 5, 5], c
