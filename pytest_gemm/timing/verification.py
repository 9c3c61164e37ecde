"""Verifies a kernel in its worker, which must happen before the kernel is timed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.shapes import Shape
from pytest_gemm.runner.wording import SUITE_PATH
from pytest_gemm.suite.requirement import required
from pytest_gemm.suite.suite import Suite

TEST = "test_speed.py::test_speed"
_CALLS_TO_TRY = 2


def rest_of_the_suite(suite: Suite, done: Sequence[CheckResult]) -> list[CheckResult]:
    """Run the tests that have no result yet, such as those that were deselected."""
    seen = {result.test for result in done if result.dtype == suite.plan.dtypes.name}
    missing = [requirement for requirement in suite.requirements if requirement.name not in seen]
    if missing:
        suite.select(missing)
    return [suite.run(requirement) for requirement in missing]


def check_at(suite: Suite, shape: Shape) -> CheckResult:
    """Check one shape exactly, on integers. The bound for real data could hide a lost product."""

    def test_speed(plan: Plan) -> Iterator[Case]:
        yield plan.cases.at(shape)

    result = suite.run(required(test_speed))
    return replace(result, test=TEST, test_id=test_id(suite, shape))


def test_id(suite: Suite, shape: Shape) -> str:
    return f"{SUITE_PATH}/{TEST}[{suite.name}-{suite.plan.dtypes}-{shape}]"


def first_failure(results: Iterable[CheckResult]) -> CheckResult | None:
    """Return the first failed result. An xfailed one counts, since the kernel is still wrong."""
    return next((result for result in results if result.finding or result.status == "failed"), None)


def why_not_timed(results: Iterable[CheckResult]) -> str | None:
    """Return why a kernel with these results may not be timed, or None if it may be."""
    failure = first_failure(results)
    if failure is None:
        return None
    kind = f" ({failure.finding.kind})" if failure.finding else ""
    return f"{failure.kernel} fails {failure.test}{kind}"


def is_affordable(suite: Suite, shape: Shape, seconds: float) -> bool:
    """Return whether one call is sure to finish within this time."""
    limit = suite.session.limit(seconds * _CALLS_TO_TRY)
    suite.session.approach(shape, limit, _CALLS_TO_TRY)
    suite.forget()
    return suite.session.limit(seconds).has_room(shape)
