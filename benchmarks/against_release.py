"""Time this checkout in turns with an install of an earlier commit, and print the ratios."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.history.pytest_run import PytestRun, run_pytest
from pytest_gemm.kernels.kernel import Dialect
from pytest_gemm.timing.machine import hardware

FIRST_RELEASE = "6af431f"
ROOT = Path(__file__).parents[1]
WHOLE = "--gemm-budget=600"  # so that neither side leaves a case out
ITS_TESTS = ("-k", "not test_workloads and not related_call")  # those that the first release has
NUMPY, CONV = "--gemm-impl=numpy:matmul", "--conv-impl=torch.nn.functional:conv2d"

# What is run, and how many times as fast it should be as the first release.
RUNS = {
    "`numpy:matmul`, standard, its tests": ((NUMPY, *ITS_TESTS), 3),
    "`numpy:matmul`, quick": ((NUMPY, "--gemm-level=quick"), 2),
    "`torch.nn.functional:conv2d`, its tests": ((CONV, *ITS_TESTS), 2),
    "`numpy:matmul`, standard, every test": ((NUMPY,), 1.5),
}


def install(commit: str, folder: Path) -> Path:
    """The package alone, so that both sides share every dependency."""
    source, site = folder / "source", folder / "site"
    subprocess.run(["git", "clone", "-q", str(ROOT), str(source)], check=True)
    subprocess.run(["git", "-C", str(source), "checkout", "-q", commit], check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", str(site)]
    subprocess.run([*pip, str(source)], check=True)
    return site


def in_turns(options: tuple[str, ...], site: Path, rounds: int) -> Iterator[list[PytestRun]]:
    for _ in range(rounds):
        sides = (run_pytest(*options, WHOLE, first_on_path=path) for path in (site, None))
        yield [run.expecting("passed") for run in sides]


def row(name: str, target: float, pairs: list[list[PytestRun]]) -> str:
    ratio = median(old.seconds / new.seconds for old, new in pairs)
    sides = list(zip(*pairs, strict=True))
    seconds = [median(run.seconds for run in side) for side in sides]
    calls = [min(run.cases["run"] for run in side) for side in sides]
    peaks = [max(run.peak_bytes for run in side) / 1e6 for side in sides]
    met = ratio >= target and calls[1] >= calls[0] and peaks[1] <= peaks[0]
    cells = [
        name,
        "{:.1f} → {:.1f}".format(*seconds),
        f"{ratio:.2f}×",
        "{:,} → {:,}".format(*calls),
        "{:.0f} → {:.0f}".format(*peaks),
        f"{target}×: {'met' if met else '**not met**'}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=FIRST_RELEASE)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        site = install(arguments.commit, Path(folder))
        print("| run | seconds | speed-up | calls | peak MB | target |", "|---" * 6 + "|", sep="\n")
        for name, (options, target) in RUNS.items():
            if "torch" in name and find_spec("torch") is None:
                print("left out: torch is not installed", file=sys.stderr)
                continue
            print(row(name, target, list(in_turns(options, site, arguments.rounds))), flush=True)
    print(f"\nOn {hardware(Dialect())}.")


if __name__ == "__main__":
    main()
