"""The shapes at which matrix products go wrong, for any block size."""

from collections.abc import Callable, Iterable, Iterator
from itertools import permutations, product

from pytest_gemm.model.settings import Level
from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.product import transformers, workloads
from pytest_gemm.ops.product.shape import batched_shape, gemm_shape, on_each_axis
from pytest_gemm.ops.shape_space import Catalogue

_SMALL_BLOCKS = (4, 6, 8, 12, 14, 16, 24, 32, 48, 64)
_LARGE_BLOCKS = (72, 80, 96, 112, 120, 128, 144, 160, 192, 224, 240, 256, 320, 384, 448, 500, 512)
_CACHE_BLOCKS = (640, 768, 1000, 1024, 1536, 2048, 3072, 4096, 4800, 8192)


def _by_level(level: Level, quick: str, standard: str = "") -> list[Shape]:
    """Return the shapes of the quick level, and those of the standard level if it is reached."""
    texts = quick.split() + (standard.split() if level > Level.QUICK else [])
    return [gemm_shape(*map(int, text.split("x"))) for text in texts]


def each_axis(level: Level) -> Iterator[Shape]:
    """Yield every small size on one axis at a time."""
    quick = level == Level.QUICK
    for size in (*range(1, 10), 15, 16, 17, 31, 33, 63, 65) if quick else range(1, 73):
        yield from on_each_axis(size, 5, 7)
        if not quick:
            # The other axes are full tiles, for which a kernel takes its vectorised paths.
            yield from on_each_axis(size, 48, 64)


def blocks(level: Level) -> Iterator[Shape]:
    """Yield sizes around the usual block sizes, on one axis at a time."""
    if level == Level.QUICK:
        for size in (129, 257, 1025):
            yield from on_each_axis(size, 3, 5)
        return
    for block in (*_LARGE_BLOCKS, *_CACHE_BLOCKS):
        for size in (block - 1, block, block + 1, 2 * block + 3):
            yield from on_each_axis(size, 3, 5)
        yield from on_each_axis(block + 5, 33, 19)


def corners(level: Level) -> Iterator[Shape]:
    """Yield every mix of aligned and ragged axes."""
    for block in (8, 32) if level == Level.QUICK else _SMALL_BLOCKS:
        yield from (gemm_shape(*sizes) for sizes in product((2 * block, 2 * block + 1), repeat=3))
        yield from (gemm_shape(*[size] * 3) for size in (block, 2 * block - 1, 3 * block - 2))
    if level > Level.QUICK:
        yield from (gemm_shape(*sizes) for sizes in product((1, 2, 3, 4), repeat=3))
        yield from (gemm_shape(*sizes) for sizes in permutations((64, 128, 192)))
        yield from (gemm_shape(*sizes) for sizes in permutations((67, 131, 203)))
        yield from _by_level(level, "256x256x256 240x240x240 100x100x100 384x128x256")


def vectors(level: Level) -> Iterator[Shape]:
    yield gemm_shape(1, 1, 1)
    for size in (7, 67) if level == Level.QUICK else (2, 7, 16, 35, 64, 67, 131, 256, 517, 1031):
        yield from on_each_axis(size, 1, 1)
        yield from on_each_axis(1, size, size + 2 * (size % 2))


def empty(level: Level) -> Iterator[Shape]:
    for others in ((3, 5),) if level == Level.QUICK else ((3, 5), (1, 1), (64, 32), (70, 133)):
        yield from on_each_axis(0, *others)
    yield from on_each_axis(4, 0, 0)
    yield gemm_shape(0, 0, 0)


def long_axis(level: Level) -> Iterator[Shape]:
    sizes = (2**14 + 1, 2**15 + 1, 2**16 + 1, 2**18 + 3, 2**21 + 1)
    for size in (2**16 + 1,) if level == Level.QUICK else sizes:
        yield from on_each_axis(size, 2, 2 if size > 2**20 else 3)


def large(level: Level) -> Iterator[Shape]:
    yield gemm_shape(133, 139, 261)
    if level > Level.QUICK:
        yield from on_each_axis(3, 1031, 1061)
        yield from _by_level(level, "301x283x317 512x512x512 523x541x677 37x41x10243")
        # A kernel for matrix × vector may keep the whole vector in 48 KiB of shared memory.
        yield from _by_level(level, "257x1x12301 1x257x12301")
    if level == Level.THOROUGH:
        yield from on_each_axis(5, 4099, 2053)
        yield from _by_level(level, "1024x1024x1024 1153x1097x1301 2051x2063x2069")


def huge(level: Level) -> Iterator[Shape]:
    """Yield shapes in which each operand in turn has over 2²⁹ elements, or 2³¹ bytes in f32."""
    if level == Level.THOROUGH:
        yield from on_each_axis(1, 23_209, 23_201)


