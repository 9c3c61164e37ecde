"""What a kernel must pass, in its worker, before it is timed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pytest_gemm.checks.plan import Plan
from pytest_gemm.checks.requirement import required
from pytest_gemm.diagnosis.rerun import SUITE_PATH
from pytest_gemm.model.case import Case
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.shapes import Shape
from pytest_gemm.suite.examination import Examination

TEST = "test_speed.py::test_speed"


def rest_of_the_suite(examination: Examination, done: Sequence[CheckResult]) -> list[CheckResult]:
    """Run whichever of its tests have no result yet, such as those that were deselected."""
    seen = {one.test for one in done if one.dtype == examination.plan.formats.name}
    missing = [one for one in examination.requirements if one.name not in seen]
    if missing:
        examination.select(missing)
    return [examination.run(requirement) for requirement in missing]


def check_at(examination: Examination, shape: Shape) -> CheckResult:
    """Exactly, on integers: at a large shape, the bound for real data can hide a lost term."""

    def test_speed(plan: Plan) -> Iterator[Case]:
        yield plan.case(shape)

    result = examination.run(required(test_speed))
    return replace(result, test=TEST, test_id=test_id(examination, shape))


def test_id(examination: Examination, shape: Shape) -> str:
    return f"{SUITE_PATH}/{TEST}[{examination.kernel_name}-{examination.plan.formats}-{shape}]"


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


def is_affordable(examination: Examination, shape: Shape, seconds: float) -> bool:
    """Whether one call is sure to end in this time."""
    examiner = examination.examiner
    affordable = examiner.can_afford(examiner.plan.case(shape), seconds)
    examiner.answer_key.forget()
    return affordable
