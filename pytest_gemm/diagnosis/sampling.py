"""Shapes at which to try a failing case again: near it, far from it, and along a rule's borders."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, permutations, product
from random import Random

from pytest_gemm.diagnosis.rules import Clause, Region, Rule, covers, within
from pytest_gemm.model.shapes import Shape, sizes_of
from pytest_gemm.runner.plan import Plan

_USUAL_COST, _RARE_COST = 8, 120  # in tiny calls, beside a multiple of the smallest failure's
_DEAR = 0.08  # the share of draws that may have the rare cost
_TRIES = 30
_FARTHEST_STEP = 130  # to a size at which other clauses hold again


class Sampler:
    def __init__(self, plan: Plan, smallest: Shape, seed: object) -> None:
        self._plan, self._operation, self._smallest = plan, plan.operation, smallest
        self._rng = Random(f"{plan.settings.seed} {seed}")
        cost = plan.operation.cost(smallest)
        self._usual, self._dearest = max(_USUAL_COST, 2.5 * cost), max(_RARE_COST, 5 * cost)

    def neighbours(self) -> Iterator[Shape]:
        smallest = self._smallest
        for axis, size in sizes_of(smallest).items():
            near = (
                1,
                size // 2,
                size - 1,
                size + 1,
                2 * size - 2,
                2 * size,
                3 * size - 3,
                3 * size,
            )
            yield from (
                self._plan.limits.fit(smallest._replace(**{axis: n})) for n in near if n > 0
            )
        yield from self._plan.catalogue("tiles")

    def draw(
        self, failing: Sequence[Shape], passing: Sequence[Shape] = (), dear: float = _DEAR
    ) -> Shape:
        """One from anywhere, or a known one with some axes changed. A share may be `dear`."""
        rng, is_rare = self._rng, self._rng.random() < dear
        most = self._dearest if is_rare else self._usual
        for _ in range(_TRIES):
            shape = far = self._operation.shape_anywhere(rng, self._smallest)
            if rng.random() < 0.85:
                parents = rng.choice(([self._smallest], failing, failing, passing or failing))
                shape = self._changed(rng.choice(parents), far)
            shape = self._plan.limits.fit(shape)
            is_usable = type(shape) is type(self._smallest) and self._plan.takes(shape)
            if (
                is_usable
                and self._operation.cost(shape) <= most
                and self._operation.is_telling(shape)
            ):
                return shape
        return self._smallest

    def scattered(self, parent: Shape) -> Shape | None:
        """Each axis stays or moves by a throw of its own, or several grow by one factor."""
        rng, sizes, geometry = self._rng, sizes_of(parent), self._operation.parameter_axes
        factor, share = rng.choice((0, 0, 0, 2, 3, 4)), rng.uniform(0.3, 0.9)
        for axis, size in sizes.items():
            if rng.random() > share:
                continue
            if axis in geometry:
                sizes[axis] = size * factor or rng.choice((size, 1, self._near(size, True)))
            else:
                anywhere = int(2 ** (rng.random() * rng.choice((4, 8, 12, 17))))
                sizes[axis] = size * factor or rng.choice((anywhere, self._near(size, False)))
        shape = self._plan.limits.fit(parent._replace(**sizes))
        most = self._dearest if rng.random() < _DEAR else self._usual
        return shape if self._plan.takes(shape) and self._operation.cost(shape) <= most else None

    def far_away(self) -> list[Shape]:
        """Those of the standard level that a draw seldom reaches, and that can be afforded."""
        shapes = [] if self._plan.is_quick else self._plan.catalogue("middle", "large")
        alike = (one for one in shapes if type(one) is type(self._smallest))
        cost = self._operation.cost
        return [x for x in alike if cost(self._smallest) / 2 < cost(x) <= self._dearest]

    def reshaped(self, shape: Shape) -> Iterator[Shape]:
        """With one axis at 1, and another as many times longer, so that products stay the same."""
        lengths = self._operation.lengths(shape).items()
        for ((thin, size), (long, length)), more in product(permutations(lengths, 2), (0, 1)):
            flat = self._plan.limits.fit(shape._replace(**{thin: 1, long: length * size + more}))
            if self._is_affordable(flat):
                yield flat

    def stretched(self, rule: Rule) -> Iterator[Shape]:
        """The smallest failure with one axis ever longer, inside the rule."""
        for axis, size in self._operation.lengths(self._smallest).items():
            for longer in (size << power for power in range(2, 20, 2)):
                near = (longer, longer + size, longer + 1)
                shapes = (self._plan.limits.fit(self._smallest._replace(**{axis: n})) for n in near)
                affordable = filter(self._is_affordable, shapes)
                inside = (x for x in affordable if covers(rule, self._operation.quantities(x)))
                yield from islice(inside, 1)

    def mirrored(self, shapes: Iterable[Shape]) -> Iterator[Shape]:
        """A kernel often treats rows and columns alike."""
        return filter(self._is_affordable, map(self._operation.mirrored, shapes))

    def traded(self, shape: Shape) -> Iterator[Shape]:
        """Its longest axis shorter and another longer, for about as many elements or tiles."""
        lengths = self._operation.lengths(shape)
        long = max(lengths, key=lengths.__getitem__)
        others = [axis for axis in lengths if axis != long]
        for factor, tile, other in product((2, 4, 8, 16, 64), (1, 64, 256), others):
            sizes = {long: lengths[long] // factor + 1, other: max(lengths[other], tile) * factor}
            if self._is_affordable(moved := self._plan.limits.fit(shape._replace(**sizes))):
                yield moved

    def aligned_steps(self, shape: Shape) -> Iterator[Shape]:
        """Each axis at other sizes that are about as round as its own."""
        moved = list[Shape]()
        for axis, size in sizes_of(shape).items():
            step = size & -size
            sizes = [step >> power for power in range(5)] + [size // 2, 2 * size, 4 * size]
            sizes += [size + count * step for count in (-4, -3, -2, -1, 1, 2, 3, 4)]
            moved += (shape._replace(**{axis: one}) for one in dict.fromkeys(sizes) if one > 0)
        return filter(self._is_affordable, map(self._plan.limits.fit, moved))

    def _is_affordable(self, shape: Shape) -> bool:
        return self._plan.takes(shape) and self._operation.cost(shape) <= self._dearest

    def _changed(self, parent: Shape, far: Shape) -> Shape:
        rng, sizes, geometry = self._rng, sizes_of(parent), self._operation.parameter_axes
        lengths, style = list(self._operation.lengths(parent)), rng.random()
        first, second = rng.sample(lengths, 2)
        if style < 0.06:
            return parent._replace(**{first: sizes[second], second: sizes[first]})
        if style < 0.2:  # the same product, from other factors
            first = rng.choice((first, max(lengths, key=sizes.__getitem__)))
            factor = max(int(sizes[first] ** rng.uniform(0, 0.6)), 2)
            fewer = -(-sizes[first] // factor)
            tile = rng.choice((1, 1, 32, 64, 128, 256))  # or the same count of tiles
            return parent._replace(**{first: fewer, second: max(sizes[second], tile) * factor})
        for axis in rng.sample(parent._fields, rng.choice((1, 1, 2, 3))):
            size = getattr(far, axis)
            if axis in sizes and rng.random() < 0.6:
                size = self._near(sizes[axis], axis in geometry)
            # Axes that are equal may have to stay so.
            alike = [one for one in sizes if sizes[one] == sizes.get(axis) and rng.random() < 0.9]
            alike = [one for one in alike if (one in geometry) == (axis in geometry)]
            moves_together = sizes.get(axis, 0) > 1 and rng.random() < 0.4
            parent = parent._replace(**dict.fromkeys([axis, *alike * moves_together], size))
        return parent

    def _near(self, size: int, is_geometry: bool) -> int:
        """Near a multiple of this size, small, a little larger or smaller, or round."""
        rng = self._rng
        if is_geometry:
            return rng.choice((size - 1, size + 1, rng.randint(-1, 4), rng.randint(1, 9)))
        multiple = max(size - rng.randint(0, 1), 1) * rng.randint(1, 4) + rng.choice((-1, 0, 0, 1))
        step = 2 ** rng.randint(2, 9)
        rounded = -(-size // step) * step
        choices = (
            *(multiple, rng.randint(1, 40), size + rng.randint(-8, 40)),
            *(int(size * rng.uniform(0.5, 3)), rounded, step * rng.randint(1, 3)),
        )
        return max(rng.choice(choices), 1)

    def across(self, rule: Rule, region: Region, inside: Shape) -> Iterator[Iterator[Shape]]:
        """For each clause, and each axis that leads out through it alone, shapes ever farther."""
        for clause, (axis, size), sign in product(region, sizes_of(inside).items(), (-1, 1)):
            if (border := self._border(clause, inside, axis, size, sign)) is not None:
                others = tuple(one for one in region if one != clause)
                reach = border if sign < 0 else 8 * border
                steps = (0, *(2**power for power in range(reach.bit_length())))
                sizes = [border + sign * step for step in steps]
                find = partial(self._outside, rule, others, inside, axis, sign)
                yield filter(None, map(find, sizes))

    def _border(self, clause: Clause, at: Shape, axis: str, size: int, sign: int) -> int | None:
        """The nearest size in one direction at which the clause no longer holds."""

        def holds(size: int) -> bool:
            return within((clause,), self._operation.quantities(at._replace(**{axis: size})))

        least, inside = self._operation.smallest(axis), size
        for power in range(max(size.bit_length() + 3, 8)):
            outside = max(size + sign * 2**power, least)
            if not holds(outside):
                while abs(outside - inside) > 1:
                    middle = (inside + outside) // 2
                    inside, outside = (middle, outside) if holds(middle) else (inside, middle)
                return outside
            inside = outside
        return None

    def _outside(
        self, rule: Rule, others: Region, at: Shape, axis: str, sign: int, start: int
    ) -> Shape | None:
        """The first shape on from a size where the other clauses hold, and the rule does not."""
        has_steps = any(one.modulus for region in rule for one in region)
        steps = _FARTHEST_STEP if has_steps or self._plan.limits.multiple_of else 1
        for size in range(
            start, max(start + sign * steps, self._operation.smallest(axis) - 1), sign
        ):
            if self._plan.takes(shape := at._replace(**{axis: size})):
                quantities = self._operation.quantities(shape)
                if within(others, quantities) and not covers(rule, quantities):
                    return shape if self._is_affordable(shape) else None
        return None
