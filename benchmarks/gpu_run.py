"""All that a machine with a GPU is asked, written to one file as it goes.

It needs no network, and it ends within its time limit whatever the kernels do. With no GPU it
emulates what it can, and says what it could not do.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import gpu_faults
from benchmarks.history.pytest_run import PytestRun, run_pytest
from benchmarks.history.rungs import rungs
from pytest_gemm.adapters.kernel import Dialect
from pytest_gemm.cuda.gpu import why_absent
from pytest_gemm.model.timing import Timing
from pytest_gemm.timing.machine import hardware, usable_cores

ROOT = Path(__file__).parents[1]
SQUARE = "4096x4096x4096"
LAYER = "mb32ic64ih56oc64kh3ph1"
LIBRARIES = ("torch:matmul", "cupy:matmul", f"{ROOT / 'examples' / 'triton_kernel.py'}:matmul")
# cuBLAS on tensor cores, which gpu.cublas in f32 does not use. It is timed outside the suite,
# since it may add up in 16 bits, and a kernel with a finding gets no figure there.
CUBLAS_BF16 = "cuBLAS through torch"
# What is set against what at the square shape, and the share that it should reach.
TARGETS = (("f32", ("gpu.cublas", "f32"), 0.9), ("bf16:f32", (CUBLAS_BF16, "bf16"), 0.6))
# The share of the time limit that has gone, at most, when each step ends.
ENDS = {"tests": 0.06, "faults": 0.16, "mma": 0.22, "suite": 0.5, "libraries": 0.62, "bench": 0.96}
_TIMING_BF16 = """
import torch, triton.testing
a = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
print(triton.testing.do_bench(lambda: a @ a, return_mode="median") / 1000)
"""


class Session:
    """Saves after every step, so that a run that is cut short loses nothing."""

    def __init__(self, output: Path, seconds: float) -> None:
        self._output, self._seconds, self._started = output, seconds, time.monotonic()
        self.absence = why_absent()
        self._device = "emulated" if self.absence else "cuda"
        name = "no GPU" if self.absence else hardware(Dialect("cupy", "cuda"))
        self.results: dict[str, Any] = {"hardware": name, "not_done": [], "problems": []}
        self.results |= {step: {} for step in ENDS}
        self.save()

    def save(self) -> None:
        self._output.write_text(json.dumps(self.results, indent=1) + "\n", "utf-8")

    def lacks_a_gpu_for(self, what: str) -> bool:
        if self.absence:
            self._say("not_done", f"{what}: {self.absence}")
        return bool(self.absence)

    def test_the_device(self) -> None:
        if not self.lacks_a_gpu_for("the device's tests on hardware"):
            done = self._python("tests", "-m", "pytest", "-q", "tests/cuda/test_device.py")
            self.results["tests"] = {"output": done}

    def find_faults(self) -> None:
        names = [f"{gpu_faults.__file__}:{name}" for name in gpu_faults.KINDS]
        runs = self._check("faults", names, ["--gemm-level=quick", "--gemm-timeout=0.5"])
        for (name, kinds), run in zip(gpu_faults.KINDS.items(), runs, strict=True):
            found = {one["kind"] for kernel in run.kernels for one in kernel["findings"]}
            if run.kernels and not (found and found <= kinds):
                self._say("problems", f"{name} was reported as {sorted(found) or 'right'}")

    def compare_mma(self) -> None:
        if not self.lacks_a_gpu_for("the bits of mma beside the emulator's"):
            lines = self._python("mma", "-m", "benchmarks.mma_bits").splitlines()
            rows = [json.loads(line) for line in lines if line.startswith("{")]
            self.results["mma"] = {row.pop("shape"): row for row in rows}
            for shape in (shape for shape, row in self.results["mma"].items() if row["whole"] < 1):
                self._say("problems", f"the emulator's layout of {shape} is not the GPU's")

    def check(self, step: str, names: Sequence[str], level: str) -> list[str]:
        """Those that passed."""
        options = [f"--gemm-level={level}", f"--gemm-budget={self._left(step) / 8:.1f}"]
        runs = zip(names, self._check(step, names, options), strict=True)
        verdicts = {name: run.kernels[0]["verdict"] for name, run in runs if run.kernels}
        for name in (name for name in verdicts if verdicts[name] == "failed" and step == "suite"):
            self._say("problems", f"{name} fails")
        return [name for name in verdicts if verdicts[name] == "passed"]

    def time(self, names: Sequence[str]) -> None:
        """One at a time. Each is checked again first, at the shape that is timed."""
        if self.lacks_a_gpu_for("times"):
            return
        for index, name in enumerate(names):
            shape = f"--conv-shape={LAYER}" if ".conv" in name else f"--gemm-shape={SQUARE}"
            options = [shape, "--gemm-level=quick", "--gemm-budget=1", "--gemm-bench"]
            options += ["--gemm-bench-baseline=none", "--benchmark-max-time=0.5"]
            options += ["--gemm-dtype=f32"] * (name == "gpu.cublas")
            # Up to twice a fair share, so that one that hangs does not starve the rest.
            limit = self._left("bench") * min(1, 2 / (len(names) - index))
            self._record("bench", name, self._pytest(name, options, limit))
        self._seconds *= 1 / ENDS["bench"]
        if (last := self._python("bench", "-c", _TIMING_BF16).split()[-1:]) and last[0][0] == "0":
            self.results["bf16_seconds"] = float(last[0])

    def _left(self, step: str) -> float:
        return max(self._started + ENDS[step] * self._seconds - time.monotonic(), 0)

    def _check(self, step: str, names: Sequence[str], options: list[str]) -> list[PytestRun]:
        """Several at once: these runs wait on the CPU's oracle more than on the GPU."""

        def run(name: str) -> PytestRun:
            return self._pytest(name, options, self._left(step))

        with ThreadPoolExecutor(max(usable_cores() // 2, 2)) as pool:
            runs = zip(names, pool.map(run, names), strict=True)
            return [self._record(step, name, one) for name, one in runs]

    def _pytest(self, name: str, options: list[str], seconds: float) -> PytestRun:
        target = [f"--gemm-impl={name}", f"--gemm-device={self._device}"]
        return run_pytest(*target, *options, timeout=seconds)

    def _python(self, step: str, *arguments: str) -> str:
        command = [sys.executable, *arguments]
        try:
            done = subprocess.run(command, cwd=ROOT, capture_output=True, timeout=self._left(step))
        except subprocess.TimeoutExpired as cut:
            self._say("not_done", f"{step}: out of time")
            return (cut.stdout or b"").decode(errors="replace")
        if done.returncode:
            self._say(
                "problems",
                f"{step}: {(done.stdout + done.stderr)[-2000:].decode(errors='replace')}",
            )
        return done.stdout.decode(errors="replace")

    def _record(self, step: str, name: str, run: PytestRun) -> PytestRun:
        name = name.rpartition("/")[2]
        self.results[step][name] = {**vars(run), "output": run.output[-4000:]}
        if run.kernels:
            print(
                f"{step:<10}{name:<36}{run.kernels[0]['verdict']} ({run.seconds:.0f} s)", flush=True
            )
        else:
            why = run.output.strip().splitlines()[-1] if run.exit_code == 4 else "out of time"
            self._say("not_done", f"{step}, {name}: {why}")
        self.save()
        return run

    def _say(self, heading: str, text: str) -> None:
        self.results[heading].append(text)
        self.save()
        print(f"{heading.replace('_', ' ')}: {text}", flush=True)


def rates(results: dict[str, Any]) -> dict[tuple[str, str], float]:
    """GFLOP/s at the square shape, by kernel and format."""
    kernels = (kernel for one in results["bench"].values() for kernel in one["kernels"])
    timings = (Timing.from_data(data) for kernel in kernels for data in kernel["timings"])
    found = {(one.kernel, one.dtype): one.gflops for one in timings if one.shape == SQUARE}
    if seconds := results.get("bf16_seconds"):
        found[CUBLAS_BF16, "bf16"] = 2 * 4096**3 / seconds / 1e9
    return found


def table(results: dict[str, Any]) -> Iterator[str]:
    """As the manual shows it."""
    measured = rates(results)
    yield f"| on {results['hardware']}, at 4096³ | format | GFLOP/s | of cuBLAS | target |"
    yield "|---|---|--:|--:|--:|"
    for dtype, library, target in TARGETS:
        ours = [key for key in measured if key[1] == dtype and key != library]
        for key in ours:
            share = f"{measured[key] / measured[library]:.0%}" if library in measured else ""
            wanted = f"{target:.0%}" if key == max(ours, key=measured.__getitem__) else ""
            yield f"| `{key[0]}` | {dtype} | {measured[key]:,.0f} | {share} | {wanted} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-results.json"))
    parser.add_argument("--seconds", type=float, default=540, help="the limit for all of it")
    parser.add_argument("--kernels", default="gpu.*", help="a pattern of rungs")
    parser.add_argument("--table", action="store_true", help="print the table of an earlier run")
    arguments = parser.parse_args()
    if not (names := rungs(arguments.kernels)):
        parser.error(f"no rung matches {arguments.kernels!r}")
    try:
        if arguments.table:
            print(*table(json.loads(arguments.output.read_text("utf-8"))), sep="\n")
            return 0
        session = Session(arguments.output, arguments.seconds)
    except OSError as error:
        parser.error(f"cannot use {arguments.output}: {error.strerror}")

    session.test_the_device()
    session.find_faults()
    session.compare_mma()
    passed = session.check("suite", names, "quick")
    if not session.lacks_a_gpu_for("the libraries' own products"):
        session.check("libraries", LIBRARIES, "standard")
    session.time(passed)
    session.save()
    if rates(session.results):
        print(*table(session.results), sep="\n")
    print(f"results: {arguments.output}")
    return 1 if session.results["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
