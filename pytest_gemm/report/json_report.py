"""The JSON report. Fields may be added within a format; none is renamed or removed."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pytest_gemm.report.report import KernelReport

FORMAT = 1


def render(reports: Sequence[KernelReport], seed: int) -> str:
    document = {"format": FORMAT, "seed": seed, "kernels": [_kernel(one) for one in reports]}
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _kernel(report: KernelReport) -> dict[str, Any]:
    formats = {dtype: part for dtype, part in report.by_format() if dtype}
    return {
        "name": report.name,
        "verdict": report.verdict,
        "level": report.level,
        "partial": report.partial,
        "finished": report.finished,
        "to_finish": report.to_finish,
        "untried_parameters": report.untried,
        "cases": report.cases,
        "findings": [asdict(finding) for finding in report.findings],
        "fingerprint": {dtype: asdict(one) for dtype, one in report.fingerprint.items()},
        "formats": {dtype: _format(part) for dtype, part in formats.items()},
        "tests": [
            {
                key: getattr(one, key)
                for key in ("test", "test_id", "dtype", "status", "reason", "run", "left_out")
            }
            for one in report.results
            if one.test or not one.is_short_pass
        ],
        "not_checked": report.not_checked,
        "notes": report.notes,
        "timings": report.timings,
        "counts": report.counts,
    }


def _format(report: KernelReport) -> dict[str, Any]:
    return {
        "verdict": report.verdict,
        "cases": report.cases,
        "largest_error": max((error for _, error, _ in report.rounding_errors), default=None),
        "sensitivity": asdict(report.sensitivity),
    }
