"""Measures a kernel's arithmetic from outside. What cannot be seen is left as None."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain

from pytest_gemm.cases.plan import Cases
from pytest_gemm.fingerprint import widths
from pytest_gemm.fingerprint.summation import output_rounding, read_summation
from pytest_gemm.fingerprint.survey import Survey, cheapest_first, survey
from pytest_gemm.model.results import Fingerprint
from pytest_gemm.model.symptom import Sign
from pytest_gemm.numerics.rounding import MODES
from pytest_gemm.runner.clock import Limit
from pytest_gemm.runner.outcome import Outcome
from pytest_gemm.runner.session import Session
from pytest_gemm.runner.wording import describe_case

# In elements. Threads and split sums begin only at some size.
_LARGEST_REPEATED = 2**18
_SMALL = 2**14


def measure(
    session: Session, limit: Limit, paths: Cases, promises: Mapping[str, Cases], suspect: bool
) -> Fingerprint:
    """The specification gives the `paths` through a kernel, and the cases of each promise.

    `suspect` says that the kernel has failed a test, perhaps on a path that is costly.
    """
    session = session.under(session.plan.but(usual_placement="inside"))
    fingerprint = Fingerprint(integer=session.plan.arithmetic.is_integer)
    if scale_probe := session.plan.operation.scale_probe:
        fingerprint.scales = scale_probe(session.plan.operation, session)
        _read_traits(session, fingerprint, limit, promises)
        return fingerprint
    limit.until(1 / 2)
    surveyed = survey(session, limit, paths, suspect)
    if surveyed is None:
        return fingerprint
    fingerprint.componentwise = surveyed.narrowest.componentwise
    if fingerprint.componentwise:
        _record_widths(session, surveyed, fingerprint)
    else:
        session = session.declaring(accuracy="normwise")
    if fingerprint.componentwise and session.plan.arithmetic.activation:
        session = widths.as_measured(session, surveyed.narrowest)  # it hides how sums are rounded
    elif fingerprint.componentwise and not fingerprint.integer:
        limit.until(3 / 4)
        with suppress(widths.Unobservable):
            read_summation(session, fingerprint, limit)
        # So that too few bits, or another rounding, is not taken for the lack of a trait.
        session = widths.as_measured(session, surveyed.narrowest)
        fingerprint.output_rounding = output_rounding(session)
        if fingerprint.output_rounding in MODES:
            session = session.declaring(rounding=fingerprint.output_rounding)
    limit.until(1)
    _read_traits(session, fingerprint, limit, promises)
    return fingerprint


def _record_widths(session: Session, surveyed: Survey, fingerprint: Fingerprint) -> None:
    plan, seen = session.plan, surveyed.narrowest
    # An integer sum that fills the output is right in every bit that there is to see.
    below_ceiling = seen.accumulator_bits < widths.ceilings(session).accumulator_bits
    if seen.accumulator_seen and (below_ceiling or fingerprint.integer):
        fingerprint.accumulator_bits = seen.accumulator_bits
    # A narrow output or accumulator hides any bits that the operands keep beyond it.
    arithmetic = plan.arithmetic
    hidden_past = min(arithmetic.result_bits, seen.accumulator_bits)
    is_whole = seen.operand_bits == arithmetic.stored.bits <= arithmetic.result_bits
    if is_whole or seen.operand_bits < hidden_past:
        fingerprint.operand_bits = seen.operand_bits
    if surveyed.where:
        fingerprint.narrowest_path = describe_case(plan, surveyed.where)


def _read_traits(
    session: Session, fingerprint: Fingerprint, limit: Limit, promises: Mapping[str, Cases]
) -> None:
    """Each trait is tried on the cases that a promise of it would be held to."""

    def keeps(promise: str, lack: Sign, data: str | None = None) -> bool | None:
        plan, largest = session.plan, _LARGEST_REPEATED if lack is Sign.BITS_DIFFER else _SMALL
        cases = cheapest_first(
            plan, (one for one in promises[promise](plan) if data in (None, one.data))
        )
        always = [case for case in cases if case.shape == cases[0].shape]
        rest = (
            case
            for case in cases
            if case not in always and plan.operation.counts.elements(case.shape) <= largest
        )
        return _has_trait(
            session, chain(session.outcomes(always), session.outcomes(rest, limit)), lack
        )

    fingerprint.subnormal_inputs = keeps("subnormals", Sign.WRONG_VALUE, "subnormal-inputs")
    fingerprint.subnormal_outputs = keeps("subnormals", Sign.WRONG_VALUE, "subnormal-outputs")
    fingerprint.alpha_zero = keeps("alpha_zero", Sign.WRONG_VALUE)
    fingerprint.zero_times_nan = keeps("zero_times_nan", Sign.WRONG_VALUE)
    fingerprint.deterministic = keeps("deterministic", Sign.BITS_DIFFER)
    fingerprint.batch_invariant = keeps("batch_invariant", Sign.BITS_DIFFER)


def _has_trait(session: Session, outcomes: Iterable[Outcome], lack: Sign) -> bool | None:
    """None if no case could tell, or if the kernel is wrong on them for another reason."""
    shown = None
    for outcome in outcomes:
        if outcome.sign is lack:
            control = outcome.case.but(data="integers", variant=0)
            return False if lack is Sign.BITS_DIFFER or session.passes(control) else None
        if outcome.failed:
            return None
        shown = outcome.passed or shown
    return shown
