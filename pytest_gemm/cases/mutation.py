"""Derives new shapes from known ones. Tests and diagnosis get all their nearby shapes here."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, permutations, product
from random import Random

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.shapes import Shape

_BLOCKS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)


class ShapeMutator:
    """Makes shapes that are inside the kernel's limits, and cost at most `max_cost` units.

    A random method returns None if the shape that it has drawn is not usable.
    """

    def __init__(self, plan: Plan, rng: Random | None = None, max_cost: float = math.inf) -> None:
        self._selection, self._operation = plan.shapes, plan.operation
        self._rng, self._most_cost = rng or Random(plan.settings.seed), max_cost

    def is_usable(self, shape: Shape) -> bool:
        return (
            self._selection.accepts(shape) and self._operation.counts.cost(shape) <= self._most_cost
        )

    def resized(self, shape: Shape, sizes: Mapping[str, int] = {}) -> Shape | None:
        """Return a shape with other sizes, fitted to the limits."""
        fitted = self._selection.limits.fit(shape.resized(sizes))
        return fitted if self.is_usable(fitted) else None

    def _resized_by_each(
        self, shape: Shape, changes: Iterable[Mapping[str, int]]
    ) -> Iterator[Shape]:
        return filter(None, (self.resized(shape, sizes) for sizes in changes))

    # Systematic mutations

    def neighbours(self, shape: Shape) -> Iterator[Shape]:
        """Yield the shape with each axis at 1, one step away, and near its small multiples."""
        for axis, size in shape.sizes.items():
            near = [1, size // 2, size - 1, size + 1]
            near += [2 * (size - 1), 2 * size, 3 * (size - 1), 3 * size]
            yield from self._resized_by_each(shape, ({axis: other} for other in near if other > 0))

    def aligned_steps(self, shape: Shape) -> Iterator[Shape]:
        """Yield the shape with each axis at other sizes that are about as aligned as its own."""
        for axis, size in shape.sizes.items():
            step = size & -size  # the largest power of two that divides it
            sizes = [step >> power for power in range(5)] + [size // 2, 2 * size, 4 * size]
            sizes += [size + count * step for count in (-4, -3, -2, -1, 1, 2, 3, 4)]
            yield from self._resized_by_each(
                shape, ({axis: other} for other in dict.fromkeys(sizes) if other > 0)
            )

    def rounded(self, shape: Shape) -> Iterator[Shape]:
        """Yield the shape with ever more of its lengths rounded to ever larger blocks."""
        lengths = shape.lengths
        for count, block in product(range(1, min(len(lengths), 3) + 1), _BLOCKS):
            for axes, upwards in product(combinations(lengths, count), (0, 1)):
                sizes = {axis: (lengths[axis] // block + upwards) * block for axis in axes}
                if all(sizes.values()) and self.is_usable(moved := shape.resized(sizes)):
                    yield moved

    def flattened(self, shape: Shape) -> Iterator[Shape]:
        """Yield the shape with one length at 1, and another as many times longer."""
        pairs = permutations(shape.lengths.items(), 2)
        for ((thin, size), (long, length)), more in product(pairs, (0, 1)):
            yield from self._resized_by_each(shape, [{thin: 1, long: length * size + more}])

    def traded(self, shape: Shape) -> Iterator[Shape]:
        """Yield shapes with the longest axis shorter and another longer, of about equal work."""
        lengths = shape.lengths
        long = max(lengths, key=lengths.__getitem__)
        others = [axis for axis in lengths if axis != long]
        for factor, tile, other in product((2, 4, 8, 16, 64), (1, 64, 256), others):
            sizes = {long: lengths[long] // factor + 1, other: max(lengths[other], tile) * factor}
            yield from self._resized_by_each(shape, [sizes])

    def mirrored(self, shapes: Iterable[Shape]) -> Iterator[Shape]:
        """Yield each shape with its rows and columns exchanged."""
        plane = self._operation.shapes.axes.plane
        return filter(self.is_usable, (shape.mirrored(*plane) for shape in shapes))

    # Random mutations

    def anywhere(self, like: Shape | None = None) -> Shape | None:
        """Return a random shape, which has the same axes as `like` if that is given."""
        return self.resized(self._operation.shapes.draw(self._rng, like))

    def around(self, constants: Sequence[int]) -> Shape | None:
        """Return a random shape in which up to three lengths are at or near some of these."""
        rng, sizes = self._rng, {}
        shape = self._operation.shapes.draw(rng)
        for axis in rng.sample(list(shape.lengths), min(rng.randint(1, 3), len(shape.lengths))):
            size = rng.choice(constants)
            near = (size, size, size, size - 1, size + 1, 2 * size, 2 * size + 3, size + size // 2)
            sizes[axis] = rng.choice(near)
        return self.resized(shape, sizes)

    def scattered(self, shape: Shape) -> Shape | None:
        """Return a shape in which many axes have moved at random, or have grown by one factor."""
        rng, sizes = self._rng, {}
        factor, share = rng.choice((0, 0, 0, 2, 3, 4)), rng.uniform(0.3, 0.9)
        for axis, size in shape.sizes.items():
            if rng.random() > share:
                continue
            if axis in shape.lengths:
                anywhere = int(2 ** (rng.random() * rng.choice((4, 8, 12, 17))))
                sizes[axis] = size * factor or rng.choice((anywhere, self._near(shape, axis)))
            else:
                sizes[axis] = size * factor or rng.choice((size, 1, self._near(shape, axis)))
        return self.resized(shape, sizes)

    def mutated(self, shape: Shape) -> Shape | None:
        """Return a shape in which up to three axes have changed, or two have been traded."""
        rng, style = self._rng, self._rng.random()
        lengths, far = list(shape.lengths), self._operation.shapes.draw(rng, shape)
        first, second = rng.sample(lengths, 2) if len(lengths) > 1 else 2 * lengths
        if style < 0.06:
            return self.resized(shape, {first: shape[second], second: shape[first]})
        if style < 0.2:  # Keep the product of two axes, or their count of tiles.
            first = rng.choice((first, max(lengths, key=shape.__getitem__)))
            factor = max(int(shape[first] ** rng.uniform(0, 0.6)), 2)
            longer = max(shape[second], rng.choice((1, 1, 32, 64, 128, 256))) * factor
            return self.resized(shape, {first: -(-shape[first] // factor), second: longer})
        if not far.has_axes_of(shape):
            far = shape
        sizes = dict(shape.sizes)
        for axis in rng.sample(list(sizes), min(rng.choice((1, 1, 2, 3)), len(sizes))):
            size = self._near(shape, axis) if rng.random() < 0.6 else far[axis]
            moved = [axis]
            if sizes[axis] > 1 and rng.random() < 0.4:  # Axes that are equal may have to stay so.
                peers = (other for other in sizes if (other in lengths) == (axis in lengths))
                moved += [
                    other for other in peers if sizes[other] == sizes[axis] and rng.random() < 0.9
                ]
            sizes |= dict.fromkeys(moved, size)
        return self.resized(shape.in_form(far.form) if rng.random() < 0.3 else shape, sizes)

    def _near(self, shape: Shape, axis: str) -> int:
        """Return a size that is small, aligned, or near this axis's size or a multiple of it."""
        rng, size = self._rng, shape[axis]
        if axis not in shape.lengths:
            return rng.choice((size - 1, size + 1, rng.randint(-1, 4), rng.randint(1, 9)))
        multiple = max(size - rng.randint(0, 1), 1) * rng.randint(1, 4) + rng.choice((-1, 0, 0, 1))
        step = 2 ** rng.randint(2, 9)
        choices = (
            *(multiple, rng.randint(1, 40), size + rng.randint(-8, 40)),
            *(int(size * rng.uniform(0.5, 3)), -(-size // step) * step, step * rng.randint(1, 3)),
        )
        return max(rng.choice(choices), 1)
