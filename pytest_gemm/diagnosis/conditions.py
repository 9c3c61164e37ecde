"""Finds the condition on shapes under which a failing case fails: a finding's `fails when` line.

The kernel is a black box, so the condition is learned from calls. Only the shape varies; the data,
layouts and scalars stay those of the smallest failing case. The work is split like this:

    rules.py      the language: clauses such as K % 8 != 0, joined by "and" and "or"
    sampling.py   proposes shapes; it never calls the kernel
    fitting.py    fits the simplest rule to the shapes tried so far; it never calls the kernel
    samples.py    runs shapes and remembers the results, and tries to refute a rule

This file has the loop: fit a rule, try to refute it, and fit again with the counterexamples, up to
14 times. Fitting is easy and often wrong, since K > 8 and K == 9 both fit one failure at K = 9. So
nearly all calls go to refutation, and a rule is printed only after every attempt has failed.

Two claims are possible. An *exact* condition says that the case fails inside the rule and passes
outside it. If none survives, a *one-sided* condition says only that it passes outside one region,
and is printed with "but not always". Otherwise the finding lists examples and claims nothing.

Invariants:

- A printed condition agrees with every sample, and the counts beside it are those samples.
- The first sample is the smallest failure, and it lies in the rule's first region.
- A shape that is refused, degenerate, or in the region of another known bug is no sample.
- A failure is trusted at once. A pass where the rule expects a failure may be luck of the data, so
  it is retried with other draws before it counts against the rule.
- If the limit ends a refutation, the rule is dropped. Only the last, scattered one may end early.

A condition is evidence and not a proof: a region that no sample reached is not in it.
tests/diagnosis/test_conditions.py plants known conditions and expects them back.
tests/faults/claims.py parses the printed text and attacks it with shapes from a sampler of its own.
"""

from dataclasses import dataclass

from pytest_gemm.diagnosis import rules
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.rules import EVERYWHERE, Clause, Condition, ShapeRegion, ShapeRule
from pytest_gemm.diagnosis.samples import Samples
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.data import PLAIN, REAL
from pytest_gemm.ops.operation import Operation
from pytest_gemm.runner.scenarios import SCENARIOS
from pytest_gemm.runner.scenarios.earlier_calls import AfterEarlierCalls

_FIRST_SAMPLES, _SAMPLES_PER_FIT, _BRIEF_SAMPLES = 120, 40, 60
_MOST_FITS = 14
_MOST_CLAUSES = 4  # in a region that is believed
_LARGEST_ODD_MODULUS = 4800  # A larger one is believed only if it is a power of two.
_LARGEST_UNROUNDED_BOUND = 8
_LONG_AXIS = 257  # On a longer axis, test data may be sparser and a probe less sensitive.


@dataclass(frozen=True)
class ShapeSurvey:
    """The shapes at which a failing case was tried, and the condition that survived, if any."""

    operation: Operation
    failing: list[Shape]  # The first is the smallest failure.
    passing: list[Shape]
    condition: Condition | None

    @property
    def rule(self) -> ShapeRule | None:
        """The rule of an exact condition."""
        return self.condition.rule if self.condition and self.condition.is_exact else None

    @property
    def region(self) -> ShapeRegion:
        """The rule's region that holds the smallest failure. Any other may be another bug's."""
        return self.rule[0] if self.rule else ()

    @property
    def tiles(self) -> dict[str, int]:
        """The tile size of each axis, if the rule is like M % 128 != 0 or K % 8 != 0."""
        rule, axes = self.rule or (), self.operation.shapes.axes.names
        if any(len(region) != 1 for region in rule):
            return {}
        clauses = [region[0] for region in rule]
        if all(clause.is_ragged and clause.name in axes for clause in clauses):
            return {clause.name: clause.modulus for clause in clauses}
        return {}

    def covers(self, shape: Shape) -> bool:
        """Return whether there is an exact rule and a shape is in any of its regions."""
        return rules.covers(self.rule or (), self.operation.shapes.quantities(shape))

    def in_first_region(self, shape: Shape) -> bool:
        """Return whether there is an exact rule and a shape is in `region`."""
        if not self.rule:
            return False
        return rules.within(self.region, self.operation.shapes.quantities(shape))

    def block_size(self, axis: str) -> int | None:
        """Return the block size of an axis, if the failure needs a remainder on it."""
        ragged = (clause for clause in self.region if clause.is_ragged and clause.name == axis)
        return next((clause.modulus for clause in ragged), None)

    def __str__(self) -> str:
        """Return the condition with the counts behind it, or "" if there is none."""
        if self.condition is None:
            return ""
        rule, shapes = self.condition.rule, self.operation.shapes
        failed, passed = len(self.failing), len(self.passing)
        scope = f"; all {shapes.axes.non_degenerate}" if shapes.axes.non_degenerate else ""
        if not passed:
            return f"at every shape tried ({failed} of {failed}{scope})"
        claim, passed_inside = rules.in_words(rule), 0
        if not self.condition.is_exact:
            claim += ", but not always"
            quantities = map(shapes.quantities, self.passing)
            passed_inside = sum(rules.covers(rule, sample) for sample in quantities)
        inside, outside = failed + passed_inside, passed - passed_inside
        return f"{claim} ({failed} of {inside} such cases, 0 of {outside} others{scope})"


