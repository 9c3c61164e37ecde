"""Products in the middle of the space of shapes, where two or three sizes are large together."""

from collections.abc import Iterator
from functools import cache
from itertools import cycle, product
from random import Random
from typing import NamedTuple

from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.product.shape import GemmShape, batched_shape, gemm_shape, mnk, on_each_axis
from pytest_gemm.ops.size_classes import CLASSES, FEW, HUNDREDS, LONG, TILE, WIDTH, SizeClass


class _Room(NamedTuple):
    elements: int
    multiply_adds: int

    def share(self, shape: GemmShape) -> float:
        m, n, k = mnk(shape)
        return max((m * k + k * n + m * n) / self.elements, m * n * k / self.multiply_adds)


# For one shape, and for all those of one combination of classes beyond its first two.
_MOST = {Level.STANDARD: _Room(5 * 2**20, 2**31), Level.THOROUGH: _Room(2**25, 2**34)}
_SHARED = {Level.STANDARD: _Room(2**20, 2**27), Level.THOROUGH: _Room(2**24, 2**32)}
_TRIES = 12
_ALIGNMENTS = sorted(product((False, True), repeat=3), key=lambda axes: len(set(axes)))
# Beside a whole tile, since thinner products often take another path.
_PAST_16_BITS = tuple(on_each_axis(2**16 + 1, 16, 16))


@cache
def middle(level: Level) -> list[Shape]:
    """Each combination of classes that fits: ragged, aligned, and mixed while they are cheap."""
    if level == Level.QUICK:
        return []
    rng, shapes = Random(0), list[Shape]()
    for classes in product(CLASSES, repeat=3):
        spent = 0.0
        for index, alignments in enumerate(_ALIGNMENTS):
            shape = _drawn(rng, classes, alignments, _MOST[level])
            if shape is None or ((spent := spent + _SHARED[level].share(shape)) > 1 and index > 1):
                break
            shapes.append(shape)
    return [*shapes, *_split_along_one_axis(rng), *_tokens_on_round_weights(rng), *_PAST_16_BITS]


def _split_along_one_axis(rng: Random) -> Iterator[Shape]:
    """Few rows, and one long axis that threads share out: an odd count of each usual block."""
    for rows, block, is_deep in product((1, 4, 24), (16, 32, 64, 128, 256, 512), (True, False)):
        long, short = (rng.randrange(4100, 5200) // block | 1) * block, rng.choice((256, 320))
        yield gemm_shape(rows, short, long) if is_deep else gemm_shape(rows, long, short)
    yield from (gemm_shape(rows, 256, long) for rows, long in ((3, 14_336), (8, 8192)))
    for rows, long in product((1, 12), (2**14 + 1, 32_003)):  # or just past a round size
        yield from (gemm_shape(rows, long, 64), gemm_shape(rows, 64, long))
    yield from (gemm_shape(1, 4099, 1024), gemm_shape(1, 1024, 4099))


def _tokens_on_round_weights(rng: Random) -> Iterator[Shape]:
    """A count of tokens is any number, while a model's widths are round."""
    widths = cycle(((512, 512), (1024, 512), (256, 768), (512, 1024)))
    for step in range(8, 38):
        yield gemm_shape(int(2 ** ((step + rng.random()) / 4)), *next(widths))


def _drawn(
    rng: Random, classes: tuple[SizeClass, ...], alignments: tuple[bool, ...], room: _Room
) -> GemmShape | None:
    """Where a draw is too large, the classes close in on their least sizes."""
    if room.share(gemm_shape(*(one.least for one in classes))) > 1:
        return None
    for _ in range(_TRIES):
        shape = gemm_shape(*map(SizeClass.draw, classes, [rng] * 3, alignments))
        if room.share(shape) <= 1:
            return shape
        classes = tuple(SizeClass(least, (least + 2 * most) // 3) for least, most in classes)
    return gemm_shape(*(one.least + (not on) for one, on in zip(classes, alignments, strict=True)))


def middle_batches(level: Level) -> Iterator[Shape]:
    """A few products of one or two large axes, and as many small ones as attention makes."""
    rng, forms = Random(0), cycle(("both", "a", "both", "b", "nested", "crossed", "b-one"))
    classes = [*product((FEW, TILE, HUNDREDS), repeat=3)]
    for large, axis in product((WIDTH, LONG), range(3)):
        classes.append((*[TILE] * axis, large, *[TILE] * (2 - axis)))
    for three, alignments in product(classes if level > Level.QUICK else (), _ALIGNMENTS[:2]):
        if shape := _drawn(rng, three, alignments, _Room(3 * 2**19, 2**27)):
            batch = min(max(int(0.5 / _SHARED[level].share(shape)), 2), rng.randrange(30, 600))
            yield batched_shape(*mnk(shape), batch, next(forms))
    yield from (batched_shape(*mnk(shape), 2) for shape in _PAST_16_BITS if level > Level.QUICK)


def anywhere(rng: Random) -> GemmShape:
    classes = rng.choices(CLASSES, (2, 5, 5, 3, 2, 1), k=3)
    return gemm_shape(*(one.draw(rng, is_aligned=rng.random() < 0.5) for one in classes))
