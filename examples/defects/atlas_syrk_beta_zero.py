"""ATLAS's syrk keeps a NaN in C at beta = 0, if K or alpha is 0.

Usage: python atlas_syrk_beta_zero.py /path/to/atlas/libblas.so.3
"""

import ctypes
import sys

import numpy as np

ROW_MAJOR, LOWER, NO_TRANSPOSE = 101, 122, 111

ssyrk, beta, results = ctypes.CDLL(sys.argv[1]).cblas_ssyrk, ctypes.c_float(0), []
for k, alpha in ((0, ctypes.c_float(1)), (1, ctypes.c_float(0))):
    a, c = np.ones(1, np.float32), np.full(1, np.nan, np.float32)
    ssyrk(ROW_MAJOR, LOWER, NO_TRANSPOSE, 1, k, alpha, a.ctypes, 1, beta, c.ctypes, 1)
    results.append(c.item())
assert results == [0, 0], results
