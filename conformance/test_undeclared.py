"""A kernel that returns a result for an input has claimed that input, and must be right."""

from collections.abc import Iterator

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.variant import Varies
from pytest_gemm.suite.acceptance import probes
from pytest_gemm.suite.requirement import all_requirements, required
from pytest_gemm.suite.variants import LARGEST_WORK

from . import test_state

LARGEST_REPEATED_WORK = 2**23  # multiply-adds; a larger shape gets only a plain call
LARGEST_BATCH = 512
LARGER_BATCHES = 12
SAMPLED_AT_QUICK = 6  # one case in so many


@required
def test_short_pass(plan: Plan) -> Iterator[Case]:
    """The dtypes, batches and optional flags that the kernel accepts undeclared are right too."""
    if plan.variant is None:
        return
    is_batched = Varies.BATCH in plan.variant.varies
    may_cache = Varies.GRAD_MODE in plan.variant.varies  # as code for inference often does
    plan = plan.quick if plan.variant.is_sampled else plan
    yield from () if is_batched else probes(plan)
    for case in (*_quick_cases(plan, is_batched), *_larger_cases(plan, is_batched)):
        if plan.operation.shapes.batch_size(case.shape) <= LARGEST_BATCH:
            yield case
    yield from test_state.test_after_a_related_call.cases_for(plan) if may_cache else ()


def _quick_cases(plan: Plan, is_batched: bool) -> Iterator[Case]:
    operation = plan.operation
    for test in all_requirements():
        if test is not test_short_pass and not (test.reading or test.promise):
            cases = [
                case
                for case in test.cases_for(plan.quick)
                if operation.counts.multiply_adds(case.shape) <= LARGEST_REPEATED_WORK
                and (operation.shapes.batch_size(case.shape) or not is_batched)
            ]
            is_sampled = plan.is_quick and len(cases) > SAMPLED_AT_QUICK
            yield from cases[::SAMPLED_AT_QUICK] if is_sampled else cases


def _larger_cases(plan: Plan, is_batched: bool) -> Iterator[Case]:
    """These are plain calls, at the sizes where kernels switch to other code."""
    if is_batched:
        larger = sorted(
            plan.shapes.sweep("middle-batches"), key=plan.operation.counts.multiply_adds
        )
        shapes = plan.shapes.sweep("batches") + larger[:LARGER_BATCHES]
    else:
        shapes = plan.shapes.of("mixed", "round", "paths", "large-paths")
    for shape in shapes:
        if plan.operation.counts.multiply_adds(shape) <= LARGEST_WORK:
            yield plan.cases.at(shape, given=plan.optional_roles)