def survey(inquiry: Inquiry) -> ShapeSurvey:
    """Try the failing case at other shapes, and look for an exact condition."""
    samples = Samples(inquiry)
    if _can_be_surveyed(inquiry):
        return _as_survey(inquiry, samples, _exact_condition(inquiry, samples))
    if _is_repeatable(inquiry):
        samples.add(inquiry.plan.shapes.listed or ())
    return _as_survey(inquiry, samples, None)


def brief_survey(inquiry: Inquiry) -> ShapeSurvey:
    """Test only whether the case fails at every shape, for a kernel that has never been correct."""
    samples = Samples(inquiry)
    always_fails = _can_be_surveyed(inquiry) and samples.add_drawn(_BRIEF_SAMPLES, EVERYWHERE)
    condition = Condition(EVERYWHERE, is_exact=True) if always_fails else None
    return _as_survey(inquiry, samples, condition)


def with_one_sided_condition(inquiry: Inquiry, earlier: ShapeSurvey) -> ShapeSurvey:
    """Continue a survey that has no condition, and look for clauses that every failure needs."""
    samples = Samples(inquiry, earlier.failing, earlier.passing)
    if earlier.condition or not (_can_be_surveyed(inquiry) and samples.has_enough_failures):
        return earlier
    # A bound that was refuted once is likely to be refuted again, so it is not fitted anew.
    refuted_forms: set[tuple[str, str, int]] = set()

    def is_allowed(clause: Clause) -> bool:
        return _without_its_bound(clause) not in refuted_forms and _is_plausible(inquiry, clause)

    for _ in range(_MOST_FITS):
        region = tuple(map(_loosened, samples.fitter().one_sided_region(is_allowed)))
        if not (region and inquiry.may_try(inquiry.case)):
            break
        rule = (region,)
        if not samples.has_no_second_region(rule):
            continue
        unproven = (clause for clause in region if not samples.is_needed(clause, region))
        if clause := next(unproven, None):
            refuted_forms.add(_without_its_bound(clause))
        elif samples.holds_when_scattered(rule, is_exact=False):
            if samples.has_a_pass_in(region):
                return _as_survey(inquiry, samples, Condition(rule, is_exact=False))
            if samples.confirm(rule):
                return _as_survey(inquiry, samples, Condition(rule, is_exact=True))
    return earlier


def _exact_condition(inquiry: Inquiry, samples: Samples) -> Condition | None:
    """Fit and refute in turn, until a rule survives or the limit is reached."""
    samples.add([inquiry.first_case.shape, *samples.sampler.neighbours()])
    samples.add_drawn(_FIRST_SAMPLES)
    for _ in range(_MOST_FITS):
        if rule := samples.fit_rule():
            clauses = (clause for region in rule for clause in region)
            if any(_may_be_due_to_the_data(inquiry, clause) for clause in clauses):
                return None
            if (
                not _is_overfitted(rule)
                and samples.holds_at_borders(rule)
                and samples.confirm(rule)
            ):
                return Condition(rule, is_exact=True)
        if not inquiry.may_try(inquiry.case):
            return None
        samples.add_drawn(_SAMPLES_PER_FIT)
    return None


