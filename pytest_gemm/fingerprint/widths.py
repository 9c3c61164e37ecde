"""How many bits the operands and the accumulator keep on one path through a kernel.

Each reading is confirmed by a control with the same terms in the same places, so that a lost term
is never taken for a lack of bits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pytest_gemm.model.case import FACTORS, Case
from pytest_gemm.model.formats import INNER_PRECISIONS, Precision
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.data.probes import ALL_HUGE, ALL_TINY, FAR_APART, FLAT, NEAR
from pytest_gemm.runner.outcome import Status
from pytest_gemm.runner.session import Session

_ROUGH_BITS = 7  # a normwise bound at this width still sees a lost term
_HALF = INNER_PRECISIONS["f16"]


class Unobservable(Exception):
    """The kernel is wrong here for another reason, refuses the probe, or is too slow for it."""


@dataclass(frozen=True)
class Widths:
    """The most that a path has been seen to keep."""

    operand_bits: int
    accumulator_bits: int
    componentwise: bool = True
    full_range: bool = True
    accumulator_seen: bool = False


def ceilings(session: Session) -> Widths:
    """The most that these formats can show."""
    arithmetic = session.plan.arithmetic
    output_bits = arithmetic.formats.c.bits
    in_sums = output_bits if arithmetic.is_integer else arithmetic.widest_probe
    return Widths(min(arithmetic.stored.bits, output_bits), in_sums)


def narrowed(session: Session, path: Case, so_far: Widths) -> Widths:
    """`so_far`, lowered to what this path keeps. Raises `Unobservable`."""
    session = session.declaring(accuracy="componentwise")
    if session.plan.arithmetic.is_integer:
        return _integer_widths(session, path, so_far)
    widths = _operand_widths(session, path, so_far)
    if not widths.componentwise:
        return widths
    session = within(session, widths)
    probe = path.but(data="cancelling", variant=0)
    if session.problems.of(probe) is None:
        return widths
    ceiling = min(widths.accumulator_bits, session.plan.arithmetic.widest_probe)
    bits = _largest(lambda bits: holds(session, probe.but(bits=max(bits, 2))), ceiling)
    if bits == ceiling:
        return replace(widths, accumulator_seen=True)
    if bits < 3 or not holds(session, probe.but(data="cancelling-control", bits=bits + 1)):
        raise Unobservable
    beyond = session.run(probe.but(bits=bits + 1)).result
    if beyond is None or not np.isfinite(beyond).all():  # an overflow is no lack of bits
        raise Unobservable
    return replace(widths, accumulator_bits=bits, accumulator_seen=True)


def within(session: Session, widths: Widths) -> Session:
    """A session whose data stays inside the range that the operands were seen to have."""
    if widths.full_range:
        return session
    short_range = INNER_PRECISIONS["f16" if widths.operand_bits > 4 else "e4m3"]
    return session.declaring(multiply=replace(short_range, bits=widths.operand_bits))


def as_measured(session: Session, widths: Widths) -> Session:
    """A session whose data is built for these widths, in place of the declared ones."""
    arithmetic = within(session, widths).plan.arithmetic
    accumulate = arithmetic.accumulate
    if widths.accumulator_seen:
        accumulate = replace(accumulate, bits=widths.accumulator_bits)
    if accumulate.bits <= _HALF.bits:
        accumulate = accumulate.narrowed_to(_HALF)  # its range was not measured, and may be f16's
    multiply = arithmetic.multiply.narrowed_to(Precision(widths.operand_bits))
    return session.declaring(accuracy="componentwise", multiply=multiply, accumulate=accumulate)


def holds(session: Session, case: Case) -> bool:
    outcome = session.run(case)
    if outcome.sign not in (None, Sign.WRONG_VALUE):
        raise Unobservable
    return outcome.status is not Status.FAILED


def selectors(path: Case, variant: int, bits: int) -> list[Case]:
    roles = (role for role in FACTORS if role in path.layouts)
    return [path.but(data=f"selector-{role}", variant=variant, bits=bits) for role in roles]


def _operand_widths(session: Session, path: Case, so_far: Widths) -> Widths:
    def keeps(variant: int, bits: int, judge: Session = session) -> bool:
        return all(holds(judge, case) for case in selectors(path, variant, bits))

    if keeps(FAR_APART if so_far.full_range else NEAR, so_far.operand_bits):
        return so_far
    rough = session.declaring(accuracy="normwise", multiply=Precision(_ROUGH_BITS))
    dense = path.but(data="signs", variant=0, bits=0)
    if not (holds(session.declaring(accuracy="normwise"), dense) and keeps(FLAT, 0, rough)):
        raise Unobservable
    bits = _largest(lambda bits: keeps(FLAT, bits), so_far.operand_bits)
    if bits < 2 or not keeps(NEAR, bits):
        return replace(so_far, componentwise=False)
    full_range = so_far.full_range and keeps(ALL_TINY, bits) and keeps(ALL_HUGE, bits)
    # With each scale fine alone, trouble with both at once means that they share one.
    componentwise = not full_range or keeps(FAR_APART, bits)
    return replace(so_far, operand_bits=bits, full_range=full_range, componentwise=componentwise)


def _integer_widths(session: Session, path: Case, so_far: Widths) -> Widths:
    def keeps(bits: int) -> bool:
        return all(holds(session, case) for case in selectors(path, FLAT, bits))

    operand_bits = _largest(keeps, so_far.operand_bits)
    # Sums are probed with operands that are kept, and compared in all the output's bits.
    judge = session.declaring(
        multiply=Precision(max(operand_bits, 2)), accumulate=session.plan.formats.c.precision
    )

    def sums_keep(bits: int) -> bool:
        probes = (path.but(data="extremes", variant=form, bits=max(bits, 2)) for form in (1, 2))
        return all(holds(judge, probe) for probe in probes)

    accumulator_bits = _largest(sums_keep, so_far.accumulator_bits)
    lowered = accumulator_bits < so_far.accumulator_bits
    control = path.but(data="integers", variant=0, bits=0)
    if (lowered or operand_bits < so_far.operand_bits) and not holds(session, control):
        raise Unobservable
    # Only a sum that reaches the width shows it, and a narrow output would hide any usual one.
    largest_sum = session.plan.operation.counts.sum_length(path.shape) * 4 ** (operand_bits - 1)
    reached = largest_sum >= 2 ** (accumulator_bits - 1) and session.plan.formats.c.bits >= 32
    seen = so_far.accumulator_seen or reached or lowered
    return Widths(operand_bits, accumulator_bits, accumulator_seen=seen)


def _largest(is_kept: Callable[[int], bool], ceiling: int) -> int:
    """The largest width up to `ceiling` that is kept, or 0."""
    if is_kept(ceiling):
        return ceiling
    low, high = 0, ceiling
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if is_kept(middle) else (low, middle)
    return low
