"""Finds what separates failing shapes from passing ones: exactly, or else from one side."""

from dataclasses import dataclass, replace

from pytest_gemm.diagnosis import rules
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.rules import Clause, Region, Rule
from pytest_gemm.diagnosis.samples import Samples
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.data import PLAIN, REAL
from pytest_gemm.ops.operation import Operation
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.runner.scenarios.earlier_calls import AfterEarlierCalls

_FIRST_SAMPLES, _SAMPLES_A_FIT = 120, 40
_MOST_CLAUSES, _LARGEST_ODD_BLOCK = 4, 4800
_BRIEFLY = 60
_FITS = 14
_SMALL = 8  # a bound up to here is not rounded
_LONG = 257  # past this, data may be thinned or a probe blunted


@dataclass(frozen=True)
class Survey:
    operation: Operation
    failing: list[Shape]
    passing: list[Shape]
    rule: Rule | None  # None unless one has survived
    needed: Region = ()  # where there is no rule: what every failure has, though some passes do too

    @property
    def region(self) -> Region:
        """That of the smallest failure. Any other may be another fault's."""
        return self.rule[0] if self.rule else ()

    @property
    def tiles(self) -> dict[str, int]:
        """By axis, if it fails on ragged axes, each alone, and for nothing else."""
        rule, axes = self.rule or (), self.operation.shapes.axes.names
        if all(len(one) == 1 and one[0].is_ragged and one[0].name in axes for one in rule):
            return {clause.name: clause.modulus for (clause,) in rule}
        return {}

    def covers(self, shape: Shape) -> bool:
        return rules.covers(self.rule or (), self.operation.shapes.quantities(shape))

    def in_first_region(self, shape: Shape) -> bool:
        return bool(self.rule) and rules.within(
            self.region, self.operation.shapes.quantities(shape)
        )

    def modulus(self, axis: str) -> int | None:
        """The block size, if failure needs a remainder on this axis."""
        return next(
            (one.modulus for one in self.region if one.is_ragged and one.name == axis), None
        )

    def __str__(self) -> str:
        failed, passed = len(self.failing), len(self.passing)
        which = (
            self.operation.shapes.axes.non_degenerate
            and f"; all {self.operation.shapes.axes.non_degenerate}"
        )
        if self.rule is None and self.needed:
            alike = sum(
                rules.within(self.needed, self.operation.shapes.quantities(x)) for x in self.passing
            )
            counts = f"{failed} of {failed + alike} such cases, 0 of {passed - alike} others"
            return f"{rules.in_words((self.needed,))}, but not always ({counts}{which})"
        if self.rule is None:
            return ""
        if not passed:
            return f"at every shape tried ({failed} of {failed}{which})"
        counts = f"{failed} of {failed} such cases, 0 of {passed} others"
        return f"{rules.in_words(self.rule)} ({counts}{which})"


def survey(inquiry: Inquiry) -> Survey:
    """Try the failing case at other shapes, within the inquiry's limit."""
    samples = Samples(inquiry)
    if _can_be_surveyed(inquiry):
        return _as_survey(inquiry, samples, _exact_rule(inquiry, samples))
    if _is_repeatable(inquiry):
        samples.add(inquiry.plan.shapes.listed or ())
    return _as_survey(inquiry, samples, None)


def brief_survey(inquiry: Inquiry) -> Survey:
    """For a kernel that has been wrong in every call so far, which should not be kept waiting."""
    samples, everywhere = Samples(inquiry), ((),)
    is_borne_out = _can_be_surveyed(inquiry) and samples.add_drawn(_BRIEFLY, everywhere)
    return _as_survey(inquiry, samples, everywhere if is_borne_out else None)


def from_one_side(inquiry: Inquiry, found: Survey) -> Survey:
    """Where no rule has survived: the clauses without which it has never failed."""
    samples = Samples(inquiry, found.failing, found.passing)
    if found.rule or not (_can_be_surveyed(inquiry) and samples.has_enough_failures):
        return found
    # A bound that has given way once is likely to again, so it is not fitted anew.
    refuted: set[tuple[str, str, int]] = set()

    def is_allowed(clause: Clause) -> bool:
        return _form_of(clause) not in refuted and _is_simple(inquiry, clause)

    for _ in range(_FITS):
        region = tuple(map(_loosened, samples.fitter().plain_region(is_allowed)))
        if not (region and inquiry.may_try(inquiry.case)):
            break
        if not samples.has_no_second_region((region,)):
            continue
        if doubtful := next((one for one in region if not samples.is_needed(one, region)), None):
            refuted.add(_form_of(doubtful))
        elif samples.holds_when_scattered((region,), is_exact=False):
            if samples.has_a_pass_in(region):
                return replace(_as_survey(inquiry, samples, None), needed=region)
            if samples.bear_out((region,)):
                return _as_survey(inquiry, samples, (region,))
    return found


