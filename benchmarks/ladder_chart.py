"""Verify and time the CPU ladder in f32, and draw the manual's chart of it."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from pytest_gemm.model.timing import Timing
from pytest_gemm.report import html_charts
from reference_kernels.cpu import RUNGS

CHART = Path(__file__).parents[1] / "docs" / "images" / "ladder.png"


def measure(kernels: list[str], options: list[str]) -> list[Timing]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [sys.executable, "-m", "pytest", "-q", "--benchmark-quiet", "--gemm-bench"]
        command += [f"--gemm-impl={name}" for name in kernels]
        command += ["--gemm-dtype=f32", "--gemm-level=quick"]
        command += ["--gemm-bench-budget=8", f"--gemm-report={report}", *options]
        if code := subprocess.run(command, cwd=folder).returncode:
            sys.exit(f"pytest exited with {code}, so no chart was drawn")
        document = json.loads(report.read_text("utf-8"))
    return [Timing.from_data(data) for one in document["kernels"] for data in one["timings"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--kernels", nargs="+", default=[f"cpu.{rung}" for rung in RUNGS])
    parser.add_argument("--output", type=Path, default=CHART)
    arguments, options = parser.parse_known_args()
    timings = measure(arguments.kernels, options)
    if not timings:
        sys.exit("nothing was timed, so no chart was drawn")
    with html_charts.style():
        figure = html_charts.ladder(timings)
        figure.suptitle(f"Matrix multiplication in f32 on {timings[0].hardware}", weight="bold")
        figure.savefig(arguments.output, dpi=160)
    print(f"chart: {arguments.output}")


if __name__ == "__main__":
    main()
