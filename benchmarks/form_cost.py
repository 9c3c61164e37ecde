"""Print what the standard level costs for each form of kernel, beside a plain one.

The cost is this process's CPU time: drawing, the oracle and judging, and not the kernel's calls.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from pytest_gemm.kernels.kernel import Backend
from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.suite.opening import Suites
from pytest_gemm.timing.machine import hardware

ROOT = Path(__file__).parents[1]
LAYERS = "torch.nn.functional:"
# The first of each family is the plain one.
FAMILIES = {
    "products": {
        "torch:mm": {},
        f"{LAYERS}linear": {"gradients": True},
        "torch:bmm": {},
        "torch.nn:Linear": {},
        "benchmarks.form_cost:linear_relu": {"activation": "relu"},
        "benchmarks.form_cost:linear_gelu": {"activation": "gelu"},
    },
    "quantised": {
        "torch:mm": {},
        "reference_kernels.quantised.block_fp8:matmul": {},
        "reference_kernels.quantised.grouped:matmul": {},
        "examples.quantised.in_onnxruntime:qlinear_matmul": {},
    },
    "quantised-f16": {
        "benchmarks.form_cost:in_f16": {"dtypes": "f16"},
        "reference_kernels.quantised.w4a16:matmul": {},
    },
    "convolutions": {
        f"{LAYERS}conv2d": {"gradients": True},
        f"{LAYERS}conv1d": {},
        f"{LAYERS}conv3d": {},
        f"{LAYERS}conv_transpose2d": {},
        "reference_kernels.conv.im2col:conv2d": {"connections": True, "dtypes": "f32"},
    },
}


def in_f16(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return (a.float() @ b.float() + (0 if bias is None else bias)).half()


def linear_relu(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.linear(x, weight, bias).relu_()


def linear_gelu(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.gelu(torch.nn.functional.linear(x, weight, bias))


def costs(name: str, keys: dict[str, object]) -> Iterator[tuple[str, int, float, str]]:
    """For each of its suites: its name, the calls, the seconds, and the kinds of its findings."""
    suites = Suites(Target(name, name, keys, directory=str(ROOT)), Settings(budget=10_000))
    try:
        for suite in suites:
            started = time.process_time()
            results = [suite.run(requirement) for requirement in suite.requirements]
            seconds = time.process_time() - started
            kinds = ", ".join(sorted({one.finding.kind for one in results if one.finding}))
            yield suite.plan.name, sum(one.run for one in results), seconds, kinds
    finally:
        suites.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    print(
        "| kernel | calls | seconds | against the plain one | findings |\n|---|---:|---:|---:|---|"
    )
    for family in parser.parse_args().families or FAMILIES:
        plain = None
        for name, keys in FAMILIES[family].items():
            for suite, calls, seconds, kinds in costs(name, keys):
                plain = plain or seconds
                cells = (
                    f"`{name}` {suite}",
                    f"{calls:,}",
                    f"{seconds:.1f}",
                    f"{seconds / plain:.2f}×",
                )
                print(f"| {' | '.join(cells)} | {kinds} |", flush=True)
    print(f"\nOn {hardware(Backend())}.")


if __name__ == "__main__":
    main()
