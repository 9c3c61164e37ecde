"""One run of pytest in a process of its own, as a user makes it."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_POLL_SECONDS = 0.02
_SECONDS_TO_REPORT = 5  # what it has found so far, after SIGTERM


@dataclass(frozen=True)
class PytestRun:
    exit_code: int
    seconds: float
    peak_bytes: int  # of pytest and its worker together; 0 where there is no /proc
    kernels: list[dict[str, Any]]  # as in the JSON report
    output: str
    timed_out: bool = False

    def expecting(self, verdict: str) -> "PytestRun":
        """A time means nothing if the run ended some other way."""
        if {one["verdict"] for one in self.kernels} != {verdict}:
            raise RuntimeError(f"expected the verdict {verdict!r}:\n{self.output}")
        return self

    @property
    def cases(self) -> dict[str, int]:
        return self.kernels[0]["cases"]


def subject(name: str) -> str:
    return f"--gemm-impl={Path(__file__).with_name('subjects.py')}:{name}"


def run_pytest(*options: str, timeout: float = 600) -> PytestRun:
    with tempfile.TemporaryDirectory() as folder:
        report, log = Path(folder, "report.json"), Path(folder, "log")
        command = [sys.executable, "-m", "pytest", "-q", f"--gemm-report={report}", *options]
        started, peak, timed_out = time.perf_counter(), 0, False
        with (
            log.open("wb") as output,
            subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process,
        ):
            while process.poll() is None:
                peak = max(peak, _peak_bytes(process.pid))
                overtime = time.perf_counter() - started - timeout
                if overtime > _SECONDS_TO_REPORT:
                    process.kill()
                elif overtime > 0 and not timed_out:
                    timed_out = True
                    process.terminate()
                time.sleep(_POLL_SECONDS)
        seconds = time.perf_counter() - started
        kernels = json.loads(report.read_text("utf-8"))["kernels"] if report.exists() else []
        printed = log.read_text("utf-8", "replace")
        return PytestRun(process.returncode, seconds, peak, kernels, printed, timed_out)


def _peak_bytes(pid: int) -> int:
    """The high-water marks of a process and its children, summed, so shared pages count twice."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        if fields:
            return 1024 * int(fields[0]) + sum(_peak_bytes(int(child)) for child in children)
    return 0