def batches(level: Level) -> Iterator[Shape]:
    for form in ("both", "a", "b", "a-one", "b-one", "nested", "crossed"):
        yield batched_shape(3, 5, 7, 3, form)
        if level > Level.QUICK:
            for batch, sizes in product((1, 2, 17), ((1, 1, 1), (16, 16, 16), (33, 18, 21))):
                yield batched_shape(*sizes, batch, form)
    # Attention heads that share their keys. One row is the shape of decoding.
    yield from (batched_shape(rows, 18, 21, 3, "heads") for rows in (1, 5))
    yield from (batched_shape(3, 5, 7, 3, form) for form in ("a-nested", "uneven"))
    yield batched_shape(2, 3, 2, 0)
    yield batched_shape(2, 3, 2, 2**16 + 1)


CATALOGUES: dict[Catalogue, Callable[[Level], Iterable[Shape]]] = {
    "first": lambda level: _by_level(level, "2x3x4"),
    "round": lambda level: _by_level(level, "64x64x64", "128x128x128"),
    # A kernel that takes only whole tiles takes one of these.
    "tiles": lambda level: _by_level(level, "64x64x64 256x256x256 384x384x384"),
    # Past the largest tile, and deeper than the longest pipeline.
    "configurations": lambda level: _by_level(
        level,
        "19x21x11 267x283x71 35x37x777 48x80x32 272x304x80 32x48x784",
        "1163x1101x9 1168x1104x16",
    ),
    "square": lambda level: _by_level(
        level, "5x5x5", "1x1x1 16x16x16 37x37x37 64x64x64 150x150x150"
    ),
    "gram": lambda level: _by_level(level, "7x7x5", "1x1x9 16x16x16 37x37x70 64x64x8 290x290x130"),
    "each-axis": each_axis,
    "blocks": blocks,
    "corners": corners,
    "vectors": vectors,
    "empty": empty,
    "long-axis": long_axis,
    "large": large,
    "many-tiles": lambda level: _by_level(level, "", "4096x4096x1"),
    "huge": huge,
    "past-2-31": lambda level: on_each_axis(2, 46_399, 46_381) if level == Level.THOROUGH else (),
    "batches": batches,
    "middle": workloads.middle,
    "middle-batches": workloads.middle_batches,
    "models": transformers.products,
    # No two have the same B, so that each meets a cache that knows nothing of it.
    "stateful": lambda level: _by_level(
        level, "", "5x9x13 27x50x43 100x200x150 3x640x520 70x384x768 300x520x333 13x1152x1280"
    ),
    "looped": lambda level: _by_level(level, "", "1x96x160 40x56x72 640x832x16"),
    "structured": lambda level: _by_level(level, "", "19x21x11 64x64x64 150x70x300 256x128x512"),
    # These are combined with every layout and every scalar.
    "mixed": lambda level: _by_level(
        level, "19x21x11", "3x2x4 16x16x16 64x64x64 67x73x71 1x37x18 35x1x22 9x10x1 1x1x13"
    ),
    "round-sums": lambda level: _by_level(level, "", "1x64x256 128x1x128 24x32x512"),
    "deep": lambda level: _by_level(level, "5x6x1100", "18x17x5003 137x149x523 1100x3x9 5x1100x6"),
    # Sizes at which libraries switch to another kernel, with other arithmetic.
    "paths": lambda level: _by_level(
        level,
        "7x9x11 64x64x64 1x33x70 33x1x70",
        "2x2x3 16x16x16 67x73x71 1x1x300 1x300x520 300x1x520 4x200x260 40x33x1 1100x9x17"
        " 9x1100x17 128x128x128 263x271x277",
    ),
    "large-paths": lambda level: _by_level(level, "", "512x512x512 523x541x677 1031x1061x5"),
    "long-sums": lambda level: _by_level(
        level, "6x5x4099", "17x18x300 33x34x1025 1x7x4096 7x1x4096 16x16x16384 4x3x70001"
    ),
    "fixture": lambda level: _by_level(level, "1x1x1 5x3x7 1x19x33 64x64x64 67x35x131 3x4x1025"),
}


TIMED = {
    # The first of a default set is small, so that the slowest kernel still gets a figure.
    "square": ("64x64x64", "256x256x256", "1024x1024x1024", "2048x2048x2048"),
    "skinny": ("1x2048x2048", "2048x1x2048", "16x2048x2048", "2048x2048x16", "64x64x16384"),
    # A block of width 768 with heads of 64, on 512 tokens; then one token of decoding.
    "transformer": (
        "512x2304x768",
        "512x512x64",
        "512x64x512",
        "512x3072x768",
        "512x768x3072",
        "1x3072x768",
    ),
}
