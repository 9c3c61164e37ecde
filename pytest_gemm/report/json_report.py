"""Renders the JSON report. Within one `format` number, fields are never renamed or removed."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pytest_gemm.report.report import KernelReport

_SCHEMA_VERSION = 1
_TEST_FIELDS = ("test", "test_id", "dtype", "status", "reason", "run", "left_out")


def render(reports: Sequence[KernelReport], seed: int) -> str:
    document = {"format": _SCHEMA_VERSION, "seed": seed, "kernels": list(map(_kernel, reports))}
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _kernel(report: KernelReport) -> dict[str, Any]:
    by_dtype = {dtype: part for dtype, part in report.by_dtype() if dtype}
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
        "fingerprint": {dtype: asdict(seen) for dtype, seen in report.fingerprint.items()},
        "formats": {dtype: _of_one_dtype(part) for dtype, part in by_dtype.items()},
        "tests": [
            {key: getattr(result, key) for key in _TEST_FIELDS}
            for result in report.results
            if result.test or not result.is_short_pass
        ],
        "not_checked": report.not_checked,
        "notes": report.notes,
        "timings": report.timings,
        "counts": report.counts,
    }


def _of_one_dtype(report: KernelReport) -> dict[str, Any]:
    return {
        "verdict": report.verdict,
        "cases": report.cases,
        "largest_error": max((error for _, error, _ in report.rounding_errors), default=None),
        "sensitivity": asdict(report.sensitivity),
    }
