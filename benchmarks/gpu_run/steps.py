"""The steps of a run. Each result is saved as it comes, in case the run is cut short."""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from benchmarks import gpu_faults
from benchmarks.gpu_run.installation import ROOT, NotReady
from benchmarks.gpu_run.speeds import SQUARE, table
from benchmarks.history.pytest_run import PytestRun, run_pytest
from benchmarks.history.rungs import rungs
from pytest_gemm.cuda.gpu import why_no_gpu, why_not_this_gpu
from pytest_gemm.kernels.kernel import Backend
from pytest_gemm.kernels.registry import registered
from pytest_gemm.model.declaration import declared_keys
from pytest_gemm.timing.machine import hardware, usable_cores

LAYER = "mb32ic64ih56oc64kh3ph1"
TRITON = f"{ROOT / 'examples' / 'triton_kernel.py'}:matmul"
_NEEDING_A_GPU = ("mma", "bench")
_LONGEST_TIMING = 90  # seconds, so that a kernel that hangs leaves time for the others
_SHOWN_CHARACTERS = 4000
# A product of matrices in bf16, which prints its seconds.
_TIMING_BF16 = """
import torch, triton.testing
a = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
print(triton.testing.do_bench(lambda: a @ a, return_mode="median") / 1000)
"""


def _flags_of(name: str) -> Sequence[str]:
    with suppress(ImportError, KeyError):  # The kernel's own run reports these.
        return declared_keys(pkgutil.resolve_name(registered(ROOT)[name].spec)).get("flags", ())
    return ()


