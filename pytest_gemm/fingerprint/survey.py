"""Runs the width probes on every code path of a kernel, and keeps the narrowest result.

A path is a case that is likely to reach code of its own, such as a matrix-vector shape or a
column-major operand. The conformance suite lists the paths.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from pytest_gemm.cases.plan import Cases, Plan
from pytest_gemm.fingerprint import widths
from pytest_gemm.fingerprint.widths import Unobservable, Widths
from pytest_gemm.model.case import Case
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.session import Session

_SMALL = 2**13  # elements; a larger shape is usually probed only in its plainest case
_LARGEST_BYTES = 3 * 2**20  # 512×512×512 in f32
_CALLS_FOR_A_PATH = 8
_WRAPPING_SUM = 2**17 + 2**10  # This many products of 2¹⁴ add up past 2³¹.
_GUARD_BITS = 2  # In a short sum, a tensor core keeps this many more bits than its accumulator.


@dataclass(frozen=True)
class Survey:
    narrowest: Widths
    where: Case | None  # the first path that is so narrow, if cheaper paths were clearly wider


def survey(session: Session, limit: Limit, paths: Cases, suspect: bool) -> Survey | None:
    """Return the narrowest widths of any path, or None if no path could be measured.

    The suite has already tested every path against the declared widths. So the expensive paths are
    probed only if the kernel is `suspect`, which means that it failed a test, or if it has so far
    kept more bits than it declares.
    """
    so_far = widths.ceilings(session)
    readings: dict[Case, Widths] = {}
    for path in _probed_paths(session.plan, paths):
        may_be_narrower = suspect or _keeps_more_than_declared(session.plan, so_far)
        wanted = may_be_narrower or _is_cheap(session.plan, path)
        if readings and not (wanted and limit.allows(path.shape, _CALLS_FOR_A_PATH)):
            continue
        with suppress(Unobservable):
            so_far = readings[path] = widths.narrowed(session, path, so_far)
        if session.worker.is_fresh or not so_far.componentwise:
            break  # After a crash, each further path would restart the worker too.
    return Survey(so_far, _first_narrowest(readings)) if readings else None


def cheapest_first(plan: Plan, cases: Iterable[Case]) -> list[Case]:
    """Return the distinct cases that the kernel supports, in order of their multiply-adds."""
    admitted = dict.fromkeys(filter(plan.cases.admits, cases))
    return sorted(admitted, key=lambda case: plan.operation.counts.multiply_adds(case.shape))


def _probed_paths(plan: Plan, paths: Cases) -> list[Case]:
    # An empty result passes every probe, and so would look like the widest accumulator.
    cases = [case for case in paths(plan) if not plan.operation.counts.is_empty(case.shape)]
    if plan.arithmetic.is_integer:
        cases = [case for case in cases if case.alpha == 1]  # Alpha would widen the sums.
    return cheapest_first(plan, cases + _wrapping_paths(plan))


def _wrapping_paths(plan: Plan) -> list[Case]:
    """Return a path whose sum is long enough for 8-bit operands to fill a 32-bit accumulator."""
    arithmetic = plan.arithmetic
    bytes_into_words = arithmetic.stored.bits == 8 and plan.dtypes.c.bits >= 32
    if not (arithmetic.is_integer and bytes_into_words) or plan.shapes.listed is not None:
        return []
    long_sum = plan.operation.shapes.probe(2, _WRAPPING_SUM, 2)
    return [plan.cases.at(shape) for shape in plan.shapes.fitted([long_sum])]


def _keeps_more_than_declared(plan: Plan, seen: Widths) -> bool:
    arithmetic = plan.arithmetic
    more_in_sums = seen.accumulator_bits > arithmetic.accumulate.bits
    return arithmetic.normwise or more_in_sums or seen.operand_bits > arithmetic.multiply.bits


def _is_cheap(plan: Plan, path: Case) -> bool:
    elements = plan.operation.counts.elements(path.shape)
    if elements <= _SMALL or path in _wrapping_paths(plan):
        return True
    is_plain = path == plan.cases.at(path.shape)
    return is_plain and elements * max(plan.dtypes.input.itemsize, 4) <= _LARGEST_BYTES


def _first_narrowest(readings: dict[Case, Widths]) -> Case | None:
    """Return the first path with the final widths, or None if all paths are about as wide."""
    with_sums = {path: seen for path, seen in readings.items() if seen.accumulator_seen}
    if not with_sums:
        return None
    in_order = list(with_sums.values())
    first, last = in_order[0], in_order[-1]
    lost = max(
        first.operand_bits - last.operand_bits, first.accumulator_bits - last.accumulator_bits
    )
    if lost <= _GUARD_BITS:
        return None
    return next(path for path, seen in with_sums.items() if seen == last)
