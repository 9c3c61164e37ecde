"""Checks the installed libraries, and writes what it finds to docs/libraries.md."""

import argparse
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import pytest_gemm
from pytest_gemm.model.results import Fingerprint
from pytest_gemm.report.report import KernelReport

DOCS = Path(__file__).resolve().parent
SYSTEM = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "")
_DECLARED = re.compile(r"^(\w+) = kernel\(|^@kernel\(.*?^def (\w+)", re.MULTILINE | re.DOTALL)
BUDGET = 3600  # seconds, so that nothing is left out however busy the machine is

FINGERPRINT_COLUMNS = {
    "operand_bits": "operand bits",
    "accumulator_bits": "sum bits",
    "fma": "FMA",
    "order": "order",
    "deterministic": "deterministic",
    "batch_invariant": "batch-invariant",
    "subnormal_inputs": "subnormals",
    "zero_times_nan": "0·NaN is NaN",
}

PAGE = """\
# Real libraries

`{command}` writes this page. Each library is tested unmodified, at the `{level}` level, with
seed 0; a pass has no case left out. The machine: {machine}.
Fingerprints depend on the processor, since libraries choose their code by it.

## Verdicts

{verdicts}

Each failure is a defect that [a standalone script confirms](defects.md).
{absent}
## Fingerprints

A dash means that it could not be observed.

{fingerprints}
"""
# It has a command of its own, since the rest needs libraries that few machines have.
QUANTISED = """\
## Quantised and grouped

`python docs/make_libraries.py --quantised --level={level}` writes this section, from the
declarations in [examples/quantised](../examples/quantised). The machine: {machine}.
Each failure is [confirmed by a direct call](defects.md).

{verdicts}
"""


@dataclass(frozen=True)
class Library:
    name: str
    version: str | None  # None if it is not installed
    target: str
    dtypes: str | None = None  # in place of those that were asked for
    environment: dict[str, str] = field(default_factory=dict)


def python_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def from_debian(name: str, package: str, file: str, **environment: str) -> Library:
    version = None
    if (SYSTEM / file).is_file():
        query = ["dpkg-query", "--show", "--showformat=${source:Upstream-Version}", package]
        version = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    return Library(name, version, str(SYSTEM / file), environment=environment)


def libraries(mkl: Path | None) -> Iterator[Library]:
    yield Library("`numpy:matmul`", python_version("numpy"), "numpy:matmul")
    yield Library("`torch:matmul`", python_version("torch"), "torch:matmul")
    yield Library("`jax.numpy:matmul`", python_version("jax"), "jax.numpy:matmul", "f32")
    yield from_debian("Netlib, 32-bit integers", "libblas3", "blas/libblas.so.3")
    yield from_debian("Netlib, 64-bit integers", "libblas64-3", "blas64/libblas64.so.3")
    yield from_debian("OpenBLAS", "libopenblas0-pthread", "openblas-pthread/libopenblas.so.0")
    yield from_debian("ATLAS", "libatlas3-base", "atlas/libblas.so.3")
    yield from_debian("GSL", "libgslcblas0", "libgslcblas.so.0")
    if mkl:
        installed = importlib.metadata.distributions(
            name="mkl", path=[str(site) for site in mkl.parent.glob("python*/site-packages")]
        )
        version = next((one.version for one in installed), "unknown")
        yield Library("MKL", version, str(mkl))
    blis = "libblis4-openmp", "blis-openmp/libblis.so.4"
    yield from_debian("BLIS", *blis)
    if "avx2" in cpu_info().split():
        yield from_debian("BLIS, Haswell kernels", *blis, BLIS_ARCH_TYPE="3")
    example = f"{DOCS.parent}/examples/triton_kernel.py:matmul"
    interpreted = {"TRITON_INTERPRET": "1"}
    yield Library("Triton's interpreter", python_version("triton"), example, "bf16", interpreted)


