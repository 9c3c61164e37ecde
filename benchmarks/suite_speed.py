"""Print, as Markdown, whether the suite meets its own targets for speed and memory."""

import argparse
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.history.pytest_run import PytestRun, run_pytest, subject
from pytest_gemm.kernels.kernel import Backend
from pytest_gemm.model.dtypes import parse_dtypes
from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.suite.opening import Suites
from pytest_gemm.timing.machine import hardware

NUMPY = "--gemm-impl=numpy:matmul"
BUDGET = Settings.budget
OVER_BUDGET = 1.25  # what "about the budget" allows


class Row(NamedTuple):
    what: str
    result: str
    target: str
    met: bool


def passing(*options: str) -> PytestRun:
    return run_pytest(*options).expecting("passed")


def within(what: str, seconds: float, limit: float) -> Row:
    return Row(what, f"{seconds:.1f} s", f"at most {limit:g} s", seconds <= limit)


def counted(run: PytestRun) -> str:
    return f"{run.cases['run']:,} calls, {run.cases['left_out']:,} left out, {run.seconds:.1f} s"


def standard() -> Iterator[Row]:
    run, what = passing(NUMPY), "`numpy:matmul`, standard, f32"
    calls, gigabytes = run.cases["run"], run.peak_bytes / 1e9
    yield Row(f"{what}: checked calls", f"{calls:,}", "at least 2,000", calls >= 2000)
    yield within(f"{what}: time", run.seconds, 10)
    yield Row(
        f"{what}: memory with the worker", f"{gigabytes:.2f} GB", "at most 1 GB", 0 < gigabytes <= 1
    )


def quick() -> Iterator[Row]:
    yield within("`numpy:matmul`, quick", passing(NUMPY, "--gemm-level=quick").seconds, 3)


def slow_kernel() -> Iterator[Row]:
    run = passing(subject("triple_loop"))
    met = run.seconds <= OVER_BUDGET * BUDGET and run.cases["left_out"] > 0
    target = f"partial, in at most {OVER_BUDGET * BUDGET:g} s"
    yield Row("a triple loop in Python", counted(run), target, met)


def fingerprint() -> Iterator[Row]:
    settings = Settings(dtypes=tuple(map(parse_dtypes, ["f32", "f64", "f16"])))
    kernel = Suites(Target("numpy:matmul", "numpy:matmul"), settings)
    try:
        for suite in kernel:
            suite.run(suite.requirements[0])  # the worker starts outside the time
            reading = next(one for one in suite.requirements if one.reading)
            started = time.perf_counter()
            result = suite.run(reading)
            seconds = time.perf_counter() - started
            if result.fingerprint is None:
                raise RuntimeError(f"{result.test} measured no fingerprint")
            yield within(f"the fingerprint in {result.dtype}", seconds, 1)
    finally:
        kernel.close()


def diagnosis() -> Iterator[Row]:
    """Against a right kernel's run."""
    usual = passing(subject("right"), "--gemm-dtype=f32").seconds
    for what, name in (
        ("wrong value", "drops_a_ragged_tail"),
        ("crash", "crashes_on_a_ragged_tail"),
    ):
        run = run_pytest(subject(name), "--gemm-dtype=f32").expecting("failed")
        added = run.seconds - usual
        result = f"{run.seconds:.1f} s, against {usual:.1f} s with no bug"
        yield Row(f"a run that diagnoses a {what}", result, "at most 5 s more", added <= 5)


def torch() -> Iterator[Row]:
    run = passing("--gemm-impl=torch:matmul")
    met = run.seconds <= 20 and not run.cases["left_out"]
    yield Row("`torch:matmul`", counted(run), "in full, in at most 20 s", met)


def jax() -> Iterator[Row]:
    run = passing("--gemm-impl=jax.numpy:matmul")
    met = run.cases["run"] >= 700 and run.seconds <= OVER_BUDGET * BUDGET
    target = f"700 calls, in at most {OVER_BUDGET * BUDGET:g} s"
    yield Row("`jax.numpy:matmul`", counted(run), target, met)


def scaling() -> Iterator[Row]:
    def with_shapes(count: int) -> PytestRun:
        sizes = np.random.default_rng(0).integers(1, 128, (count, 3))
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "shapes.txt")
            file.write_text("".join(f"{m}x{n}x{k}\n" for m, n, k in sizes))
            return passing(NUMPY, "--gemm-dtype=f32", f"--gemm-shapes={file}", "--gemm-budget=500")

    few, many = with_shapes(30), with_shapes(300)
    times, memory = many.seconds / few.seconds, many.peak_bytes / max(few.peak_bytes, 1)
    what, whole = "300 shapes against 30", not many.cases["left_out"]
    result = f"{times:.1f}× for {many.cases['run'] / few.cases['run']:.1f}× the calls"
    yield Row(f"{what}: time", result, "at most 12×, in full", times <= 12 and whole)
    yield Row(f"{what}: memory", f"{memory:.2f}×", "at most 1.25×", 0 < memory <= 1.25)


def bench() -> Iterator[Row]:
    run = passing(NUMPY, "--gemm-bench")
    yield within("`--gemm-bench` on `numpy:matmul`, with the suite", run.seconds, 60)
    ours = next(
        one["gflops"] for one in run.kernels[0]["timings"] if one["shape"] == "1024x1024x1024"
    )
    a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
    plain = 2 * 1024**3 / median(timeit.repeat(lambda: a @ b, number=1, repeat=100)) / 1e9
    result = f"{ours:.1f} against {plain:.1f} GFLOP/s"
    yield Row(
        "its rate at 1024³, and a plain loop's", result, "within 10%", abs(ours / plain - 1) <= 0.1
    )


SECTIONS: dict[str, Callable[[], Iterator[Row]]] = {
    "standard": standard,
    "quick": quick,
    "slow-kernel": slow_kernel,
    "fingerprint": fingerprint,
    "diagnosis": diagnosis,
    "torch": torch,
    "jax": jax,
    "scaling": scaling,
    "bench": bench,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    print("| what | measured | target | met |\n|---|---|---|---|", flush=True)
    for name in names:
        if name in ("torch", "jax") and find_spec(name) is None:
            print(f"left out: {name} is not installed", file=sys.stderr)
            continue
        for row in SECTIONS[name]():
            met = "yes" if row.met else "**no**"
            print(f"| {row.what} | {row.result} | {row.target} | {met} |", flush=True)
    print(f"\nOn {hardware(Backend())}.")


if __name__ == "__main__":
    main()
