"""A kernel that returns a result for an undeclared input must return the correct result.

Such an input is a *variant*: another dtype, batch axes, or another value of an optional flag. Each
variant that the kernel accepts gets a *short pass*, which is the quick cases of the other tests and
a few larger shapes.
"""

from collections.abc import Iterator

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.variant import Varies
from pytest_gemm.suite.acceptance import first_cases
from pytest_gemm.suite.requirement import all_requirements, required
from pytest_gemm.suite.variants import LARGEST_WORK

from . import test_state

LARGEST_QUICK_WORK = 2**23  # multiply-adds; a larger shape gets only a plain call
LARGEST_BATCH = 512
LARGER_BATCHED_SHAPES = 12
QUICK_SAMPLING_STEP = 6  # The quick level runs every sixth case.


@required
def test_short_pass(plan: Plan) -> Iterator[Case]:
    """The undeclared dtypes, batches and optional flags that the kernel accepts are correct."""
    variant = plan.variant
    if variant is None:
        return
    if variant.is_sampled:
        plan = plan.quick
    is_batched = Varies.BATCH in variant.varies
    if not is_batched:
        yield from first_cases(plan)
    for case in (*_quick_cases(plan, is_batched), *_larger_cases(plan, is_batched)):
        if plan.operation.shapes.batch_size(case.shape) <= LARGEST_BATCH:
            yield case
    if Varies.GRAD_MODE in variant.varies:  # Code for inference often caches its weights.
        yield from test_state.test_after_a_related_call.cases_for(plan)


def _quick_cases(plan: Plan, is_batched: bool) -> Iterator[Case]:
    """Yield the small cases that the other required tests have at the quick level."""
    operation = plan.operation
    for test in all_requirements():
        if test is test_short_pass or test.reading or test.promise:
            continue
        cases = [
            case
            for case in test.cases_for(plan.quick)
            if operation.counts.multiply_adds(case.shape) <= LARGEST_QUICK_WORK
        ]
        if is_batched:
            cases = [case for case in cases if operation.shapes.batch_size(case.shape)]
        if plan.is_quick and len(cases) > QUICK_SAMPLING_STEP:
            cases = cases[::QUICK_SAMPLING_STEP]
        yield from cases


def _larger_cases(plan: Plan, is_batched: bool) -> Iterator[Case]:
    """Yield plain calls at the sizes where kernels switch to another code path."""
    if is_batched:
        larger = sorted(
            plan.shapes.sweep("middle-batches"), key=plan.operation.counts.multiply_adds
        )
        shapes = plan.shapes.sweep("batches") + larger[:LARGER_BATCHED_SHAPES]
    else:
        shapes = plan.shapes.of("mixed", "round", "paths", "large-paths")
    for shape in shapes:
        if plan.operation.counts.multiply_adds(shape) <= LARGEST_WORK:
            yield plan.cases.at(shape, given=plan.optional_roles)
