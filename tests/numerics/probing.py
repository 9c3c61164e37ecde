"""Runs parts of the suite in this process, with no diagnosis and no regard for the clock."""

from contextlib import contextmanager

from pytest_gemm import fingerprint
from pytest_gemm.model.case_syntax import spell_case
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.settings import Settings, parse_level
from pytest_gemm.suite.api import target_for
from pytest_gemm.suite.opening import Suites
from pytest_gemm.suite.requirement import cases_to_measure
from pytest_gemm.suite.tally import tally

FOREVER = 1e9
NUMERICAL = ("test_precision", "test_special_values", "test_scaling", "test_promises")


@contextmanager
def suites(kernel, level="quick", seed=0, shapes=(), **declaration):
    """Yield a suite for each declared dtype, or for f32 if none is declared."""
    settings = Settings(
        parse_level(level), seed, FOREVER, FOREVER, in_process=True, shapes={"gemm": tuple(shapes)}
    )
    suites = Suites(target_for(kernel, declaration), settings)
    try:
        assert suites, suites.obstacle
        yield suites
    finally:
        suites.close()


def fingerprint_of(kernel, **options):
    with suites(kernel, **options) as (suite,):
        return _measured(suite.session)


def run(kernel, tests=NUMERICAL, **options):
    """Return the first failure of each test whose name has one of these parts, and the tally."""
    failures, result = {}, CheckResult("", "", "")
    with suites(kernel, **options) as (suite,):
        for requirement in suite.requirements:
            if any(part in requirement.name for part in tests):
                failure = _first_failure(suite.session, requirement, result)
                if failure:
                    failures[requirement.name.partition("::")[2]] = failure
    assert result.run, f"nothing was checked in {tests}"
    return failures, result


def failures(kernel, *tests, **options):
    return run(kernel, tests or NUMERICAL, **options)[0]


def _first_failure(session, requirement, result):
    for case in requirement.cases_for(session.plan):
        outcome = session.run(case)
        tally(result, session.plan, outcome)
        if outcome.failed:
            settings = spell_case(case, session.plan.layouts.passed(case))
            return f"{case.shape} {settings}: {outcome.symptom.summary}"
    if requirement.reading:
        finding = requirement.reading(session.plan, _measured(session))
        return finding and finding.message
    return None


def _measured(session):
    return fingerprint.measure(session, session.limit(FOREVER), *cases_to_measure(), suspect=False)
