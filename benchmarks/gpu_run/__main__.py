"""Runs everything that needs a GPU, on a machine that may be offline and lent for minutes.

It exits with 0 only if every step that was asked for did its work and found no problem.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu_run import installation

STEPS = ("tests", "faults", "mma", "suite", "libraries", "bench")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_run", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"among {', '.join(STEPS)}")
    parser.add_argument(
        "--wheels", type=Path, help="install this tree and these wheels for the run"
    )
    parser.add_argument("--output", type=Path, default=Path("gpu-results.json"))
    parser.add_argument("--seconds", type=float, default=540, help="the limit for all the steps")
    parser.add_argument("--kernels", default="gpu.*", help="a pattern of the ladder's kernels")
    parser.add_argument("--emulate", action="store_true", help="rehearse without a GPU")
    parser.add_argument("--table", action="store_true", help="print the table of an earlier run")
    parser.add_argument("--installed", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [step for step in arguments.steps if step not in STEPS]:
        parser.error(f"there is no step {unknown[0]!r}; choose among {', '.join(STEPS)}")
    try:
        if arguments.wheels and not arguments.installed:
            with tempfile.TemporaryDirectory() as folder:
                environment = installation.install(arguments.wheels, Path(folder))
                again = [sys.executable, "-m", __package__, *sys.argv[1:], "--installed"]
                return subprocess.run(again, env=environment).returncode
        installation.verify()
        return _print_table(arguments.output) if arguments.table else _run(arguments)
    except (installation.NotReady, OSError, json.JSONDecodeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


def _print_table(output: Path) -> int:
    from benchmarks.gpu_run.speeds import table

    print(*table(json.loads(output.read_text("utf-8"))), sep="\n")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    """The package is imported only here, once it is known to have what it needs."""
    from benchmarks.gpu_run.steps import Run

    run = Run(arguments.output, arguments.seconds, arguments.kernels, arguments.emulate)
    for step in arguments.steps or STEPS:
        if arguments.steps or run.can_do(step):
            run.do(step)
        else:
            print(f"{step:<10}skipped: it needs a GPU")
    print(f"{len(run.problems)} problems; the results are in {arguments.output}")
    return 1 if run.problems else 0


if __name__ == "__main__":
    sys.exit(main())
