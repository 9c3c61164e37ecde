"""A user's folder in which a test runs pytest. The `project` fixture provides it."""

import json

KERNELS = """
import ctypes, os, sys, time
import numpy as np

def right(a, b):
    return a @ b

def edge(a, b):
    k = a.shape[1]
    k -= k % 8 if k > 8 else 0
    return a[:, :k] @ b[:k]

def in_place(a, b, out):
    out[...] = a @ b

def blas(alpha, A, B, beta, C):
    C[...] = alpha * (A @ B) + (beta * C if beta else 0)

def dense_only(a, b):
    assert a.flags.c_contiguous and b.flags.c_contiguous
    return a @ b

def segfaults(a, b):
    return ctypes.string_at(0) if a.shape[0] == 9 else a @ b

def exits(a, b):
    return os._exit(3) if a.shape[0] == 9 else a @ b

def hangs(a, b):
    return time.sleep(600) if a.shape[0] == 9 else a @ b

class Engine:
    def matmul(self, a, b):
        return a @ b

not_a_function = 3
"""

# These plugins are irrelevant to the tests, and take time to load.
WITHOUT = ("-p", "no:hypothesispytest", "-p", "no:anyio")


class Project:
    """A user's own directory, with some kernels in the module `mine`."""

    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        pytester.makepyfile(mine=KERNELS)

    def run(self, *arguments):
        return self.pytester.runpytest_subprocess(*WITHOUT, *arguments, timeout=300)

    def quick(self, *arguments):
        return self.run("--gemm-level=quick", "--gemm-report=report.json", *arguments)

    @property
    def report(self):
        return json.loads((self.path / "report.json").read_text("utf-8"))

    @property
    def kernels(self):
        return {kernel["name"]: kernel for kernel in self.report["kernels"]}
