"""Finds the rule that separates failing shapes from passing ones, and tries to refute it."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from random import Random

from pytest_gemm.diagnosis import rules
from pytest_gemm.diagnosis.fitting import Fitter
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.rules import Region, Rule
from pytest_gemm.diagnosis.sampling import Sampler
from pytest_gemm.engine.earlier_calls import AT_OTHER_SHAPES
from pytest_gemm.model.shapes import Shape
from pytest_gemm.numerics.data import REAL
from pytest_gemm.ops.operation import Operation

_FIRST_SAMPLES, _SAMPLES_A_FIT = 120, 40
_UNTRIED_A_ROUND = 1200
_FRESH_SAMPLES = 200  # that a rule must get right in a row, none of which it was fitted to
_FEWEST = 24  # where the declared limits leave few shapes
_MOST_CLAUSES, _LARGEST_ODD_BLOCK = 4, 4800
_FEWEST_FAILING = 8
_FAR_SAMPLES = 30
_BRIEFLY = 60
_FITS = 14
_MORE_DRAWS = 10
_TRUE_PASSES = 6  # in a row, after which the others are taken to be true too
_BORDER_POINTS = 3  # failures from which each clause's border is crossed


@dataclass(frozen=True)
class Survey:
    operation: Operation
    failing: list[Shape]
    passing: list[Shape]
    rule: Rule | None  # None unless one has survived

    @property
    def region(self) -> Region:
        """That of the smallest failure. Any other may be another fault's."""
        return self.rule[0] if self.rule else ()

    @property
    def tiles(self) -> dict[str, int]:
        """By axis, if it fails on ragged axes, each alone, and for nothing else."""
        rule, axes = self.rule or (), self.operation.axes
        if all(len(one) == 1 and one[0].is_ragged and one[0].name in axes for one in rule):
            return {clause.name: clause.modulus for (clause,) in rule}
        return {}

    def covers(self, shape: Shape) -> bool:
        return rules.covers(self.rule or (), self.operation.quantities(shape))

    def in_first_region(self, shape: Shape) -> bool:
        return bool(self.rule) and rules.within(self.region, self.operation.quantities(shape))

    def modulus(self, axis: str) -> int | None:
        """The block size, if failure needs a remainder on this axis."""
        return next(
            (one.modulus for one in self.region if one.is_ragged and one.name == axis), None
        )

    def __str__(self) -> str:
        failed, passed = len(self.failing), len(self.passing)
        if self.rule is None:
            return ""
        which = self.operation.telling_shapes and f"; all {self.operation.telling_shapes}"
        if not passed:
            return f"at every shape tried ({failed} of {failed}{which})"
        counts = f"{failed} of {failed} such cases, 0 of {passed} others"
        return f"{rules.in_words(self.rule)} ({counts}{which})"


def survey(inquiry: Inquiry) -> Survey:
    """Try the failing case at other shapes, within the inquiry's limit."""
    samples = _Samples(inquiry)
    if inquiry.sign.is_fatal or inquiry.case.mode == "threads":
        return samples.as_survey(None)  # each failure costs a restart, or comes by chance
    if inquiry.case.mode in AT_OTHER_SHAPES:
        return samples.as_survey(None)  # what a sample leaves behind may decide the next
    if inquiry.plan.own_shapes is not None:
        samples.add(inquiry.plan.own_shapes)
        return samples.as_survey(None)
    samples.add([inquiry.first_case.shape, *samples.sampler.neighbours()])
    samples.add_drawn(_FIRST_SAMPLES)
    for _ in range(_FITS):
        rule = samples.fitted()
        if rule and _is_about_the_bound(inquiry, rule):
            break
        if (
            rule
            and not _is_contrived(rule)
            and samples.cross_borders(rule)
            and samples.bear_out(rule)
        ):
            return samples.as_survey(rule)
        if not inquiry.may_try(inquiry.case):
            break
        samples.add_drawn(_SAMPLES_A_FIT)
    return samples.as_survey(None)


def brief_survey(inquiry: Inquiry) -> Survey:
    """For a kernel that has been wrong in every call so far, which should not be kept waiting."""
    samples, everywhere = _Samples(inquiry), ((),)
    is_borne_out = inquiry.plan.own_shapes is None and samples.add_drawn(_BRIEFLY, everywhere)
    return samples.as_survey(everywhere if is_borne_out else None)


def _is_contrived(rule: Rule) -> bool:
    """Such rules have fitted hundreds of samples, and then been wrong."""
    moduli = (one.modulus for region in rule for one in region if one.modulus > _LARGEST_ODD_BLOCK)
    return max(map(len, rule)) > _MOST_CLAUSES or any(one & (one - 1) for one in moduli)


def _is_about_the_bound(inquiry: Inquiry, rule: Rule) -> bool:
    """An error bound grows with the sum until it hides the fault, which has not gone away."""
    expectation = inquiry.outcome.expectation
    has_a_bound = inquiry.case.data in REAL and expectation and expectation.scale is not None
    return bool(has_a_bound) and any(one.relation == "<" for region in rule for one in region)