def _as_survey(inquiry: Inquiry, samples: Samples, condition: Condition | None) -> ShapeSurvey:
    return ShapeSurvey(inquiry.plan.operation, samples.failing(), samples.passing(), condition)


def _is_repeatable(inquiry: Inquiry) -> bool:
    """Return False if a failure costs a restart or comes by chance, or if samples interact."""
    scenario = SCENARIOS[inquiry.case.scenario]
    samples_interact = isinstance(scenario, AfterEarlierCalls) and scenario.changes_shape
    return not (inquiry.sign.is_fatal or scenario.options.threads > 1 or samples_interact)


def _can_be_surveyed(inquiry: Inquiry) -> bool:
    return _is_repeatable(inquiry) and inquiry.plan.shapes.listed is None


def _is_overfitted(rule: ShapeRule) -> bool:
    """Return whether a rule is of a form that can fit hundreds of samples and still be wrong."""
    clauses = [clause for region in rule for clause in region]
    has_a_long_region = max(map(len, rule)) > _MOST_CLAUSES
    has_an_odd_modulus = any(
        clause.modulus > _LARGEST_ODD_MODULUS and not _is_a_power_of_two(clause.modulus)
        for clause in clauses
    )
    exact_sizes = (
        clause.value for clause in clauses if clause.relation == "==" and not clause.modulus
    )
    # As in K == 300 or K == 517, which only lists the sizes that happened to be tried.
    lists_sizes = len(rule) > 1 and any(
        isinstance(size, int) and size > _LONG_AXIS for size in exact_sizes
    )
    return has_a_long_region or has_an_odd_modulus or lists_sizes


def _may_be_due_to_the_data(inquiry: Inquiry, clause: Clause) -> bool:
    """Return whether an upper bound may only show where the test stops seeing the bug.

    On long sums the tolerance grows and probes lose sensitivity, although the bug is still there.
    """
    if clause.relation != "<" or not isinstance(clause.value, int):
        return False
    expectation, data = inquiry.outcome.expectation, inquiry.case.data
    if data in REAL and expectation and expectation.scale is not None:
        return True
    is_always_exact = data in PLAIN and not inquiry.plan.operation.operands.encoded
    return clause.value > _LONG_AXIS and not is_always_exact


def _is_plausible(inquiry: Inquiry, clause: Clause) -> bool:
    """Return whether a one-sided condition may use a clause.

    Passes inside its region do not count against it, so an unlikely clause could fit by chance.
    """
    if isinstance(clause.value, str):
        return clause.relation == "=="
    is_about_an_axis = clause.name in inquiry.plan.operation.shapes.axes.names
    is_short = clause.value <= _LONG_AXIS
    if clause.relation == "<":
        return is_about_an_axis and inquiry.case.data in PLAIN and is_short
    if clause.relation == ">" and is_about_an_axis and clause != _loosened(clause):
        return is_short  # A long bound that is not round may stand for a bound on a product.
    return clause.relation != "==" or is_short


def _loosened(clause: Clause) -> Clause:
    """Return a clause with its bound moved outwards to a power of two, unless it is next to one.

    Where failures are rare, the true bound may lie well beyond the last failure that was seen.
    """
    bound = clause.value
    if clause.modulus or not isinstance(bound, int) or bound <= _LARGEST_UNROUNDED_BOUND:
        return clause
    if _is_a_power_of_two(bound):
        return clause
    if clause.relation == ">" and not _is_a_power_of_two(bound + 1):
        power_below = 1 << ((2 * bound // 3).bit_length() - 1)
        return clause._replace(value=power_below)
    if clause.relation == "<" and not _is_a_power_of_two(bound - 1):
        power_above = 1 << (3 * bound // 2).bit_length()
        return clause._replace(value=power_above + 1)
    return clause


def _is_a_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def _without_its_bound(clause: Clause) -> tuple[str, str, int]:
    return clause.name, clause.relation, clause.modulus
