"""The scenarios about state: an earlier call leaves something in a cache or a workspace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_gemm.cases.mutation import ShapeMutator
from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.case import ONCE, OUTPUT, Case
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.shapes import Shape
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.data.source import ProblemSource
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.call import Answer
from pytest_gemm.runner.outcome import Outcome, judge
from pytest_gemm.runner.scenarios.scenario import Scenario

# Derives the earlier call's problem from the later call's. It returns None if there is none.
Earlier = Callable[[Plan, ProblemSource, Problem], Problem | None]

_OTHER_DRAW = 1000  # added to `Case.draw`, to get data that no other case has
_PANEL = 32


@dataclass(frozen=True, kw_only=True)
class AfterEarlierCalls(Scenario):
    """The case's own call follows one or more calls that are derived from it."""

    earlier: Earlier
    count: int = 1  # of the earlier calls, which are all the same
    judges_earlier: bool = True  # False where their operands were changed, and are no longer exact
    changes_shape: bool = False
    has_history: bool = True

    def problems(self, plan: Plan, source: ProblemSource, case: Case) -> list[Problem]:
        later = source.of(case)
        earlier = later and self.earlier(plan, source, later)
        return [*[earlier] * self.count, later] if earlier and later else []

    def judge(
        self, plan: Plan, case: Case, problems: Sequence[Problem], answers: Sequence[Answer]
    ) -> Outcome:
        for earlier, answer in zip(problems[:-1], answers, strict=False):
            if not (answer.symptom or self.judges_earlier):
                continue
            if not (outcome := judge(plan, earlier, answer)).passed:
                if earlier.case.shape == case.shape:
                    return outcome._replace(case=case)
                return outcome._replace(case=earlier.case.but(scenario=ONCE), requested_case=case)
        calls = len(problems) if self.judges_earlier else 1
        return judge(plan, problems[-1], answers[-1])._replace(calls=calls)


def other_data(plan: Plan, source: ProblemSource, later: Problem) -> Problem | None:
    return source.of(later.case.but(draw=later.case.draw + _OTHER_DRAW))


def other_data_and_alpha(plan: Plan, source: ProblemSource, later: Problem) -> Problem | None:
    """Return a problem with other data and alpha, since a captured launch may keep its scalars."""
    case = later.case.but(draw=later.case.draw + _OTHER_DRAW)
    negated = case.but(alpha=-case.alpha)
    return source.of(negated if plan.cases.admits(negated) else case)


def one_element_changed(plan: Plan, source: ProblemSource, later: Problem) -> Problem | None:
    return _changed(later, plan.operation.operands.factors, _with_one_zero)


def other_scales(plan: Plan, source: ProblemSource, later: Problem) -> Problem | None:
    return _changed(later, plan.operation.operands.scales, _with_other_values)


def one_operand_changed(plan: Plan, source: ProblemSource, later: Problem) -> Problem | None:
    """Return the problem with other values in the input whose index is the case's `variant`."""
    inputs, index = [role for role in later.operands if role != OUTPUT], later.case.variant
    return _changed(later, inputs[index : index + 1], _with_other_values)


def larger_and_nan(plan: Plan, source: ProblemSource, later: Problem) -> Problem | None:
    """Return a problem with NaN in whole panels, which stays in the padding of a packing buffer."""
    if plan.arithmetic.is_integer:
        return None
    shape = later.case.shape
    sizes = {axis: _rounded_up(size, _PANEL) for axis, size in shape.lengths.items()}
    larger = _at_shape(plan, source, later.case, shape.resized(sizes))
    return larger and _changed(larger, plan.operation.operands.factors, _with_nan)


def at_another_shape(change: Callable[[Plan, Case], Shape]) -> Earlier:
    def earlier(plan: Plan, source: ProblemSource, later: Problem) -> Problem | None:
        other = _at_shape(plan, source, later.case, change(plan, later.case))
        return other if other and other.case.shape != later.case.shape else None

    return earlier


def first_axis_rounded(plan: Plan, case: Case) -> Shape:
    axis, size = next(iter(case.shape.lengths.items()))
    return case.shape.resized({axis: _rounded_up(size, 2 * size)})


def one_step_away(plan: Plan, case: Case) -> Shape:
    """Return a neighbouring shape. `variant` counts the axes one step up, then one step down."""
    direction, index = divmod(case.variant, len(case.shape.sizes))
    axis = list(case.shape.sizes)[index]
    step = plan.shapes.limits.multiple_of.get(axis, 1)
    return case.shape.resized({axis: case.shape[axis] + (-1) ** direction * step})


def two_axes_exchanged(plan: Plan, case: Case) -> Shape:
    first, second = plan.operation.shapes.axes.plane
    return case.shape.resized({first: case.shape[second], second: case.shape[first]})


def other_geometry(plan: Plan, case: Case) -> Shape:
    return case.shape.with_other_geometry()


def _rounded_up(size: int, block: int) -> int:
    """Round a size up to a power of two, or to whole blocks if that is less."""
    return min(1 << (size - 1).bit_length(), -(-size // max(block, 1)) * block)


def _at_shape(plan: Plan, source: ProblemSource, case: Case, near: Shape) -> Problem | None:
    shape = ShapeMutator(plan).resized(near)
    if shape is None or plan.operation.counts.is_empty(shape):
        return None
    # A rerun command lists only the shape of the later call.
    is_wanted = plan.shapes.is_listed(shape) or plan.settings.case is not None
    return source.of(case.but(shape=shape)) if is_wanted else None


def _changed(
    problem: Problem, roles: Sequence[str], change: Callable[[Array], Array]
) -> Problem | None:
    changed = {role: change(problem.operands[role]) for role in roles}
    return replace(problem, operands=problem.operands | changed) if changed else None


def _with_other_values(values: Array) -> Array:
    return values ^ 1 if values.dtype.kind in "iu" else (widened(values) / 2).astype(values.dtype)


def _with_one_zero(values: Array) -> Array:
    """Change one element away from the ends and the middle, where a cache is likeliest to look."""
    changed = values.copy()
    changed[tuple(slice(size * 3 // 7, size * 3 // 7 + 1) for size in values.shape)] = 0
    return changed


def _with_nan(values: Array) -> Array:
    return values if values.dtype.kind in "iu" else np.full_like(values, np.nan)
