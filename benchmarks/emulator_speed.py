"""The PTX machine against the front end of g++ alone, the first release, and Triton's interpreter.

Each figure is a ratio of two times from this run, with every check on.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from benchmarks.against_release import FIRST_RELEASE, install

from benchmarks.history.pytest_run import run_pytest
from pytest_gemm.cuda.emulator.device import COMPILER_VARIABLE
from reference_kernels.gpu import conflict_free

EXAMPLE = Path(__file__).parents[1] / "examples" / "triton_kernel.py"
_IN_TRITON = f"""
import timeit, torch
from pytest_gemm.runner.opening import open_kernel
from pytest_gemm.model.settings import Target
kernel = open_kernel(Target("", {f"{EXAMPLE}:matmul"!r}))
operands = dict.fromkeys("ab", torch.ones(512, 512, dtype=torch.float16))
binding = kernel.description.binding
print(min(timeit.repeat(lambda: kernel.call(binding, operands), number=1, repeat=3)))
"""


def one_product(compiler: str) -> float:
    os.environ[COMPILER_VARIABLE] = compiler
    kernel, ones = conflict_free.matmul.on_device("emulated"), np.ones((256, 256), np.float32)
    return min(timeit.repeat(lambda: kernel(ones, ones), number=1, repeat=3))


def quick_level(commit: str) -> float:
    os.environ.pop(COMPILER_VARIABLE, None)
    options = "--gemm-impl=gpu.warp_tiled", "--gemm-device=emulated", "--gemm-level=quick"
    with tempfile.TemporaryDirectory() as folder:
        site = install(commit, Path(folder)) if commit else None
        run_pytest(*options, "-k", "first_call", first_on_path=site)  # to fill the cache
        run = run_pytest(*options, "--gemm-budget=600", first_on_path=site)
    return run.expecting("passed").seconds


def in_triton(interprets: str) -> float:
    environment = os.environ | {"TRITON_INTERPRET": interprets}
    return float(subprocess.check_output([sys.executable, "-c", _IN_TRITON], env=environment))


def main() -> None:
    print("| | before, s | PTX, s | ratio | target |\n|---|--:|--:|--:|--:|")
    for name, measure, settings, target in (
        ("`gpu.conflict_free` at 256³, against g++", one_product, ("g++", "nvcc"), 3),
        ("the quick level on `gpu.warp_tiled`, against 0.1.0", quick_level, (FIRST_RELEASE, ""), 3),
        ("Triton in f16 at 512³, against its interpreter", in_triton, ("1", "0"), 10),
    ):
        before, after = map(measure, settings)
        print(f"| {name} | {before:.2f} | {after:.3g} | {before / after:.1f} | {target} |")


if __name__ == "__main__":
    main()
