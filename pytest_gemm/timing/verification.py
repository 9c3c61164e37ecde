"""What a kernel must pass, in its worker, before it is timed."""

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
    """Run whichever of its tests have no result yet, such as those that were deselected."""
    seen = {one.test for one in done if one.dtype == suite.plan.formats.name}
    missing = [one for one in suite.requirements if one.name not in seen]
    if missing:
        suite.select(missing)
    return [suite.run(requirement) for requirement in missing]


def check_at(suite: Suite, shape: Shape) -> CheckResult:
    """Exactly, on integers: at a large shape, the bound for real data can hide a lost term."""

    def test_speed(plan: Plan) -> Iterator[Case]:
        yield plan.cases.at(shape)

    result = suite.run(required(test_speed))
    return replace(result, test=TEST, test_id=test_id(suite, shape))


def test_id(suite: Suite, shape: Shape) -> str:
    return f"{SUITE_PATH}/{TEST}[{suite.name}-{suite.plan.formats}-{shape}]"


def first_fault(results: Iterable[CheckResult]) -> CheckResult | None:
    """A failure that was declared with `xfail` counts too: the kernel is no less wrong."""
    return next((one for one in results if one.finding or one.status == "failed"), None)


def objection(results: Iterable[CheckResult]) -> str | None:
    """Why a kernel with these results gets no figure."""
    fault = first_fault(results)
    if fault is None:
        return None
    kind = f" ({fault.finding.kind})" if fault.finding else ""
    return f"{fault.kernel} fails {fault.test}{kind}"


def is_affordable(suite: Suite, shape: Shape, seconds: float) -> bool:
    """Whether one call is sure to end in this time."""
    limit = suite.session.limit(seconds * _CALLS_TO_TRY)
    suite.session.approach(shape, limit, _CALLS_TO_TRY)
    suite.forget()
    return suite.session.limit(seconds).has_room(shape)
