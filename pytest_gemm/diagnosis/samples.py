"""The shapes at which a failing case has been tried, and the attempts to refute a rule by them."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, takewhile
from random import Random

from pytest_gemm.diagnosis import rules
from pytest_gemm.diagnosis.fitting import Fitter
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.rules import Clause, Region, Rule
from pytest_gemm.diagnosis.sampling import Sampler
from pytest_gemm.model.shapes import Shape

_UNTRIED_A_ROUND = 1200
_FRESH_SAMPLES = 200  # that a rule must get right in a row, none of which it was fitted to
_NEAR_MISSES, _FEWEST_NEAR_MISSES = 50, 12  # for each clause that is said to be needed
_FEWEST = 24  # where the declared limits leave few shapes
_FEWEST_FAILING, _FEWEST_SIZES = 8, 4
_SCATTERED = 600
_FAR_SAMPLES = 30
_MORE_DRAWS = 10
_TRUE_PASSES = 6  # in a row, after which the others are taken to be true too
_BORDER_POINTS = 3  # failures from which each clause's border is crossed


class Samples:
    def __init__(
        self, inquiry: Inquiry, failing: Iterable[Shape] = (), passing: Iterable[Shape] = ()
    ) -> None:
        case = inquiry.case
        self._inquiry, self._quantities = inquiry, inquiry.plan.operation.shapes.quantities
        self._case = case.but(data="integers") if case.data == "ones" else case
        self._failed = dict.fromkeys([case.shape, *failing], True) | dict.fromkeys(passing, False)
        self.sampler = Sampler(inquiry.plan, case.shape, f"survey{len(self._failed)}")
        self._untried: list[Shape] = []
        self._doubted: set[Shape] = set()
        self._rng = Random(inquiry.plan.settings.seed)

    def where(self, failed: bool) -> list[Shape]:
        return [shape for shape, seen in self._failed.items() if seen == failed]

    def add(self, shapes: Iterable[Shape]) -> None:
        for shape in shapes:
            self._try(shape)

    def add_drawn(self, count: int, rule: Rule | None = None) -> bool:
        """False if the limit ends it, or the rule gets one wrong. There may be fewer to have."""
        failing, passing = self.where(True), self.where(False)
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
        holds = holds and self.has_no_second_region(rule) and self.add_drawn(_FRESH_SAMPLES, rule)
        holds = holds and self.has_enough_failures and all(map(self._has_seen_its_moduli, rule))
        return holds and self.holds_when_scattered(rule)

    def _has_seen_its_moduli(self, region: Region) -> bool:
        """A remainder says little if the failures have few of the sizes that it allows."""
        samples = {shape: self._quantities(shape) for shape in self._failed}
        for name in {clause.name for clause in region if clause.modulus}:
            on_it = tuple(clause for clause in region if clause.name == name)
            allowed = {one[name] for one in samples.values() if rules.within(on_it, one)}
            failed = allowed.intersection(samples[shape][name] for shape in self.where(True))
            if len(failed) < min(len(allowed), _FEWEST_SIZES):
                return False
        return True

    def holds_when_scattered(self, rule: Rule, is_exact: bool = True) -> bool:
        """A last attempt, on cheap shapes with any axes moved, for as long as the limit allows."""
        for shape in islice(filter(self._try, self._scattered(rule, is_exact)), _SCATTERED):
            if not self._agrees(rule, shape):
                return False
        return True

    def _scattered(self, rule: Rule, is_exact: bool) -> Iterator[Shape]:
        """Those that the rule speaks of, but few that miss it by several clauses."""
        failing = self.where(True)
        for index in takewhile(lambda _: self._inquiry.may_try(self._case), range(6 * _SCATTERED)):
            parent = self._rng.choice((failing[0], self._rng.choice(failing)))
            if shape := self.sampler.scattered(parent):
                missed = self._clauses_missed(rule, shape)
                if missed == 1 or (index % 4 == 0 if missed else is_exact):
                    yield shape

    def has_no_second_region(self, rule: Rule) -> bool:
        """At failures mirrored or reshaped, and beside those that are extreme on some axis."""
        failing = sorted(self.where(True), key=self._inquiry.plan.operation.counts.cost)
        sizes = [partial(_size_on, axis) for axis in failing[0].sizes]
        outliers = dict.fromkeys(pick(failing, key=size) for size in sizes for pick in (min, max))
        beside = [shape for one in outliers for shape in self.sampler.mutator.aligned_steps(one)]
        self._rng.shuffle(beside)
        is_outside = partial(self._clauses_missed, rule)
        shapes = chain(
            islice(filter(is_outside, self.sampler.mutator.mirrored(failing)), _FAR_SAMPLES),
            islice(filter(is_outside, self.sampler.mutator.traded(failing[0])), _FAR_SAMPLES),
            islice(filter(is_outside, beside), 2 * _NEAR_MISSES),
        )
        is_refuted = any(map(self._fails_at, shapes))
        return not is_refuted and self._inquiry.may_try(self._case)

    def _clauses_missed(self, rule: Rule, shape: Shape) -> int:
        quantities = self._quantities(shape)
        return min(sum(not rules.within((x,), quantities) for x in one) for one in rule)

    @property
    def has_enough_failures(self) -> bool:
        return len(self.where(True)) >= min(_FEWEST_FAILING, len(self._failed) // 10)

    def has_a_pass_in(self, region: Region) -> bool:
        return any(rules.within(region, self._quantities(one)) for one in self.where(False))

    def is_needed(self, clause: Clause, region: Region) -> bool:
        """Whether it passes wherever just this clause is missed. False if that is left in doubt."""
        others, failing = tuple(one for one in region if one != clause), self.where(True)

        def is_a_near_miss(shape: Shape) -> bool:
            quantities = self._quantities(shape)
            return rules.within(others, quantities) and not rules.within((clause,), quantities)

        starts = self._rng.choices(failing, k=2 * _BORDER_POINTS)
        paths = (path for one in starts for path in self.sampler.across((region,), region, one))
        drawn = (self.sampler.draw(failing) for _ in range(_UNTRIED_A_ROUND))
        far = list(filter(is_a_near_miss, self.sampler.far_away()))
        ways = (
            chain.from_iterable(paths),
            (x for one in starts for x in self.sampler.mutator.flattened(one)),
            drawn,
            self._rng.sample(far, min(len(far), _FAR_SAMPLES // 2)),
        )
        for shapes in ways:
            for shape in islice(filter(is_a_near_miss, shapes), _NEAR_MISSES):
                if self._fails_at(shape):
                    return False
        passes = sum(map(is_a_near_miss, self.where(False)))
        return passes >= _FEWEST_NEAR_MISSES and self._inquiry.may_try(self._case)

    def _holds_far_away(self, rule: Rule) -> bool:
        """At large shapes that miss it by one clause, and at flat and long ones."""
        missing = [one for one in self.sampler.far_away() if self._clauses_missed(rule, one) == 1]
        shapes = self._rng.sample(missing, min(len(missing), _FAR_SAMPLES))
        for failing in self._rng.choices(self.where(True), k=_BORDER_POINTS):
            shapes += self.sampler.mutator.flattened(failing)
        shapes += self.sampler.stretched(rule)
        self.add(shapes)
        return all(self._agrees(rule, shape) for shape in shapes if shape in self._failed)

    def _beats_rivals(self, rule: Rule) -> bool:
        """Draw many shapes, and try only those on which a rule as good as this one differs."""
        failing, passing = self.where(True), self.where(False)
        drawn = (
            self.sampler.draw(failing, passing, expensive_share=0.5)
            for _ in range(_UNTRIED_A_ROUND)
        )
        self._untried += drawn
        untried = [one for one in dict.fromkeys(self._untried) if one not in self._failed]
        untried.sort(key=self._inquiry.plan.operation.counts.cost)
        disputed = self.fitter().disputed(rule, [self._quantities(one) for one in untried])
        self.add(shapes := [untried[index] for index in disputed])
        return all(self._agrees(rule, shape) for shape in shapes if shape in self._failed)

    def fitted(self) -> Rule | None:
        region = self.fitter().one_region()
        if self._doubt_passes((region,)):
            return (self.fitter().one_region(),)
        return self.fitter().several_regions()

    def cross_borders(self, rule: Rule) -> bool:
        """Step out through each clause alone, and go on for as long as it still fails there."""
        holds = True
        for region in rule:
            inside = [
                one for one in self.where(True) if rules.within(region, self._quantities(one))
            ]
            for start in [*inside[:1], *self._rng.choices(inside, k=_BORDER_POINTS - 1)]:
                for path in self.sampler.across(rule, region, start):
                    holds &= not list(takewhile(self._fails_at, path))
        return holds

    def _fails_at(self, shape: Shape) -> bool:
        self._try(shape, draws=None)
        return self._failed.get(shape, False)

    def fitter(self) -> Fitter:
        samples = [self._quantities(shape) for shape in self._failed]
        return Fitter(
            samples, list(self._failed.values()), self._inquiry.plan.operation.shapes.axes.names
        )

    def _try(self, shape: Shape, draws: int | None = 1) -> bool:
        """Whether it is a new sample."""
        inquiry, case = self._inquiry, self._case.but(shape=shape)
        is_new = shape not in self._failed and shape.has_axes_of(self._case.shape)
        if not (is_new and inquiry.admits(case) and not shape.is_degenerate):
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
        true_passes, cost = 0, self._inquiry.plan.operation.counts.cost
        for shape in sorted(self.where(False), key=cost):
            is_new = shape not in self._doubted
            true_passes += is_new and not self._agrees(rule, shape)
            if true_passes == _TRUE_PASSES:
                break
        return not any(rules.covers(rule, self._quantities(one)) for one in self.where(False))


def _size_on(axis: str, shape: Shape) -> int:
    return shape.sizes[axis]
