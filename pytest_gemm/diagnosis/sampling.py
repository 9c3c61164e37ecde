"""Shapes at which to try a failing case again: near it, far from it, and along a rule's borders."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, product
from random import Random

from pytest_gemm.cases.mutation import ShapeMutator
from pytest_gemm.cases.plan import Plan
from pytest_gemm.diagnosis.rules import Clause, Region, Rule, covers, within
from pytest_gemm.model.shapes import Shape

# The least that a sample may cost, in cost units. It may also cost a multiple of the failure.
_USUAL_COST, _EXPENSIVE_COST = 8, 120
_EXPENSIVE_SHARE = 0.08  # of the random samples
_TRIES = 30
_FARTHEST_STEP = 130  # to a size at which a rule's other clauses hold again


class Sampler:
    def __init__(self, plan: Plan, smallest: Shape, seed: object) -> None:
        """`smallest` is the shape of the smallest failure."""
        self._plan, self._smallest = plan, smallest
        self._quantities = plan.operation.shapes.quantities
        self._rng = Random(f"{plan.settings.seed} {seed}")
        cost = plan.operation.counts.cost(smallest)
        self._cheap = ShapeMutator(plan, self._rng, max(_USUAL_COST, 2.5 * cost))
        self.mutator = ShapeMutator(plan, self._rng, max(_EXPENSIVE_COST, 5 * cost))

    def neighbours(self) -> Iterator[Shape]:
        yield from self.mutator.neighbours(self._smallest)
        yield from self._plan.shapes.sweep("tiles")

    def _any_mutator(self, expensive_share: float = _EXPENSIVE_SHARE) -> ShapeMutator:
        return self.mutator if self._rng.random() < expensive_share else self._cheap

    def draw(
        self,
        failing: Sequence[Shape],
        passing: Sequence[Shape] = (),
        expensive_share: float = _EXPENSIVE_SHARE,
    ) -> Shape:
        """Return a mutation of a known shape or, now and then, a shape from anywhere."""
        rng, mutator = self._rng, self._any_mutator(expensive_share)
        for _ in range(_TRIES):
            if rng.random() < 0.85:
                parents = rng.choice(([self._smallest], failing, failing, passing or failing))
                shape = mutator.mutated(rng.choice(parents))
            else:
                shape = mutator.anywhere(self._smallest)
            if shape and shape.has_axes_of(self._smallest) and not shape.is_degenerate:
                return shape
        return self._smallest

    def scattered(self, parent: Shape) -> Shape | None:
        return self._any_mutator().scattered(parent)

    def far_away(self) -> list[Shape]:
        """Return the affordable shapes of the standard level that a draw seldom reaches."""
        shapes = [] if self._plan.is_quick else self._plan.shapes.sweep("middle", "large")
        cost = self._plan.operation.counts.cost
        return [
            shape
            for shape in filter(self.mutator.is_usable, shapes)
            if shape.has_axes_of(self._smallest) and cost(shape) > cost(self._smallest) / 2
        ]

    def stretched(self, rule: Rule) -> Iterator[Shape]:
        """Yield the smallest failure with one axis ever longer, inside a rule."""
        for axis, size in self._smallest.lengths.items():
            for longer in (size << power for power in range(2, 20, 2)):
                near = (longer, longer + size, longer + 1)
                shapes = filter(
                    None, (self.mutator.resized(self._smallest, {axis: x}) for x in near)
                )
                yield from islice((x for x in shapes if covers(rule, self._quantities(x))), 1)

    def across(self, rule: Rule, region: Region, inside: Shape) -> Iterator[Iterator[Shape]]:
        """Yield paths out of a region. Each crosses one clause along one axis, and goes ever farther."""
        for clause, axis, sign in product(region, inside.sizes, (-1, 1)):
            if (border := self._border(clause, inside, axis, sign)) is not None:
                others = tuple(other for other in region if other != clause)
                reach = border if sign < 0 else 8 * border
                steps = (0, *(2**power for power in range(reach.bit_length())))
                find = partial(self._first_outside, rule, others, inside, axis, sign)
                yield filter(None, map(find, [border + sign * step for step in steps]))

    def _border(self, clause: Clause, start: Shape, axis: str, sign: int) -> int | None:
        """Return the nearest size in one direction at which a clause no longer holds."""

        def holds(size: int) -> bool:
            return within((clause,), self._quantities(start.resized({axis: size})))

        inside = start[axis]
        for power in range(max(inside.bit_length() + 3, 8)):
            outside = max(start[axis] + sign * 2**power, start.minimum(axis))
            if not holds(outside):
                while abs(outside - inside) > 1:
                    middle = (inside + outside) // 2
                    inside, outside = (middle, outside) if holds(middle) else (inside, middle)
                return outside
            inside = outside
        return None

    def _first_outside(
        self, rule: Rule, others: Region, shape: Shape, axis: str, sign: int, start: int
    ) -> Shape | None:
        """Return the first shape on from a size where the other clauses hold and the rule does not."""
        has_steps = any(clause.modulus for region in rule for clause in region)
        steps = _FARTHEST_STEP if has_steps or self._plan.shapes.limits.multiple_of else 1
        for size in range(start, max(start + sign * steps, shape.minimum(axis) - 1), sign):
            if self._plan.shapes.accepts(moved := shape.resized({axis: size})):
                quantities = self._quantities(moved)
                if within(others, quantities) and not covers(rule, quantities):
                    return moved if self.mutator.is_usable(moved) else None
        return None
