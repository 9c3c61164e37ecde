import json
import textwrap

import pytest

from pytest_gemm.timing import machine, roofline, sampling


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """Make every measurement as short as possible, since no test depends on a speed."""
    monkeypatch.setattr(roofline, "FMA_STEPS", 1000)
    monkeypatch.setattr(roofline, "STREAMED_BYTES", 2**18)
    monkeypatch.setattr(roofline, "PRODUCT_SIZES", {"cpu": 32, "cuda": 32})
    monkeypatch.setattr(roofline, "EFFORT", sampling.Effort(seconds=0, rounds=1))
    monkeypatch.setattr(machine, "_processor", lambda: "a processor")


class BenchRun:
    def __init__(self, result, folder):
        self.result = result
        self.output = result.stdout.str()
        self.kernels = {
            kernel["name"]: kernel for kernel in read(folder / "report.json", "kernels")
        }
        self.timings = [timing for kernel in self.kernels.values() for timing in kernel["timings"]]
        self.saved = read(folder / "saved.json", "benchmarks")


def read(path, key):
    text = path.read_text("utf-8") if path.exists() else ""
    return json.loads(text)[key] if text else []


@pytest.fixture
def bench(pytester, request):
    """Runs `--gemm-bench` on the function `f` of the given source."""
    # In this process a module is imported once, so each test's kernel needs a name of its own.
    file = "".join(char if char.isalnum() else "_" for char in request.node.name) + "_kernel.py"

    def run(
        source,
        *options,
        shapes="8x8x8",
        flag="gemm",
        run=pytester.runpytest_inprocess,
        worker=False,
    ):
        (pytester.path / file).write_text("import numpy as np\n" + textwrap.dedent(source))
        result = run(
            f"--{flag}-impl={file}:f",
            "--gemm-bench",
            "--gemm-level=quick",
            "--gemm-declare=dtypes=f32",
            "--gemm-bench-budget=10000",
            "--gemm-report=report.json",
            "--benchmark-json=saved.json",
            "--benchmark-max-time=0.001",
            "-rs",
            *([] if worker else ["--gemm-in-process"]),  # starting workers is most of the time
            *([f"--gemm-bench-shapes={shapes}"] if shapes else []),
            *(option.replace("KERNEL", file) for option in options),
        )
        return BenchRun(result, pytester.path)

    return run