def _form_of(clause: Clause) -> tuple[str, str, int]:
    return clause.name, clause.relation, clause.modulus


def _as_survey(inquiry: Inquiry, samples: Samples, rule: Rule | None) -> Survey:
    return Survey(inquiry.plan.operation, samples.where(True), samples.where(False), rule)


def _is_repeatable(inquiry: Inquiry) -> bool:
    """Not if a failure costs a restart or comes by chance, or one sample may decide the next."""
    scenario = SCENARIOS[inquiry.case.scenario]
    is_influenced = isinstance(scenario, AfterEarlierCalls) and scenario.changes_shape
    return not (inquiry.sign.is_fatal or scenario.options.threads > 1 or is_influenced)


def _can_be_surveyed(inquiry: Inquiry) -> bool:
    return _is_repeatable(inquiry) and inquiry.plan.shapes.listed is None


def _exact_rule(inquiry: Inquiry, samples: Samples) -> Rule | None:
    samples.add([inquiry.first_case.shape, *samples.sampler.neighbours()])
    samples.add_drawn(_FIRST_SAMPLES)
    for _ in range(_FITS):
        rule = samples.fitted()
        if rule and any(_may_be_the_data(inquiry, one) for region in rule for one in region):
            break
        if (
            rule
            and not _is_contrived(rule)
            and samples.cross_borders(rule)
            and samples.bear_out(rule)
        ):
            return rule
        if not inquiry.may_try(inquiry.case):
            break
        samples.add_drawn(_SAMPLES_A_FIT)
    return None


def _is_contrived(rule: Rule) -> bool:
    """Such rules have fitted hundreds of samples, and then been wrong."""
    moduli = (one.modulus for region in rule for one in region if one.modulus > _LARGEST_ODD_BLOCK)
    sizes = (x.value for region in rule for x in region if x.relation == "==" and not x.modulus)
    if len(rule) > 1 and any(isinstance(one, int) and one > _LONG for one in sizes):
        return True  # a list of the sizes that happen to have been tried
    return max(map(len, rule)) > _MOST_CLAUSES or any(one & (one - 1) for one in moduli)


def _may_be_the_data(inquiry: Inquiry, clause: Clause) -> bool:
    """Error bounds grow with the sum, and probes grow blunt, until they hide a fault that stays."""
    if clause.relation != "<" or not isinstance(clause.value, int):
        return False
    expectation, data = inquiry.outcome.expectation, inquiry.case.data
    if data in REAL and expectation and expectation.scale is not None:
        return True
    return clause.value > _LONG and (
        data not in PLAIN or bool(inquiry.plan.operation.operands.encoded)
    )


def _is_simple(inquiry: Inquiry, clause: Clause) -> bool:
    """Passes inside a region do not count against it, so chance can lend it unlikely clauses."""
    if isinstance(clause.value, str):
        return clause.relation == "=="
    is_an_axis = clause.name in inquiry.plan.operation.shapes.axes.names
    if clause.relation == "<":
        return is_an_axis and inquiry.case.data in PLAIN and clause.value <= _LONG
    if clause.relation == ">" and is_an_axis and clause != _loosened(clause):
        return clause.value <= _LONG  # or it may be the shadow of a bound on a product
    return clause.relation != "==" or clause.value <= _LONG


def _loosened(clause: Clause) -> Clause:
    """Unless a bound is round, a rarer failure may lie well beyond the last that was seen."""
    bound = clause.value
    if clause.modulus or not isinstance(bound, int) or bound <= _SMALL:
        return clause
    if clause.relation == ">" and 1 not in (bound.bit_count(), (bound + 1).bit_count()):
        return clause._replace(value=1 << ((2 * bound // 3).bit_length() - 1))
    if clause.relation == "<" and 1 not in (bound.bit_count(), (bound - 1).bit_count()):
        return clause._replace(value=(1 << (3 * bound // 2).bit_length()) + 1)
    return clause
