"""The call that comes first in a case about state: what a cache or a workspace may remember."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pytest_gemm.model.case import FACTORS, OUTPUT, Case
from pytest_gemm.model.formats import Array
from pytest_gemm.model.shapes import sizes_of
from pytest_gemm.numerics.problem import Problem, Problems
from pytest_gemm.numerics.rounding import widened
from pytest_gemm.runner.plan import Plan

_OTHER_DRAW = 1000
_PANEL = 32


def earlier_problem(plan: Plan, problems: Problems, later: Problem) -> Problem | None:
    """None where the kernel's shapes or formats allow no such call."""
    case = later.case
    if case.mode == "after-other-data":
        return problems.of(case.but(draw=case.draw + _OTHER_DRAW))
    if case.mode == "after-a-loop":  # a captured launch may keep its scalars too
        alpha = -case.alpha if plan.admits(case.but(alpha=-case.alpha)) else case.alpha
        return problems.of(case.but(draw=case.draw + _OTHER_DRAW, alpha=alpha))
    if case.mode == "after-a-small-change":
        return _changed(later, FACTORS, _with_one_zero)
    if case.mode == "after-other-scales":
        return _changed(later, plan.operation.companions, _all_other)
    if case.mode == "after-one-other-operand":  # the variant says which
        inputs = [role for role in later.operands if role != OUTPUT]
        return _changed(later, inputs[case.variant : case.variant + 1], _all_other)
    lengths = plan.operation.lengths(case.shape)
    if case.mode == "after-nan":
        sizes = {axis: _rounded_up(size, _PANEL) for axis, size in lengths.items()}
        larger = None if plan.arithmetic.is_integer else _resized(plan, problems, case, sizes)
        return larger and _changed(larger, FACTORS, _all_nan)
    if case.mode == "after-a-rounder-shape":
        axis, size = next(iter(lengths.items()))
        sizes = {axis: _rounded_up(size, 2 * size)}
    elif case.mode == "after-a-neighbour":  # the variant says on which axis, and which way
        every = sizes_of(case.shape)
        way, place = divmod(case.variant, len(every))
        axis, size = list(every.items())[place]
        sizes = {axis: size + (-1) ** way * plan.limits.multiple_of.get(axis, 1)}
    elif case.mode == "after-other-geometry":
        sizes = plan.operation.other_geometry(case.shape)
    else:
        first, second = plan.operation.plane
        sizes = {first: lengths[second], second: lengths[first]}
    other = _resized(plan, problems, case, sizes)
    return other if other and other.case.shape != case.shape else None


def _rounded_up(size: int, block: int) -> int:
    """To a power of two, or to whole blocks if that is less."""
    return min(1 << (size - 1).bit_length(), -(-size // max(block, 1)) * block)


def _resized(plan: Plan, problems: Problems, case: Case, sizes: dict[str, int]) -> Problem | None:
    shape = plan.limits.fit(case.shape._replace(**sizes))
    # A rerun command lists only the later call's shape.
    is_wanted = plan.is_listed(shape) or plan.settings.case is not None
    is_run = is_wanted and plan.takes(shape) and not plan.operation.is_empty(shape)
    return problems.of(case.but(shape=shape)) if is_run else None


def _changed(
    problem: Problem, roles: Sequence[str], change: Callable[[Array], Array]
) -> Problem | None:
    changed = {role: change(problem.operands[role]) for role in roles}
    return replace(problem, operands=problem.operands | changed) if changed else None


def _all_other(values: Array) -> Array:
    return values ^ 1 if values.dtype.kind in "iu" else (widened(values) / 2).astype(values.dtype)


def _with_one_zero(values: Array) -> Array:
    """Away from the ends and the middle, where a cache is likeliest to look."""
    changed = values.copy()
    changed[tuple(slice(size * 3 // 7, size * 3 // 7 + 1) for size in values.shape)] = 0
    return changed


def _all_nan(values: Array) -> Array:
    """Whole codes stay as they are."""
    return values if values.dtype.kind in "iu" else np.full_like(values, np.nan)