class Run:
    """Results of other steps in the output file are kept, so a run can be made in parts."""

    def __init__(self, output: Path, seconds: float, pattern: str, is_emulated: bool) -> None:
        self._output, self._deadline = output, time.monotonic() + seconds
        self._is_emulated, self._step = is_emulated, ""
        self._kernels = rungs(pattern, but=("gpu.cublas",) if is_emulated else ())
        if not self._kernels:
            raise NotReady(f"no kernel of the ladder matches {pattern!r}")
        if not is_emulated and (reason := why_no_gpu()):
            raise NotReady(f"{reason}; to rehearse without a GPU, give --emulate")
        name = "the emulator" if is_emulated else hardware(Backend("cupy", "cuda"))
        self.problems: list[str] = []
        self._results: dict[str, Any] = {"hardware": name, "problems": {}}
        if output.exists():
            self._results |= json.loads(output.read_text("utf-8"))
        if self._results["hardware"] != name:
            raise NotReady(f"{output} holds results for {self._results['hardware']}; name another")
        self._save()

    def can_do(self, step: str) -> bool:
        return not (self._is_emulated and step in _NEEDING_A_GPU)

    def do(self, step: str) -> None:
        self._step = step
        self._results[step], self._results["problems"][step] = {}, []
        if not self.can_do(step):
            self._report("it needs a GPU")
        elif not self._seconds_left:
            self._report(f"no time was left; run it alone, as `{step}`")
        else:
            getattr(self, f"_{step}")()
        if not (self._results[step] or self._results["problems"][step]):
            self._report("it did nothing")
        self._save()

    def _tests(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            junit = Path(folder, "junit.xml")
            # With -P, Python leaves the tree off its path, so the installed plugin is tested.
            options = ["-q", "-rs", "-pno:cacheprovider", f"--junitxml={junit}"]
            output = self._python("-P", "-m", "pytest", *options, "tests/cuda/test_device.py")
            cases = ElementTree.parse(junit).iter("testcase") if junit.exists() else ()
            passed = [case.attrib["name"] for case in cases if not len(case)]
        if output is not None and not passed:
            self._report(f"no test passed:\n{output}")
        self._results["tests"] = {"passed": passed, "output": output}
        self._show(f"{len(passed)} passed")

    def _faults(self) -> None:
        targets = [f"{gpu_faults.__file__}:{name}" for name in gpu_faults.KINDS]
        runs = self._check(targets, ["--gemm-level=quick", "--gemm-timeout=3", "-x"], "failed")
        for (name, kinds), run in zip(gpu_faults.KINDS.items(), runs, strict=True):
            found = {finding["kind"] for kernel in run.kernels for finding in kernel["findings"]}
            if not found <= kinds:
                self._report(f"{name} was reported as {', '.join(sorted(found))}")

    def _mma(self) -> None:
        lines = (self._python("-m", "benchmarks.mma_bits") or "").splitlines()
        rows = [json.loads(line) for line in lines if line.startswith("{")]
        self._results["mma"] = {row.pop("shape"): row for row in rows}
        for shape, row in self._results["mma"].items():
            self._show(f"{shape}: {row}")
            if row["whole"] < 1:
                self._report(f"the emulator's layout of {shape} is not the GPU's")

    def _suite(self) -> None:
        self._check(self._runnable_kernels(), ["--gemm-level=quick"])

    def _libraries(self) -> None:
        if self._is_emulated:
            self._check([TRITON], ["--gemm-level=quick"])
        else:
            self._check(["torch:matmul", "cupy:matmul", TRITON], [])

    def _bench(self) -> None:
        """The kernels are timed one at a time, each after a check at the shape that is timed."""
        if seconds := self._python("-c", _TIMING_BF16):
            self._results["bf16_seconds"] = float(seconds.split()[-1])
        for name in self._runnable_kernels():
            shape = f"--conv-shape={LAYER}" if ".conv" in name else f"--gemm-shape={SQUARE}"
            options = [shape, "--gemm-level=quick", "--gemm-budget=1", "--gemm-bench"]
            options += ["--gemm-bench-baseline=none", "--benchmark-max-time=0.5"]
            options += ["--gemm-dtype=f32"] if name == "gpu.cublas" else []
            run = self._pytest(name, options, min(self._seconds_left, _LONGEST_TIMING))
            if self._record(name, run, "passed") and not run.kernels[0]["timings"]:
                self._report(f"{name} was not timed:\n{run.output[-_SHOWN_CHARACTERS:]}")
        print(*table(self._results), sep="\n")

    def _runnable_kernels(self) -> list[str]:
        """Leave out each kernel that is written for another GPU, and say so."""
        runnable = []
        for name in self._kernels:
            if not self._is_emulated and (reason := why_not_this_gpu(_flags_of(name), ROOT)):
                self._show(f"{name} skipped: {reason}")
            else:
                runnable.append(name)
        return runnable

    @property
    def _seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def _check(
        self, targets: Sequence[str], options: list[str], verdict: str = "passed"
    ) -> list[PytestRun]:
        """Several run at once, because they wait for the CPU's oracle more than for the GPU."""
        with ThreadPoolExecutor(max(usable_cores() // 2, 2)) as pool:
            runs, started = [], pool.map(lambda target: self._pytest(target, options), targets)
            for target, run in zip(targets, started, strict=True):
                self._record(target, run, verdict)
                runs.append(run)
        return runs

    def _pytest(self, target: str, options: list[str], seconds: float | None = None) -> PytestRun:
        device = "emulated" if self._is_emulated else "cuda"
        options = [f"--gemm-impl={target}", f"--gemm-device={device}", *options]
        return run_pytest(*options, timeout=self._seconds_left if seconds is None else seconds)

    def _python(self, *arguments: str) -> str | None:
        """Return what it prints, or report the problem and return None."""
        command, seconds = [sys.executable, *arguments], self._seconds_left
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        try:
            done = subprocess.run(
                command, cwd=ROOT, env=environment, capture_output=True, timeout=seconds
            )
        except subprocess.TimeoutExpired as cut:
            self._report(f"it ran out of time:\n{(cut.stdout or b'').decode(errors='replace')}")
            return None
        if done.returncode:
            output = (done.stdout + done.stderr).decode(errors="replace")
            self._report(f"exit code {done.returncode}:\n{output[-_SHOWN_CHARACTERS:]}")
            return None
        return done.stdout.decode(errors="replace")

    def _record(self, target: str, run: PytestRun, verdict: str) -> bool:
        """Return whether the run has the verdict that was expected of it."""
        name, output = target.rpartition("/")[2], run.output[-_SHOWN_CHARACTERS:]
        self._results[self._step][name] = {**vars(run), "output": output}
        is_as_expected = {kernel["verdict"] for kernel in run.kernels} == {verdict}
        if run.timed_out:
            self._report(f"{name} ran out of time after {run.seconds:.0f} s:\n{output}")
        elif not is_as_expected or run.exit_code != (verdict == "failed"):
            self._report(f"{name} should have {verdict}; exit code {run.exit_code}:\n{output}")
        else:
            self._show(f"{name} {verdict}, as it should ({run.seconds:.0f} s)")
        self._save()
        return is_as_expected

    def _show(self, text: str) -> None:
        print(f"{self._step:<10}{text}", flush=True)

    def _report(self, problem: str) -> None:
        self.problems.append(problem)
        self._results["problems"][self._step].append(problem)
        self._show(f"PROBLEM: {problem}")

    def _save(self) -> None:
        self._output.write_text(json.dumps(self._results, indent=1) + "\n", "utf-8")
