"""Presents timings as a table, for both the terminal and the HTML report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pytest_gemm.model.timing import Timing
from pytest_gemm.report.report import KernelReport

_NAME_COLUMNS = 3  # The columns after these hold numbers.
_COUNT_HEADINGS = (
    "emulated, so counted",
    "shape",
    "global sectors",
    "shared accesses",
    "bank conflicts",
    "barriers",
    "multiply-adds a byte",
)


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{figure(seconds)} s"
    if seconds >= 1e-3:
        return f"{figure(seconds / 1e-3)} ms"
    return f"{figure(seconds / 1e-6)} µs"


def figure(value: float) -> str:
    """Return a number with three significant digits, and without an exponent."""
    if value >= 99.95:
        return f"{value:,.0f}"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{2 - exponent}f}"


def _percent(share: float) -> str:
    if share < 0.001:
        return "<0.1%"
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"


# Each heading has the attribute of `Timing` that it shows, and a function that formats it.
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "kernel": ("kernel", str),
    "dtype": ("dtype", str),
    "shape": ("shape", str),
    "time": ("seconds", duration),
    "spread": ("spread", _percent),
    "with transfers": ("seconds_with_transfers", duration),
    "GFLOP/s": ("gflops", figure),
    "GB/s": ("gbs", figure),
    "× baseline": ("speed_against_baseline", figure),
    "of roofline": ("share_of_roofline", _percent),
    "simulated cycles": ("simulated_cycles", "{:,}".format),
    "simulated utilisation": ("simulated_utilisation", _percent),
}


def table(timings: Sequence[Timing]) -> list[list[str]]:
    """Return the headings, and then a row for each timing. Empty columns are left out."""
    columns = []
    for heading, (attribute, as_text) in _COLUMNS.items():
        values = [getattr(timing, attribute) for timing in timings]
        if any(value is not None for value in values):
            columns.append(
                [heading, *("–" if value is None else as_text(value) for value in values)]
            )
    return [list(row) for row in zip(*columns, strict=True)]


def table_lines(timings: Sequence[Timing]) -> Iterator[str]:
    return _aligned(table(timings), _NAME_COLUMNS)


def _aligned(rows: Sequence[Sequence[str]], name_columns: int) -> Iterator[str]:
    """Yield each row as a line, with names aligned to the left and numbers to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(
            cell.ljust(width) if index < name_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )


def conditions(timings: Sequence[Timing]) -> list[tuple[str, str]]:
    """Return labelled lines on the hardware, threads, baseline and roofline behind a table."""
    lines = [line for timing in timings for line in _conditions_of(timing)]
    labels = list(dict.fromkeys(label for label, _ in lines))
    return sorted(dict.fromkeys(lines), key=lambda line: labels.index(line[0]))


def _conditions_of(timing: Timing) -> Iterator[tuple[str, str]]:
    yield "hardware", timing.hardware
    if timing.threads:
        yield "threads", ", ".join(f"{pool} {count}" for pool, count in timing.threads.items())
    if timing.baseline:
        yield "baseline", f"for {timing.dtype}, {timing.baseline}; above 1 is faster than it"
    if roof := timing.roofline:
        limits = f"{figure(roof.peak_gflops)} GFLOP/s and {figure(roof.bandwidth_gbs)} GB/s"
        yield "roofline", f"for {timing.dtype} on {timing.device}, {limits} ({roof.method})"
    if timing.simulated_cycles is not None:
        yield "simulated", "cycles and utilisation are the array's; time is the simulator's own"


def count_lines(reports: Iterable[KernelReport]) -> list[str]:
    """Return the table of memory traffic that emulated kernels get instead of timings."""
    rows = [
        [
            f"{report.name} [{counts['dtype']}]",
            counts["shape"],
            f"{counts['global_load_sectors'] + counts['global_store_sectors']:,}",
            f"{counts['shared_loads'] + counts['shared_stores']:,}",
            f"{counts['bank_conflicts']:,}",
            f"{counts['barriers']:,}",
            f"{counts['multiply_adds_per_byte']:.3g}",
        ]
        for report in reports
        for counts in report.counts
    ]
    return list(_aligned([_COUNT_HEADINGS, *rows], name_columns=1)) if rows else []