def cpu_info() -> str:
    file = Path("/proc/cpuinfo")
    return file.read_text() if file.is_file() else ""


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", cpu_info())
    widest = next((f", {one}" for one in ("avx512f", "avx2") if one in cpu_info().split()), "")
    return f"{model[1] if model else 'a processor'} ({platform.machine()}{widest})"


def check(library: Library, level: str, dtypes: str) -> KernelReport:
    with patch.dict(os.environ, library.environment):
        keys = {"dtypes": library.dtypes or dtypes} if dtypes else {}
        report = pytest_gemm.check(library.target, level=level, budget=BUDGET, **keys)
    print(report, file=sys.stderr)
    if report.passed and report.cases["left_out"]:
        sys.exit(f"{library.name} was too slow for some cases; run this on a quieter machine")
    return report


def verdict_row(library: Library, dtype: str, report: KernelReport) -> list[object]:
    findings = "; ".join(f"{one.kind}: {one.message}" for one in report.findings)
    settings = " ".join(f"`{key}={value}`" for key, value in library.environment.items())
    verdict = f"**failed**, {findings}" if findings else report.verdict
    return [library.name, library.version, settings, dtype, verdict, f"{report.cases['run']:,}"]


def fingerprint_row(library: Library, dtype: str, fingerprint: Fingerprint) -> list[object]:
    return [library.name, dtype, *(fingerprint[key] for key in FINGERPRINT_COLUMNS)]


def table(headings: list[str], rows: list[list[object]]) -> str:
    def text(cell: object) -> str:
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        return "–" if cell is None else str(cell).replace("|", "\\|")

    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(text, line))} |" for line in lines)


def page(mkl: Path | None, level: str, dtypes: str) -> str:
    verdicts, fingerprints, absent = [], [], []
    for library in libraries(mkl):
        if library.version is None:
            absent.append(library.name)
            continue
        for dtype, report in check(library, level, dtypes).by_dtype():
            verdicts.append(verdict_row(library, dtype, report))
            if dtype in report.fingerprint:
                fingerprints.append(fingerprint_row(library, dtype, report.fingerprint[dtype]))
    options = f"--level={level} --dtypes={dtypes}" + (f" --mkl=PATH/{mkl.name}" if mkl else "")
    return PAGE.format(
        command=f"python docs/make_libraries.py {options}",
        level=level,
        machine=machine(),
        verdicts=table(["library", "version", "run with", "format", "verdict", "calls"], verdicts),
        absent=f"Not installed: {'; '.join(absent)}.\n" if absent else "",
        fingerprints=table(["library", "format", *FINGERPRINT_COLUMNS.values()], fingerprints),
    )


def routines() -> Iterator[Library]:
    for file in sorted((DOCS.parent / "examples" / "quantised").glob("in_*.py")):
        package = file.stem.removeprefix("in_")
        for first, second in re.findall(_DECLARED, file.read_text("utf-8")):
            name = first or second
            yield Library(f"{package} `{name}`", python_version(package), f"{file}:{name}")


def quantised_section(level: str) -> str:
    rows = [
        verdict_row(library, dtype, report)
        for library in routines()
        if library.version
        for dtype, report in check(library, level, "").by_dtype()
    ]
    headings = ["routine", "version", "format", "verdict", "calls"]
    verdicts = table(headings, [[*row[:2], *row[3:]] for row in rows])
    return QUANTISED.format(level=level, machine=machine(), verdicts=verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mkl", type=Path, help="libmkl_rt, from `pip install mkl` in any venv")
    parser.add_argument("--level", default="standard")
    parser.add_argument("--dtypes", default="f32", help="such as f32,f64,c64,c128")
    parser.add_argument("--quantised", action="store_true", help="write that section alone")
    options, file = parser.parse_args(), DOCS / "libraries.md"
    plain, *quantised = re.split("(?=## Quantised)", file.read_text("utf-8"))
    if options.quantised:
        quantised = [quantised_section(options.level)]
    else:
        plain = page(options.mkl, options.level, options.dtypes)
    file.write_text("\n".join([plain.rstrip() + "\n", *quantised]), "utf-8")


if __name__ == "__main__":
    main()
