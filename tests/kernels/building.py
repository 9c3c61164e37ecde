"""Helpers for tests of which version of a compiled kernel runs."""

import subprocess

import numpy as np

from pytest_gemm.model.settings import Target
from pytest_gemm.runner.opening import open_kernel

PARAMETERS = "int m, int n, int k, const float *a, const float *b, float *c"


def value_written(file, directory=None, device=None, **keys):
    """Build and call the function `gemm` of a file, and return what it writes to C[0]."""
    target = Target("gemm", f"{file}:gemm", keys, directory=str(directory or file.parent))
    kernel = open_kernel(target, device)
    a, b, c = (np.zeros((1, 1), "f") for _ in range(3))
    kernel.call(kernel.description.binding, {"a": a, "b": b, "c": c, "m": 1, "n": 1, "k": 1})
    return c.item()


def write_archive(path, value):
    """Write a static library whose function `value` returns a number."""
    path.parent.mkdir(exist_ok=True)
    object_file, text = path.with_suffix(".o"), f"int value(void) {{ return {value}; }}"
    command = ["cc", "-fPIC", "-c", "-x", "c", "-", "-o", object_file]
    subprocess.run(command, input=text, text=True, check=True)
    subprocess.run(["ar", "rcs", path, object_file], check=True)


def write_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path
