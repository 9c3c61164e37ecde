"""A finding as a few plain lines."""

import math
import shlex
from collections.abc import Iterator, Sequence

from pytest_gemm.model.results import CheckResult, Finding

_LONGEST_INLINE_SCRIPT = 22  # lines


def headline(kernel: str, finding: Finding) -> str:
    dtype = f" [{finding.dtype}]" if finding.dtype else ""
    return f"{kernel}{dtype}  {finding.kind}: {printable(finding.message)}"


def finding_lines(kernel: str, finding: Finding) -> Iterator[str]:
    yield headline(kernel, finding)
    script = finding.script.splitlines()
    if len(script) > _LONGEST_INLINE_SCRIPT or any(len(line) > 160 for line in script):
        script = ["too long to print; --gemm-report=FILE.json holds it"]
    rows = {
        "smallest case": [finding.case],
        "fails when": [finding.condition],
        "fails at": [", ".join(finding.fails_at)],
        "passes at": [", ".join(finding.passes_at)],
        "note": finding.notes,
        "errors": [finding.map_caption, *finding.error_map],
        "output": finding.output.splitlines(),
        "try": [finding.command],
        "if intended": [declare_options(finding.declaration)],
        "cause": [finding.cause if finding.case else ""],
        "rerun": [finding.rerun],
        "script": script,
    }
    for label, lines in rows.items():
        for index, line in enumerate(filter(None, lines)):
            yield f"  {'' if index else label:<15} {printable(line)}"


def printable(line: str) -> str:
    """A kernel's output must not steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)


def declare_options(declaration: str) -> str:
    return " ".join(f"--gemm-declare {shlex.quote(one)}" for one in declaration.split())


def options_to_finish(results: Sequence[CheckResult]) -> str:
    """Under which nothing would have been left out. The estimates err on the long side."""
    budget = max((one.budget_needed for one in results), default=0)
    timeout = max((one.timeout_needed for one in results), default=0)
    options = {"--gemm-budget": budget, "--gemm-timeout": timeout}
    return " ".join(
        f"{name}={_rounded_up(seconds)}" for name, seconds in options.items() if seconds
    )


def _rounded_up(seconds: float) -> int:
    unit = int(10 ** max(math.floor(math.log10(seconds)) - 1, 0))
    return math.ceil(seconds / unit) * unit
