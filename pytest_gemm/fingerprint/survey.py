"""Takes the width probes down every path through a kernel, and keeps the narrowest reading."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from pytest_gemm.cases.plan import Cases, Plan
from pytest_gemm.fingerprint import widths
from pytest_gemm.fingerprint.widths import Unobservable, Widths
from pytest_gemm.model.case import Case
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.session import Session

_SMALL = 2**13  # elements in all; larger shapes are usually probed in their plainest form alone
_LARGEST_BYTES = 3 * 2**20  # 512×512×512 in f32
_CALLS_FOR_A_PATH = 8
_WRAPPING_SUM = 2**17 + 2**10  # terms of 2¹⁴ that add up past 2³¹
_GUARD_BITS = 2  # a block adder shows these beyond its accumulator, in sums of one block


@dataclass(frozen=True)
class Survey:
    narrowest: Widths
    where: Case | None  # the first path with that reading, if smaller ones kept clearly more


def survey(session: Session, limit: Limit, paths: Cases, suspect: bool) -> Survey | None:
    """None if no path gave a usable answer.

    The suite's tests hold every path to the declared widths. So the costly ones are probed again
    only for a `suspect` kernel, which failed those tests, or for one that has kept more so far.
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
            break  # after a crash, every other path would pay for a restart too
    return Survey(so_far, _first_narrowest(readings)) if readings else None


def cheapest_first(plan: Plan, cases: Iterable[Case]) -> list[Case]:
    admitted = dict.fromkeys(filter(plan.cases.admits, cases))
    return sorted(admitted, key=lambda case: plan.operation.counts.multiply_adds(case.shape))


def _probed_paths(plan: Plan, paths: Cases) -> list[Case]:
    cases = list(paths(plan))
    if plan.arithmetic.is_integer:
        cases = [case for case in cases if case.alpha == 1]  # alpha would add to the sums' bits
    return cheapest_first(plan, cases + _wrapping_paths(plan))


def _wrapping_paths(plan: Plan) -> list[Case]:
    """Bytes fill a 32-bit accumulator only in a sum that is longer than any other path's."""
    arithmetic = plan.arithmetic
    bytes_into_words = arithmetic.stored.bits == 8 and plan.formats.c.bits >= 32
    if not (arithmetic.is_integer and bytes_into_words) or plan.shapes.listed is not None:
        return []
    return list(
        map(plan.cases.at, plan.shapes.fitted([plan.operation.shapes.probe(2, _WRAPPING_SUM, 2)]))
    )


def _keeps_more_than_declared(plan: Plan, seen: Widths) -> bool:
    arithmetic = plan.arithmetic
    more_in_sums = seen.accumulator_bits > arithmetic.accumulate.bits
    return arithmetic.normwise or more_in_sums or seen.operand_bits > arithmetic.multiply.bits


def _is_cheap(plan: Plan, path: Case) -> bool:
    elements = plan.operation.counts.elements(path.shape)
    if elements <= _SMALL or path in _wrapping_paths(plan):
        return True
    return (
        path == plan.cases.at(path.shape)
        and elements * max(plan.formats.input.itemsize, 4) <= _LARGEST_BYTES
    )


def _first_narrowest(readings: dict[Case, Widths]) -> Case | None:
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
