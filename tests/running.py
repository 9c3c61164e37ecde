"""Runs only as much of the suite as a test needs."""

from contextlib import closing
from pathlib import Path

from pytest_gemm.model.settings import Level, Settings, Target
from pytest_gemm.report.report import KernelReport
from pytest_gemm.runner.opening import open_kernel
from pytest_gemm.suite.api import target_for
from pytest_gemm.suite.opening import Suites

ROOT = Path(__file__).parents[1]


def opened(spec, **keys):
    """Return the kernel that a target names, loaded in this process."""
    return open_kernel(Target(spec, spec, keys))


def suites_for(function, settings=None, **declaration):
    chosen = Settings(**{"level": Level.QUICK, "budget": 3600.0, **(settings or {})})
    return closing(Suites(target_for(function, declaration), chosen))


def _selected(suites, words):
    """Yield the tests that have one of these words in their names, or all of them."""
    assert suites.obstacle is None, suites.obstacle
    for suite in suites:
        for requirement in suite.requirements:
            if not words or any(word in requirement.name for word in words):
                yield suite, requirement


def run(function, *words, **options):
    with suites_for(function, **options) as suites:
        results = [suite.run(requirement) for suite, requirement in _selected(suites, words)]
    return KernelReport(suites.target.name, 0, results)


def outcomes(function, *words, **options):
    """Yield the outcome of each case, with no diagnosis and no fingerprint."""
    with suites_for(function, **options) as suites:
        for suite, requirement in _selected(suites, words):
            session = suite.session
            yield from session.outcomes(dict.fromkeys(requirement.cases_for(session.plan)))


def first_failure(function, *words, **options):
    with closing(outcomes(function, *words, **options)) as every:
        return next((outcome for outcome in every if outcome.failed), None)


def kinds(report):
    return [finding.kind for finding in report.findings]
