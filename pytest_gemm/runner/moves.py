"""Changes of shape that may take a kernel to another branch, or further along the same."""

from collections.abc import Sequence
from contextlib import suppress
from random import Random

from pytest_gemm.model.shapes import Shape, sizes_of
from pytest_gemm.runner.plan import Plan

SHORT = 3
_BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256)
_LONGEST, _LARGEST_PARAMETER = 2**23, 160


class Moves:
    """Each gives a shape that the kernel takes, or None."""

    def __init__(self, plan: Plan, rng: Random) -> None:
        self._plan, self._operation, self._rng = plan, plan.operation, rng
        self._steps = set(plan.operation.parameter_axes) - {"groups"}

    def doubled(self, shape: Shape, axis: str) -> Shape | None:
        fitted = self._plan.limits.fit(shape._replace(**{axis: 2 * getattr(shape, axis)}))
        return fitted if self._plan.takes(fitted) else None

    def towards(
        self, shape: Shape, compared: Sequence[tuple[float, float]], levers: Sequence[str]
    ) -> Shape | None:
        """So that each number may reach the other of its pair. `levers` are known to move it."""
        rng, sizes, changes = self._rng, sizes_of(shape), dict[str, int]()
        for pair in compared:
            one, other = pair if rng.random() < 0.75 else pair[::-1]
            equal = [axis for axis, size in sizes.items() if size == one]
            if equal and rng.random() < 0.8:
                changes |= dict.fromkeys(self._some(equal), int(other) + rng.choice((0, 0, 1, -1)))
            elif min(one, other) > 1 / _LONGEST:
                known = [axis for axis in levers if axis in sizes and rng.random() < 0.9]
                axes = self._some(known) if known else self._some_axes(shape)
                ratio = (other / one * rng.choice((1, 1, 1.1, 0.9))) ** (
                    rng.choice((1, 1, 1, 1, -1)) / len(axes)
                )
                changes |= {axis: int(sizes[axis] * ratio) + rng.randint(0, 1) for axis in axes}
        return self._changed(shape, changes)

    def near(self, shape: Shape) -> Shape | None:
        sizes = sizes_of(shape)
        axes = self._some_axes(shape)
        changes = {axis: self._other_size(sizes[axis]) for axis in axes}
        twins = [axis for axis, size in sizes.items() if size == sizes[axes[0]]]
        together = dict.fromkeys(twins, changes[axes[0]]) if self._rng.random() < 0.3 else {}
        return self._changed(shape, changes | together)

    def filled_out(self, shape: Shape) -> Shape | None:
        """With room on its shortest axes, at which most mistakes would not show."""
        short = [axis for axis, size in self._operation.lengths(shape).items() if size < SHORT]
        sizes = {axis: self._rng.randint(SHORT, 3 * SHORT) for axis in short and self._some(short)}
        return self._changed(shape, sizes)

    def crossed(self, shape: Shape, other: Shape) -> Shape | None:
        theirs = sizes_of(other)
        axes = self._some([axis for axis in sizes_of(shape) if axis in theirs])
        return self._changed(shape, {axis: theirs[axis] for axis in axes})

    def _some(self, axes: list[str]) -> list[str]:
        return self._rng.sample(
            axes, self._rng.choice((1, self._rng.randint(1, len(axes)), len(axes)))
        )

    def _some_axes(self, shape: Shape) -> list[str]:
        rng = self._rng
        axes = list(self._operation.lengths(shape) if rng.random() < 0.7 else sizes_of(shape))
        return rng.sample(axes, rng.choice((1, 1, 2, 3)))

    def _other_size(self, size: int) -> int:
        rng = self._rng
        block = rng.choice(rng.choice((_BLOCKS, self._plan.constants.sizes or _BLOCKS)))
        whole = max(-(-size // block), 1) * block
        return rng.choice(
            (
                size + rng.choice((-1, 1, 1, 2, 3)),
                whole,
                whole + block * rng.randint(1, 3),
                whole + rng.randrange(block),
                int(size * rng.uniform(1, 3)) + 1,
                int(size * rng.uniform(0.2, 1)),
            )
        )

    def _changed(self, shape: Shape, changes: dict[str, int]) -> Shape | None:
        """Another axis may shrink to make up for them, or grow to make room."""
        operation, rng = self._operation, self._rng
        if not changes or max(changes.values()) > _LONGEST:
            return None
        if any(size > _LARGEST_PARAMETER for axis, size in changes.items() if axis in self._steps):
            return None
        changed = shape._replace(**changes)
        if len(changes) == 1 and rng.random() < 0.5:
            with suppress(ZeroDivisionError):
                changed = operation.shrunk(shape, changes, *changes.values())
        others = {x: n for x, n in operation.lengths(changed).items() if x not in changes}
        if others and rng.random() < 0.3:
            axis = max(others, key=lambda one: others[one] * rng.random())
            changed = changed._replace(**{axis: others[axis] // rng.choice((2, 4, 16)) + 1})
        for growth in (1, 3, 10):
            roomier = {x: getattr(changed, x) * growth for x in operation.plane if x not in changes}
            fitted = self._plan.limits.fit(changed._replace(**roomier))
            if self._plan.takes(fitted) and not operation.is_empty(fitted):
                return fitted
        return None
