"""The shapes at which a failing case has been run, and the attempts to refute a rule.

Each attempt looks for one way in which a rule that fits all the samples can still be wrong. Every
shape that it runs becomes a sample, so a counterexample improves the next fit. See `conditions.py`.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from random import Random

from pytest_gemm.diagnosis import rules
from pytest_gemm.diagnosis.fitting import Fitter
from pytest_gemm.diagnosis.inquiry import Inquiry
from pytest_gemm.diagnosis.rules import Clause, ShapeRegion, ShapeRule
from pytest_gemm.diagnosis.sampling import Sampler
from pytest_gemm.model.shapes import Shape

_CANDIDATES = 1200  # shapes that are drawn at a time, of which only a few are run
_FRESH_SAMPLES = 200  # that a rule must predict in a row, none of which it was fitted to
_DRAWS_PER_SAMPLE = 5  # Many draws give a shape that has been tried already.
# A near miss fails just one clause of a region.
_NEAR_MISSES, _FEWEST_NEAR_MISSES = 50, 12
_FEWEST_SAMPLES = 24  # where the declared limits leave few shapes
_FEWEST_FAILURES, _FEWEST_FAILING_SIZES = 8, 4
_SCATTERED_SAMPLES, _SCATTERED_DRAWS = 600, 3600
_FAR_SAMPLES = 30
_RETRIES_IF_CHEAP, _RETRIES_IF_EXPENSIVE = 10, 2  # draws of the data, after a suspect pass
_ENOUGH_TRUE_PASSES = 6  # After so many survive their retries, the others are believed too.
_BORDER_POINTS = 3  # failures from which each clause's border is crossed


class Samples:
    """Runs one case at many shapes, and remembers at which of them it failed."""

    def __init__(
        self, inquiry: Inquiry, failing: Iterable[Shape] = (), passing: Iterable[Shape] = ()
    ) -> None:
        self._inquiry, self._case = inquiry, inquiry.case_with_random_data
        operation, smallest = inquiry.plan.operation, inquiry.case.shape
        self._quantities, self._cost = operation.shapes.quantities, operation.counts.cost
        self._failed = dict.fromkeys([smallest, *failing], True) | dict.fromkeys(passing, False)
        self.sampler = Sampler(inquiry.plan, smallest, f"survey{len(self._failed)}")
        self._candidates: list[Shape] = []  # drawn, and kept to decide between rival rules
        self._retried: set[Shape] = set()
        self._rng = Random(inquiry.plan.settings.seed)

    # What has been seen

    def failing(self) -> list[Shape]:
        return [shape for shape, failed in self._failed.items() if failed]

    def passing(self) -> list[Shape]:
        return [shape for shape, failed in self._failed.items() if not failed]

    @property
    def has_enough_failures(self) -> bool:
        """Whether there are several failures, or at least a tenth of the samples are failures."""
        return len(self.failing()) >= min(_FEWEST_FAILURES, len(self._failed) // 10)

    def has_a_pass_in(self, region: ShapeRegion) -> bool:
        return any(self._is_in(region, shape) for shape in self.passing())

    def fitter(self) -> Fitter:
        samples = [self._quantities(shape) for shape in self._failed]
        axes = self._inquiry.plan.operation.shapes.axes.names
        return Fitter(samples, list(self._failed.values()), axes)

    def fit_rule(self) -> ShapeRule | None:
        """Return one region that separates the samples, or else several, or else None."""
        region = self.fitter().single_region()
        if self._passes_were_luck(region):
            return (self.fitter().single_region(),)  # The retries may have changed the samples.
        return self.fitter().several_regions()

    # Taking samples

    def add(self, shapes: Iterable[Shape]) -> None:
        for shape in shapes:
            self._run(shape)

    def add_drawn(self, count: int, rule: ShapeRule | None = None) -> bool:
        """Run random new shapes. Return False if one refutes the rule, or too few could be run."""
        failing, passing, added = self.failing(), self.passing(), 0
        for _ in range(_DRAWS_PER_SAMPLE * count):
            shape = self.sampler.draw(failing, passing)
            if not self._run(shape):
                continue
            if rule and not self._agrees(rule, shape):
                return False
            (failing if self._failed[shape] else passing).append(shape)
            added += 1
            if added == count:
                return True
        # The declared limits may leave fewer shapes than were asked for.
        return len(self._failed) >= _FEWEST_SAMPLES and self._has_time()

    def _run(self, shape: Shape, draws: int | None = 1) -> bool:
        """Run the case at a shape if that is new and allowed. Return whether it gave a sample."""
        inquiry, case = self._inquiry, self._case.but(shape=shape)
        is_new = shape not in self._failed and shape.has_axes_of(self._case.shape)
        if (
            not is_new
            or shape.is_degenerate
            or not (inquiry.admits(case) and inquiry.may_try(case))
        ):
            return False
        failed = inquiry.fails(case, draws)
        if failed is not None:
            self._failed[shape] = failed
        return failed is not None

    def _fails_at(self, shape: Shape) -> bool:
        """Return whether a shape fails, with as many draws of the data as that needs."""
        self._run(shape, draws=None)
        return self._failed.get(shape, False)

    def _agrees(self, rule: ShapeRule, shape: Shape) -> bool:
        """Return whether a rule predicts a sample. An unexpected pass is retried on new data."""
        inquiry, case = self._inquiry, self._case.but(shape=shape)
        should_fail = rules.covers(rule, self._quantities(shape))
        if should_fail and not self._failed[shape] and shape not in self._retried:
            self._retried.add(shape)
            draws = _RETRIES_IF_CHEAP if inquiry.is_cheap(case) else _RETRIES_IF_EXPENSIVE
            self._failed[shape] = inquiry.may_try(case) and bool(inquiry.failure(case, draws))
        return should_fail == self._failed[shape]

    def _predicts(self, rule: ShapeRule, shapes: list[Shape]) -> bool:
        """Run shapes, and return whether a rule predicts all of those that gave a sample."""
        self.add(shapes)
        return all(self._agrees(rule, shape) for shape in shapes if shape in self._failed)

    def _passes_were_luck(self, region: ShapeRegion) -> bool:
        """Retry the passes inside a region, and return whether none of them is left."""
        true_passes = 0
        for shape in sorted(self.passing(), key=self._cost):
            if shape not in self._retried and not self._agrees((region,), shape):
                true_passes += 1
            if true_passes == _ENOUGH_TRUE_PASSES:
                break
        return not self.has_a_pass_in(region)

    def _has_time(self) -> bool:
        return self._inquiry.may_try(self._case)

    def _is_in(self, region: ShapeRegion, shape: Shape) -> bool:
        return rules.within(region, self._quantities(shape))

    def _clauses_missed(self, rule: ShapeRule, shape: Shape) -> int:
        """Return how many clauses a shape fails, in the region that it is closest to."""
        quantities = self._quantities(shape)
        return min(
            sum(not rules.within((clause,), quantities) for clause in region) for region in rule
        )

    # Attempts to refute a rule. Each returns whether the rule survived.

    def holds_at_borders(self, rule: ShapeRule) -> bool:
        """Step out of each region through each clause, and go on for as long as the case fails."""
        survived = True
        for region in rule:
            inside = [shape for shape in self.failing() if self._is_in(region, shape)]
            for start in [*inside[:1], *self._rng.choices(inside, k=_BORDER_POINTS - 1)]:
                for path in self.sampler.paths_out(rule, region, start):
                    for shape in path:
                        if not self._fails_at(shape):
                            break
                        survived = False  # Going on shows the next fit where the border is.
        return survived

    def confirm(self, rule: ShapeRule) -> bool:
        """Make all the other attempts on an exact rule, until one of them refutes it."""
        return (
            all(self._agrees(rule, shape) for shape in list(self._failed))
            and self._beats_rivals(rule)
            and self._holds_far_away(rule)
            and self.has_no_second_region(rule)
            and self.add_drawn(_FRESH_SAMPLES, rule)
            and self.has_enough_failures
            and all(map(self._has_evidence_for_moduli, rule))
            and self.holds_when_scattered(rule)
        )

    def _beats_rivals(self, rule: ShapeRule) -> bool:
        """Draw many shapes, and run only those on which an equally good rule differs from this."""
        failing, passing = self.failing(), self.passing()
        for _ in range(_CANDIDATES):
            self._candidates.append(self.sampler.draw(failing, passing, expensive_share=0.5))
        untried = [shape for shape in dict.fromkeys(self._candidates) if shape not in self._failed]
        untried.sort(key=self._cost)
        disputed = self.fitter().disputed(rule, [self._quantities(shape) for shape in untried])
        return self._predicts(rule, [untried[index] for index in disputed])

    def _holds_far_away(self, rule: ShapeRule) -> bool:
        """Run large near misses, flat shapes, and shapes with one very long axis."""
        far_away = self.sampler.far_away()
        near_misses = [shape for shape in far_away if self._clauses_missed(rule, shape) == 1]
        shapes = self._rng.sample(near_misses, min(len(near_misses), _FAR_SAMPLES))
        for failure in self._rng.choices(self.failing(), k=_BORDER_POINTS):
            shapes += self.sampler.mutator.flattened(failure)
        shapes += self.sampler.stretched(rule)
        return self._predicts(rule, shapes)

    def has_no_second_region(self, rule: ShapeRule) -> bool:
        """Run shapes outside the rule, where the same bug is likely to show on another axis.

        They are failures with axes exchanged or traded, and aligned shapes beside extreme failures.
        """
        mutator, failing = self.sampler.mutator, sorted(self.failing(), key=self._cost)
        extremes = dict.fromkeys(
            pick(failing, key=itemgetter(axis)) for axis in failing[0].sizes for pick in (min, max)
        )
        aligned = [shape for extreme in extremes for shape in mutator.aligned_steps(extreme)]
        self._rng.shuffle(aligned)
        is_outside = partial(self._clauses_missed, rule)
        shapes = chain(
            islice(filter(is_outside, mutator.mirrored(failing)), _FAR_SAMPLES),
            islice(filter(is_outside, mutator.traded(failing[0])), _FAR_SAMPLES),
            islice(filter(is_outside, aligned), 2 * _NEAR_MISSES),
        )
        return not any(map(self._fails_at, shapes)) and self._has_time()

    def _has_evidence_for_moduli(self, region: ShapeRegion) -> bool:
        """Return whether failures were seen at several of the sizes that each remainder allows."""
        samples = {shape: self._quantities(shape) for shape in self._failed}
        for name in {clause.name for clause in region if clause.modulus}:
            clauses = tuple(clause for clause in region if clause.name == name)
            allowed = {sample[name] for sample in samples.values() if rules.within(clauses, sample)}
            failed = allowed.intersection(samples[shape][name] for shape in self.failing())
            if len(failed) < min(len(allowed), _FEWEST_FAILING_SIZES):
                return False
        return True

    def holds_when_scattered(self, rule: ShapeRule, is_exact: bool = True) -> bool:
        """Run cheap shapes with several axes moved at once, for as long as the limit allows."""
        new_samples = filter(self._run, self._scattered(rule, is_exact))
        return all(self._agrees(rule, shape) for shape in islice(new_samples, _SCATTERED_SAMPLES))

    def _scattered(self, rule: ShapeRule, is_exact: bool) -> Iterator[Shape]:
        """Yield near misses, a quarter of the farther misses, and what an exact rule holds."""
        failing = self.failing()
        for index in range(_SCATTERED_DRAWS):
            if not self._has_time():
                return
            parent = self._rng.choice((failing[0], self._rng.choice(failing)))
            if shape := self.sampler.scattered(parent):
                missed = self._clauses_missed(rule, shape)
                if missed == 1 or (missed > 1 and index % 4 == 0) or (missed == 0 and is_exact):
                    yield shape

    def is_needed(self, clause: Clause, region: ShapeRegion) -> bool:
        """Return whether the case passes wherever only this clause fails. In doubt, it does not."""
        sampler, failing = self.sampler, self.failing()
        others = tuple(other for other in region if other != clause)

        def is_a_near_miss(shape: Shape) -> bool:
            quantities = self._quantities(shape)
            return rules.within(others, quantities) and not rules.within((clause,), quantities)

        starts = self._rng.choices(failing, k=2 * _BORDER_POINTS)
        paths = (path for start in starts for path in sampler.paths_out((region,), region, start))
        flat = (shape for start in starts for shape in sampler.mutator.flattened(start))
        drawn = (sampler.draw(failing) for _ in range(_CANDIDATES))
        far_away = list(filter(is_a_near_miss, sampler.far_away()))
        some_far_away = self._rng.sample(far_away, min(len(far_away), _FAR_SAMPLES // 2))
        for shapes in (chain.from_iterable(paths), flat, drawn, some_far_away):
            if any(map(self._fails_at, islice(filter(is_a_near_miss, shapes), _NEAR_MISSES))):
                return False
        passed_near_misses = sum(map(is_a_near_miss, self.passing()))
        return passed_near_misses >= _FEWEST_NEAR_MISSES and self._has_time()
