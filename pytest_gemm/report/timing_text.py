"""Timings as a table, for the terminal and the HTML page alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pytest_gemm.model.timing import Timing
from pytest_gemm.report.report import KernelReport

NAME_COLUMNS = 3  # the rest are figures
_COUNTED = (
    *("emulated, so counted", "shape", "global sectors", "shared accesses", "bank conflicts"),
    *("barriers", "multiply-adds a byte"),
)


def duration(seconds: float) -> str:
    units = ((1.0, "s"), (1e-3, "ms"))
    size, unit = next((one for one in units if seconds >= one[0]), (1e-6, "µs"))
    return f"{figure(seconds / size)} {unit}"


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if value >= 99.95:
        return f"{value:,.0f}"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{2 - exponent}f}"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}" if share >= 0.001 else "<0.1%"


# For each heading, the attribute that it shows and how.
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "kernel": ("kernel", str),
    "format": ("dtype", str),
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
    """The headings, then a row for each timing. A column that none of them has is left out."""
    columns = []
    for heading, (attribute, as_text) in _COLUMNS.items():
        values = [getattr(timing, attribute) for timing in timings]
        if any(value is not None for value in values):
            columns.append([heading, *("–" if one is None else as_text(one) for one in values)])
    return [list(row) for row in zip(*columns, strict=True)]


def table_lines(timings: Sequence[Timing]) -> Iterator[str]:
    rows = table(timings)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(
            cell.ljust(width) if index < NAME_COLUMNS else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )


def conditions(timings: Sequence[Timing]) -> list[tuple[str, str]]:
    """What a reader needs beside the table, as labelled lines."""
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
    rows = [
        [
            f"{report.name} [{one['dtype']}]",
            one["shape"],
            f"{one['global_load_sectors'] + one['global_store_sectors']:,}",
            f"{one['shared_loads'] + one['shared_stores']:,}",
            f"{one['bank_conflicts']:,}",
            f"{one['barriers']:,}",
            f"{one['multiply_adds_per_byte']:.3g}",
        ]
        for report in reports
        for one in report.counts
    ]
    table = [list(_COUNTED), *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for name, *rest in table
    ]
