"""Provides `check`, which runs the suite without pytest."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_gemm.kernels.registry import resolve
from pytest_gemm.kernels.sending import pack
from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.settings import (
    Settings,
    Target,
    parse_budget,
    parse_level,
    parse_seconds,
    parse_seed,
)
from pytest_gemm.report.report import KernelReport
from pytest_gemm.suite.opening import Suites


def check(
    function: Callable[..., Any] | str,
    /,
    *,
    level: str = "standard",
    seed: int | str = 0,
    budget: float | None = None,
    timeout: float = Settings.timeout,
    in_process: bool = False,
    complete: bool = False,
    **declaration: Any,
) -> KernelReport:
    """Run the suite on a callable or a target, under the given declaration keys.

    The report is true only if the kernel passed. It has `.verdict`, `.findings`, `.not_checked` and
    `.fingerprint`, and prints as pytest's summary does. A `budget` in seconds accepts a partial
    run, unless `complete` is set too.
    """
    settings = Settings(
        parse_level(level),
        parse_seed(seed),
        parse_budget(budget),
        parse_seconds("timeout", timeout),
        in_process,
        complete,
    )
    return examine(target_for(function, declaration, settings.in_process), settings)


def examine(target: Target, settings: Settings) -> KernelReport:
    """Run every test on a target, and return the report."""
    suites, report = Suites(target, settings), KernelReport.under(target.name, settings)
    try:
        if suites.obstacle:
            report.results.append(suites.obstacle)
        for suite in suites.all:
            for requirement in suite.requirements:
                report.results.append(result := suite.run(requirement))
                if result.time_warning:
                    logging.getLogger("pytest_gemm").warning(result.time_warning)
                if suite.was_interrupted:
                    raise KeyboardInterrupt
        report.results += suites.stale_xfails()
    finally:
        suites.close()
    report.fail_stale_causes()
    return report


def target_for(
    function: Callable[..., Any] | str, declaration: dict[str, Any], in_process: bool = False
) -> Target:
    """Return the target for a callable or for a kernel's name. Raises `UsageError`."""
    parse_declaration(declaration)  # A bad key is reported before a worker is started.
    if isinstance(function, str):
        targets = resolve([("gemm", function)], declaration, Path.cwd())
        if len(targets) > 1:
            raise UsageError(f"{function!r} matches {len(targets)} kernels; name one")
        return replace(targets[0], by_pattern=False)
    if not callable(function):
        raise UsageError(f"expected a callable or a target, not a {type(function).__name__}")
    name = getattr(function, "__qualname__", None) or type(function).__name__
    target = Target(name.rpartition("<locals>.")[2], name, declaration, directory=os.getcwd())
    if in_process:
        return replace(target, function=function)
    return replace(target, pickled=pack(function, name))
