"""Presents a finding as plain text."""

import math
import shlex
from collections.abc import Iterator, Sequence

from pytest_gemm.model.results import CheckResult, Finding

_LONGEST_INLINE_SCRIPT = 22  # lines
_WIDEST_INLINE_SCRIPT = 160  # characters


def headline(kernel: str, finding: Finding) -> str:
    dtype = f" [{finding.dtype}]" if finding.dtype else ""
    return f"{kernel}{dtype}  {finding.kind}: {printable(finding.message)}"


def finding_lines(kernel: str, finding: Finding) -> Iterator[str]:
    yield headline(kernel, finding)
    script = finding.script.splitlines()
    is_too_wide = any(len(line) > _WIDEST_INLINE_SCRIPT for line in script)
    if is_too_wide or len(script) > _LONGEST_INLINE_SCRIPT:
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
    """Return a line with its control characters escaped, so that it cannot affect the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)


def declare_options(declaration: str) -> str:
    """Return the command-line options for some `KEY=VALUE` words."""
    return " ".join(f"--gemm-declare {shlex.quote(word)}" for word in declaration.split())


def options_to_finish(results: Sequence[CheckResult]) -> str:
    """Return the options under which no case would have been left out. They are generous."""
    budget = max((result.budget_needed for result in results), default=0)
    timeout = max((result.timeout_needed for result in results), default=0)
    options = {"--gemm-budget": budget, "--gemm-timeout": timeout}
    return " ".join(
        f"{name}={_rounded_up(seconds)}" for name, seconds in options.items() if seconds
    )


def _rounded_up(seconds: float) -> int:
    """Return a number of seconds, rounded up to two significant digits."""
    unit = int(10 ** max(math.floor(math.log10(seconds)) - 1, 0))
    return math.ceil(seconds / unit) * unit
