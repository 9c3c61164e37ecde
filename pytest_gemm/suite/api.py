"""The suite without pytest."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

from pytest_gemm.adapters.registry import resolve
from pytest_gemm.model.declaration_syntax import parse_declaration
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.model.settings_syntax import parse_level, parse_seconds, parse_seed
from pytest_gemm.reporting.report import KernelReport
from pytest_gemm.suite.subject import Subject


def check(
    function: Callable[..., Any] | str,
    /,
    *,
    level: str = "standard",
    seed: int | str = 0,
    budget: float = Settings.budget,
    timeout: float = Settings.timeout,
    in_process: bool = False,
    **declaration: Any,
) -> KernelReport:
    """Run the suite on a callable or a target, under the given declaration keys.

    The report has `.passed`, `.findings` and `.fingerprint`, and prints as pytest's summary does.
    """
    settings = Settings(
        parse_level(level),
        parse_seed(seed),
        parse_seconds("budget", budget),
        parse_seconds("timeout", timeout),
        in_process,
    )
    return examine(target_for(function, declaration, in_process), settings)


def examine(target: Target, settings: Settings) -> KernelReport:
    subject = Subject(target, settings)
    report = KernelReport(target.name, settings.seed, level=settings.level.name.lower())
    try:
        report.results += [subject.obstacle] if subject.obstacle else []
        for examination in subject.examinations:
            report.results += [subject.run(examination, one) for one in examination.requirements]
        report.results += subject.stale_xfails()
    finally:
        subject.close()
    return report


def target_for(
    function: Callable[..., Any] | str, declaration: dict[str, Any], in_process: bool = False
) -> Target:
    parse_declaration(declaration)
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
    try:
        return replace(target, pickled=cloudpickle.dumps(function))
    except Exception as error:
        raise UsageError(
            f"{name} cannot be sent to the worker process ({error}); name it as 'module:function'"
        ) from None
