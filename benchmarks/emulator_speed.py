"""Times a Triton kernel under the emulator, with every check on, and under Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "triton_kernel.py"
TARGET_RATIO = 10
_TIMING = f"""
import timeit, torch
from pytest_gemm.runner.opening import open_kernel
from pytest_gemm.model.settings import Target
kernel = open_kernel(Target("", {f"{EXAMPLE}:matmul"!r}))
operands = dict.fromkeys("ab", torch.ones(512, 512, dtype=torch.float16))
binding = kernel.description.binding
print(min(timeit.repeat(lambda: kernel.call(binding, operands), number=1, repeat=3)))
"""


def seconds(is_interpreted: bool) -> float:
    environment = os.environ | {"TRITON_INTERPRET": "1" if is_interpreted else "0"}
    return float(subprocess.check_output([sys.executable, "-c", _TIMING], env=environment))


def main() -> None:
    interpreted, emulated = seconds(is_interpreted=True), seconds(is_interpreted=False)
    figures = f"{interpreted:.2f} | {emulated:.3g} | {interpreted / emulated:.1f} | {TARGET_RATIO}"
    print("| | interpreter, s | emulator, s | ratio | target |\n|---|--:|--:|--:|--:|")
    print(f"| Triton in f16 at 512³ | {figures} |")


if __name__ == "__main__":
    main()
