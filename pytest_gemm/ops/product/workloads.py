"""Realistic matrix products, in which two or three axes are large together."""

from collections.abc import Iterator
from functools import cache
from itertools import cycle, product
from random import Random
from typing import NamedTuple

from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.product.shape import GemmShape, batched_shape, gemm_shape, mnk, on_each_axis
from pytest_gemm.ops.size_classes import CLASSES, FEW, HUNDREDS, LONG, TILE, WIDTH, SizeClass


class _Budget(NamedTuple):
    elements: int
    multiply_adds: int

    def used_by(self, shape: GemmShape) -> float:
        """Return the fraction of this budget that a shape uses."""
        m, n, k = mnk(shape)
        return max((m * k + k * n + m * n) / self.elements, m * n * k / self.multiply_adds)


# A combination of classes always gets its first two shapes, and more within its own budget.
_SHAPE_BUDGET = {Level.STANDARD: _Budget(5 * 2**20, 2**31), Level.THOROUGH: _Budget(2**25, 2**34)}
_COMBINATION_BUDGET = {Level.STANDARD: _Budget(2**20, 2**27), Level.THOROUGH: _Budget(2**24, 2**32)}
_TRIES = 12
# Whether M, N and K are aligned. All ragged and all aligned come first.
_ALIGNMENTS = sorted(product((False, True), repeat=3), key=lambda axes: len(set(axes)))
# The other axes are a whole tile, since thinner products often take another path.
_PAST_16_BITS = tuple(on_each_axis(2**16 + 1, 16, 16))


@cache
def middle(level: Level) -> list[Shape]:
    """Return shapes for each combination of size classes that fits the budget.

    Each gets a ragged shape and an aligned one, and then mixes of the two while they are cheap.
    """
    if level == Level.QUICK:
        return []
    rng, shapes = Random(0), list[Shape]()
    for classes in product(CLASSES, repeat=3):
        spent = 0.0
        for index, alignments in enumerate(_ALIGNMENTS):
            shape = _draw_shape(rng, classes, alignments, _SHAPE_BUDGET[level])
            if shape is None:
                break
            spent += _COMBINATION_BUDGET[level].used_by(shape)
            if spent > 1 and index > 1:
                break
            shapes.append(shape)
    return [*shapes, *_split_along_one_axis(rng), *_tokens_on_round_weights(rng), *_PAST_16_BITS]


def _split_along_one_axis(rng: Random) -> Iterator[Shape]:
    """Yield shapes with few rows and one long axis, which is an odd number of blocks.

    A kernel divides such an axis among its threads.
    """
    for rows, block, is_deep in product((1, 4, 24), (16, 32, 64, 128, 256, 512), (True, False)):
        long, short = (rng.randrange(4100, 5200) // block | 1) * block, rng.choice((256, 320))
        yield gemm_shape(rows, short, long) if is_deep else gemm_shape(rows, long, short)
    yield from (gemm_shape(rows, 256, long) for rows, long in ((3, 14_336), (8, 8192)))
    for rows, long in product((1, 12), (2**14 + 1, 32_003)):  # These are just past a round size.
        yield from (gemm_shape(rows, long, 64), gemm_shape(rows, 64, long))
    yield from (gemm_shape(1, 4099, 1024), gemm_shape(1, 1024, 4099))


def _tokens_on_round_weights(rng: Random) -> Iterator[Shape]:
    """Yield shapes with any number of tokens as M, and a model's round widths as N and K."""
    widths = cycle(((512, 512), (1024, 512), (256, 768), (512, 1024)))
    for step in range(8, 38):
        yield gemm_shape(int(2 ** ((step + rng.random()) / 4)), *next(widths))


def _draw_shape(
    rng: Random, classes: tuple[SizeClass, ...], alignments: tuple[bool, ...], budget: _Budget
) -> GemmShape | None:
    """Draw a shape within a budget. After each that is too large, the classes are narrowed."""
    if budget.used_by(gemm_shape(*(size_class.least for size_class in classes))) > 1:
        return None
    for _ in range(_TRIES):
        shape = gemm_shape(*map(SizeClass.draw, classes, [rng] * 3, alignments))
        if budget.used_by(shape) <= 1:
            return shape
        classes = tuple(SizeClass(least, (least + 2 * most) // 3) for least, most in classes)
    return gemm_shape(
        *(
            size_class.least + (not is_aligned)
            for size_class, is_aligned in zip(classes, alignments, strict=True)
        )
    )


def middle_batches(level: Level) -> Iterator[Shape]:
    """Yield small batches of large products, and batches of small ones as large as attention's."""
    if level == Level.QUICK:
        return
    rng, forms = Random(0), cycle(("both", "a", "both", "b", "nested", "crossed", "b-one"))
    classes = [*product((FEW, TILE, HUNDREDS), repeat=3)]
    for large, axis in product((WIDTH, LONG), range(3)):
        classes.append((*[TILE] * axis, large, *[TILE] * (2 - axis)))
    for combination, alignments in product(classes, _ALIGNMENTS[:2]):
        if shape := _draw_shape(rng, combination, alignments, _Budget(3 * 2**19, 2**27)):
            affordable = int(0.5 / _COMBINATION_BUDGET[level].used_by(shape))
            batch = min(max(affordable, 2), rng.randrange(30, 600))
            yield batched_shape(*mnk(shape), batch, next(forms))
    yield from (batched_shape(*mnk(shape), 2) for shape in _PAST_16_BITS)


def anywhere(rng: Random) -> GemmShape:
    """Draw a shape of any size."""
    classes = rng.choices(CLASSES, (2, 5, 5, 3, 2, 1), k=3)
    return gemm_shape(
        *(size_class.draw(rng, is_aligned=rng.random() < 0.5) for size_class in classes)
    )
