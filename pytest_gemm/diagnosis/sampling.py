"""Proposes shapes for a failing case: near it, far from it, and across the borders of a rule."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from random import Random

from pytest_gemm.cases.mutation import ShapeMutator
from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.rules import Clause, ShapeRegion, ShapeRule, covers, within
from pytest_gemm.model.shapes import Shape

# A sample may cost this many cost units, or this multiple of the smallest failure if that is more.
_USUAL_COST, _USUAL_MULTIPLE = 8, 2.5
_EXPENSIVE_COST, _EXPENSIVE_MULTIPLE = 120, 5
_EXPENSIVE_SHARE = 0.08  # of the random samples
_MUTATED_SHARE = 0.85  # of the random samples; the others come from anywhere
_MOST_TRIES = 30
_FARTHEST_STEP = 130  # to a size at which a rule's other clauses hold again
_OUTWARD_REACH = 8  # An upward path ends at about this multiple of the border.


class Sampler:
    """Makes shapes that the kernel supports and that are affordable. It runs none of them."""

    def __init__(self, plan: Plan, smallest: Shape, seed: object) -> None:
        """`smallest` is the shape of the smallest failure."""
        self._plan, self._smallest = plan, smallest
        self._quantities = plan.operation.shapes.quantities
        self._rng = Random(f"{plan.settings.seed} {seed}")
        cost = plan.operation.counts.cost(smallest)
        usual_cost = max(_USUAL_COST, _USUAL_MULTIPLE * cost)
        expensive_cost = max(_EXPENSIVE_COST, _EXPENSIVE_MULTIPLE * cost)
        self._cheap_mutator = ShapeMutator(plan, self._rng, usual_cost)
        self.mutator = ShapeMutator(plan, self._rng, expensive_cost)

    def neighbours(self) -> Iterator[Shape]:
        """Yield the shapes next to the smallest failure, and some that are whole tiles."""
        yield from self.mutator.neighbours(self._smallest)
        yield from self._plan.shapes.sweep("tiles")

    def draw(
        self,
        failing: Sequence[Shape],
        passing: Sequence[Shape] = (),
        expensive_share: float = _EXPENSIVE_SHARE,
    ) -> Shape:
        """Return a mutation of a known shape or, now and then, a shape from anywhere."""
        rng, mutator = self._rng, self._random_mutator(expensive_share)
        for _ in range(_MOST_TRIES):
            if rng.random() < _MUTATED_SHARE:
                parents = rng.choice(([self._smallest], failing, failing, passing or failing))
                shape = mutator.mutated(rng.choice(parents))
            else:
                shape = mutator.anywhere(self._smallest)
            if shape and shape.has_axes_of(self._smallest) and not shape.is_degenerate:
                return shape
        return self._smallest

    def scattered(self, parent: Shape) -> Shape | None:
        """Return a shape with several axes moved at once, or None if that one is not usable."""
        return self._random_mutator().scattered(parent)

    def far_away(self) -> list[Shape]:
        """Return the affordable shapes of the standard level that a draw seldom reaches."""
        shapes = [] if self._plan.is_quick else self._plan.shapes.sweep("middle", "large")
        cost = self._plan.operation.counts.cost
        return [
            shape
            for shape in filter(self.mutator.is_usable, shapes)
            if shape.has_axes_of(self._smallest) and cost(shape) > cost(self._smallest) / 2
        ]

    def stretched(self, rule: ShapeRule) -> Iterator[Shape]:
        """Yield the smallest failure with one axis 4, 16, 64... times as long, inside a rule."""
        for axis, size in self._smallest.lengths.items():
            for power in range(1, 10):
                longer = size * 4**power
                for nearby in (longer, longer + size, longer + 1):
                    shape = self.mutator.resized(self._smallest, {axis: nearby})
                    if shape and covers(rule, self._quantities(shape)):
                        yield shape
                        break

    def paths_out(
        self, rule: ShapeRule, region: ShapeRegion, inside: Shape
    ) -> Iterator[Iterator[Shape]]:
        """Yield paths out of a region. Each crosses a clause along one axis, in doubling steps."""
        for clause, axis, direction in product(region, inside.sizes, (-1, 1)):
            border = self._border(clause, inside, axis, direction)
            if border is None:
                continue
            others = tuple(other for other in region if other != clause)
            reach = border if direction < 0 else _OUTWARD_REACH * border
            distances = (0, *(2**power for power in range(reach.bit_length())))
            sizes = [border + direction * distance for distance in distances]
            near_miss_from = partial(self._first_near_miss, rule, others, inside, axis, direction)
            yield filter(None, map(near_miss_from, sizes))

    def _random_mutator(self, expensive_share: float = _EXPENSIVE_SHARE) -> ShapeMutator:
        return self.mutator if self._rng.random() < expensive_share else self._cheap_mutator

    def _border(self, clause: Clause, start: Shape, axis: str, direction: int) -> int | None:
        """Return the nearest size in one direction at which a clause no longer holds."""

        def holds(size: int) -> bool:
            return within((clause,), self._quantities(start.resized({axis: size})))

        inside = start[axis]
        for power in range(max(inside.bit_length() + 3, 8)):
            outside = max(start[axis] + direction * 2**power, start.minimum(axis))
            if not holds(outside):
                while abs(outside - inside) > 1:
                    middle = (inside + outside) // 2
                    inside, outside = (middle, outside) if holds(middle) else (inside, middle)
                return outside
            inside = outside
        return None

    def _first_near_miss(
        self,
        rule: ShapeRule,
        others: ShapeRegion,
        shape: Shape,
        axis: str,
        direction: int,
        start: int,
    ) -> Shape | None:
        """Return the first shape from a size onwards where `others` hold and the rule does not."""
        has_moduli = any(clause.modulus for region in rule for clause in region)
        steps = _FARTHEST_STEP if has_moduli or self._plan.shapes.limits.multiple_of else 1
        stop = max(start + direction * steps, shape.minimum(axis) - 1)
        for size in range(start, stop, direction):
            moved = shape.resized({axis: size})
            if self._plan.shapes.accepts(moved):
                quantities = self._quantities(moved)
                if within(others, quantities) and not covers(rule, quantities):
                    return moved if self.mutator.is_usable(moved) else None
        return None