class _Samples:
    def __init__(self, inquiry: Inquiry) -> None:
        case = inquiry.case
        self.sampler = Sampler(inquiry.plan, case.shape, "survey")
        self._inquiry, self._quantities = inquiry, inquiry.plan.operation.quantities
        self._case = case.but(data="integers") if case.data == "ones" else case
        self._failed = {case.shape: True}
        self._untried: list[Shape] = []
        self._doubted: set[Shape] = set()
        self._rng = Random(inquiry.plan.settings.seed)

    def _where(self, failed: bool) -> list[Shape]:
        return [shape for shape, seen in self._failed.items() if seen == failed]

    def as_survey(self, rule: Rule | None) -> Survey:
        return Survey(self._inquiry.plan.operation, self._where(True), self._where(False), rule)

    def add(self, shapes: Iterable[Shape]) -> None:
        for shape in shapes:
            self._try(shape)

    def add_drawn(self, count: int, rule: Rule | None = None) -> bool:
        """False if the limit ends it, or the rule gets one wrong. There may be fewer to have."""
        failing, passing = self._where(True), self._where(False)
        for _ in range(5 * count):
            shape = self.sampler.draw(failing, passing)
            if self._try(shape):
                if rule and not self._agrees(rule, shape):
                    return False
                (failing if self._failed[shape] else passing).append(shape)
                if not (count := count - 1):
                    return True
        return len(self._failed) >= _FEWEST and self._inquiry.may_try(self._case)

    def bear_out(self, rule: Rule) -> bool:
        so_far = all(self._agrees(rule, shape) for shape in list(self._failed))
        holds = so_far and self._beats_rivals(rule) and self._holds_far_away(rule)
        holds = holds and self.add_drawn(_FRESH_SAMPLES, rule)
        return holds and len(self._where(True)) >= min(_FEWEST_FAILING, len(self._failed) // 10)

    def _holds_far_away(self, rule: Rule) -> bool:
        """At large shapes that miss it by one clause, and at flat ones."""

        def clauses_missed(shape: Shape) -> int:
            quantities = self._quantities(shape)
            return min(sum(not rules.within((x,), quantities) for x in one) for one in rule)

        missing = [one for one in self.sampler.far_away() if clauses_missed(one) == 1]
        shapes = self._rng.sample(missing, min(len(missing), _FAR_SAMPLES))
        for failing in self._rng.choices(self._where(True), k=_BORDER_POINTS):
            shapes += self.sampler.flattened(failing)
        self.add(shapes)
        return all(self._agrees(rule, shape) for shape in shapes if shape in self._failed)

    def _beats_rivals(self, rule: Rule) -> bool:
        """Draw many shapes, and try only those on which a rule as good as this one differs."""
        failing, passing = self._where(True), self._where(False)
        drawn = (self.sampler.draw(failing, passing, dear=0.5) for _ in range(_UNTRIED_A_ROUND))
        self._untried += drawn
        untried = [one for one in dict.fromkeys(self._untried) if one not in self._failed]
        untried.sort(key=self._inquiry.plan.operation.cost)
        disputed = self._fitter().disputed(rule, [self._quantities(one) for one in untried])
        self.add(shapes := [untried[index] for index in disputed])
        return all(self._agrees(rule, shape) for shape in shapes if shape in self._failed)

    def fitted(self) -> Rule | None:
        region = self._fitter().one_region()
        if self._doubt_passes((region,)):
            return (self._fitter().one_region(),)
        return self._fitter().several_regions()

    def cross_borders(self, rule: Rule) -> bool:
        """Step out through each clause alone, and go on for as long as it still fails there."""
        holds = True
        for region in rule:
            inside = [
                one for one in self._where(True) if rules.within(region, self._quantities(one))
            ]
            for start in [*inside[:1], *self._rng.choices(inside, k=_BORDER_POINTS - 1)]:
                for path in self.sampler.across(rule, region, start):
                    holds &= not list(takewhile(self._fails_at, path))
        return holds

    def _fails_at(self, shape: Shape) -> bool:
        self._try(shape, draws=None)
        return self._failed.get(shape, False)

    def _fitter(self) -> Fitter:
        samples = [self._quantities(shape) for shape in self._failed]
        return Fitter(samples, list(self._failed.values()), self._inquiry.plan.operation.axes)

    def _try(self, shape: Shape, draws: int | None = 1) -> bool:
        """Whether it is a new sample."""
        inquiry, case = self._inquiry, self._case.but(shape=shape)
        is_new = shape not in self._failed and type(shape) is type(self._case.shape)
        if not (is_new and inquiry.admits(case) and inquiry.plan.operation.is_telling(shape)):
            return False
        if not inquiry.may_try(case):
            return False
        if (failed := inquiry.fails(case, draws)) is not None:
            self._failed[shape] = failed
        return failed is not None

    def _agrees(self, rule: Rule, shape: Shape) -> bool:
        """Data can pass by chance, so other draws are tried where the rule expects a failure."""
        expected, case = rules.covers(rule, self._quantities(shape)), self._case.but(shape=shape)
        if expected and not self._failed[shape] and shape not in self._doubted:
            self._doubted.add(shape)
            draws = _MORE_DRAWS if self._inquiry.is_cheap(case) else 2
            self._failed[shape] = self._inquiry.may_try(case) and bool(
                self._inquiry.failure(case, draws)
            )
        return expected == self._failed[shape]

    def _doubt_passes(self, rule: Rule) -> bool:
        """Whether every pass inside the rule was one by chance."""
        true_passes, cost = 0, self._inquiry.plan.operation.cost
        for shape in sorted(self._where(False), key=cost):
            is_new = shape not in self._doubted
            true_passes += is_new and not self._agrees(rule, shape)
            if true_passes == _TRUE_PASSES:
                break
        return not any(rules.covers(rule, self._quantities(one)) for one in self._where(False))
