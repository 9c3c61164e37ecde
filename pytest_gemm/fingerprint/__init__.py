"""Measures a kernel's arithmetic from its results alone.

`survey` finds the widths of the operands and of the accumulator, and `summation` finds the
rounding and the order of the additions. This module then tests traits such as determinism. A
field of the fingerprint stays None if it cannot be observed.
"""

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

# The most elements in a case that tests a trait. Repeated calls get the larger limit, because
# kernels use threads and split K only above some size.
_LARGEST_REPEATED = 2**18
_LARGEST_SINGLE = 2**14


def measure(
    session: Session, limit: Limit, paths: Cases, promises: Mapping[str, Cases], suspect: bool
) -> Fingerprint:
    """Return the fingerprint of a kernel.

    The conformance suite supplies the code `paths` and the cases that test each of the `promises`.
    `suspect` says that the kernel has failed a test, perhaps on an expensive path.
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
        # An activation hides how sums are rounded, so only the widths can be measured.
        session = widths.as_measured(session, surveyed.narrowest)

    elif fingerprint.componentwise and not fingerprint.integer:
        limit.until(3 / 4)
        with suppress(widths.Unobservable):
            read_summation(session, fingerprint, limit)
        # From here on, a narrow width or an unusual rounding must not look like a missing trait.
        session = widths.as_measured(session, surveyed.narrowest)
        fingerprint.output_rounding = output_rounding(session)
        if fingerprint.output_rounding in MODES:
            session = session.declaring(rounding=fingerprint.output_rounding)
    limit.until(1)
    _read_traits(session, fingerprint, limit, promises)
    return fingerprint


def _record_widths(session: Session, surveyed: Survey, fingerprint: Fingerprint) -> None:
    plan, seen = session.plan, surveyed.narrowest
    # An integer sum that fills the output is correct in every bit that can be observed.
    below_ceiling = seen.accumulator_bits < widths.ceilings(session).accumulator_bits
    if seen.accumulator_seen and (below_ceiling or fingerprint.integer):
        fingerprint.accumulator_bits = seen.accumulator_bits
    # A narrow output or accumulator hides any bits that the operands keep beyond it.
    arithmetic = plan.arithmetic
    hidden_past = min(arithmetic.result_bits, seen.accumulator_bits)
    keeps_every_bit = seen.operand_bits == arithmetic.stored.bits <= arithmetic.result_bits
    if keeps_every_bit or seen.operand_bits < hidden_past:
        fingerprint.operand_bits = seen.operand_bits
    if surveyed.where:
        fingerprint.narrowest_path = describe_case(plan, surveyed.where)


def _read_traits(
    session: Session, fingerprint: Fingerprint, limit: Limit, promises: Mapping[str, Cases]
) -> None:
    """Record each trait, by running the cases that would test a promise of it."""
    plan = session.plan

    def keeps(promise: str, sign: Sign, data: str | None = None) -> bool | None:
        with_this_data = (case for case in promises[promise](plan) if data in (None, case.data))
        cases = cheapest_first(plan, with_this_data)
        most_elements = _LARGEST_REPEATED if sign is Sign.BITS_DIFFER else _LARGEST_SINGLE
        # The cases of the smallest shape run even when the time is up.
        smallest = [case for case in cases if case.shape == cases[0].shape]
        larger = (
            case
            for case in cases
            if case not in smallest and plan.operation.counts.elements(case.shape) <= most_elements
        )
        outcomes = chain(session.outcomes(smallest), session.outcomes(larger, limit))
        return _has_trait(session, outcomes, sign)

    fingerprint.subnormal_inputs = keeps("subnormals", Sign.WRONG_VALUE, "subnormal-inputs")
    fingerprint.subnormal_outputs = keeps("subnormals", Sign.WRONG_VALUE, "subnormal-outputs")
    fingerprint.alpha_zero = keeps("alpha_zero", Sign.WRONG_VALUE)
    fingerprint.zero_times_nan = keeps("zero_times_nan", Sign.WRONG_VALUE)
    fingerprint.deterministic = keeps("deterministic", Sign.BITS_DIFFER)
    fingerprint.batch_invariant = keeps("batch_invariant", Sign.BITS_DIFFER)


def _has_trait(session: Session, outcomes: Iterable[Outcome], sign: Sign) -> bool | None:
    """Return whether a kernel has a trait whose absence shows as `sign`.

    The answer is None if no case was judged, or if the kernel fails for another reason.
    """
    has_trait = None
    for outcome in outcomes:
        if outcome.sign is sign:
            control = outcome.case.but(data="integers", variant=0)
            return False if sign is Sign.BITS_DIFFER or session.passes(control) else None
        if outcome.failed:
            return None
        has_trait = outcome.passed or has_trait
    return has_trait
