"""Renders the HTML report, which is one file with no scripts and no external resources."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.timing import Timing
from pytest_gemm.report import html_charts as charts
from pytest_gemm.report import timing_text
from pytest_gemm.report.report import KernelReport
from pytest_gemm.report.text import declare_options

# The worst status is first. A test that ran at several shapes is shown with its worst status.
_STATUSES = {
    "failed": ("✗", "failed"),
    "known": ("↳", "failed for a cause that another test reports"),
    "xfailed": ("x", "failed as declared"),
    "passed": ("✓", "passed"),
    "skipped": ("–", "skipped"),
}


@dataclass(frozen=True)
class Column:
    """The results of one kernel in one dtype."""

    dtype: str
    report: KernelReport

    @property
    def title(self) -> str:
        return f"{self.report.name} [{self.dtype}]" if self.dtype else self.report.name

    @property
    def verdict(self) -> str:
        """The verdict as the terminal shows it, without the word that the badge already shows."""
        verdict, grounds = self.report.verdict_in_words()
        beyond_the_badge = verdict.lower().removeprefix(self.report.verdict).lstrip(", ")
        return f"{beyond_the_badge}: {grounds}" if beyond_the_badge else grounds


def render(reports: Sequence[KernelReport], seed: int) -> str:
    columns = [
        Column(dtype, part)
        for report in reports
        for dtype, part in list(report.by_dtype()) or [("", report)]
    ]
    timings = [Timing.from_data(data) for report in reports for data in report.timings]
    with charts.style():
        return _template().render(
            reports=reports,
            seed=seed,
            columns=columns,
            statuses=_STATUSES,
            checks=_checks(columns),
            fingerprints=_fingerprints(columns),
            timings=timings,
            ladders=_ladders(timings),
        )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_gemm.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        charts=charts,
        timing_text=timing_text,
        declare_options=declare_options,
    )
    return environment.get_template("report.html")


def _checks(columns: Sequence[Column]) -> dict[str, list[CheckResult | None]]:
    """Return each test's result in each column."""
    order = list(_STATUSES)
    rows: dict[str, list[CheckResult | None]] = defaultdict(lambda: [None] * len(columns))
    for index, column in enumerate(columns):
        for result in column.report.results:
            worst = rows[result.test][index]
            if worst is None or order.index(result.status) < order.index(worst.status):
                rows[result.test][index] = result
    rows.pop("", None)
    return dict(rows)


def _fingerprints(columns: Sequence[Column]) -> dict[str, Any]:
    """Return the columns that have a fingerprint, and the labels of all their rows."""
    described = [
        (column, dict(column.report.rows())) for column in columns if column.report.fingerprint
    ]
    labels = dict.fromkeys(label for _, rows in described for label in rows)
    return {"described": described, "labels": list(labels)}


def _ladders(timings: Sequence[Timing]) -> dict[str, list[Timing]]:
    """Return the groups of timings that can share a chart, by the chart's title."""
    groups = defaultdict(list)
    for timing in timings:
        groups[f"{timing.operation} in {timing.dtype}, on {timing.hardware}"].append(timing)
    return dict(groups)
