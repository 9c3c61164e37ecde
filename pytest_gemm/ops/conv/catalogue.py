"""The shapes at which convolutions go wrong."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

from pytest_gemm.model.settings import Level
from pytest_gemm.ops.conv import networks, workloads
from pytest_gemm.ops.conv.axes import PLANE
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from pytest_gemm.ops.conv.shape import ConvShape, conv2d_shape
from pytest_gemm.ops.shape_space import Catalogue

_Listing = Callable[[Level], Iterable[ConvShape]]

_BASE = conv2d_shape(n=2, c=4, k=6, h=9, w=11, r=3, s=3)
_FULL_COMBINATIONS = 60
_SAME = _BASE.resized(top=1, bottom=1, left=1, right=1)


class _Parameter(NamedTuple):
    """Axes that are varied together, and the sizes that they take."""

    axes: tuple[str, ...]
    essential: list[tuple[int, ...]]  # Even the quick level combines these with each other.
    others: list[tuple[int, ...]]

    def values(self, every: bool = True) -> list[dict[str, int]]:
        listed = self.essential + self.others if every else self.essential
        return [dict(zip(self.axes, sizes, strict=True)) for sizes in listed]


_PARAMETERS = (
    _Parameter(("r", "s"), [(2, 3), (1, 1)], [(5, 5), (1, 4), (3, 1), (4, 2), (7, 7)]),
    _Parameter(PLANE.parameters["stride"], [(2, 3)], [(2, 2), (1, 2), (3, 1), (4, 4)]),
    _Parameter(PLANE.parameters["dilation"], [(3, 2)], [(2, 2), (1, 2), (2, 1)]),
    _Parameter(
        PLANE.sides,
        [(1, 1, 2, 2), (2, 1, 0, 3), (-1, 2, -2, -1)],
        [(1, 1, 1, 1), (0, 0, 1, 1), (2, 2, 0, 0), (4, 4, 3, 3), (0, 1, 0, 1), (-1, -1, -2, -2)],
    ),
    _Parameter(
        ("groups", "c", "k"),
        [(2, 4, 6), (3, 3, 6)],
        [(4, 4, 4), (3, 9, 3), (17, 17, 17), (2, 32, 32)],
    ),
    _Parameter(("h", "w"), [(12, 7)], [(8, 8)]),
)


def _by_level(quick: str = "", standard: str = "", thorough: str = "") -> _Listing:
    """Return a catalogue of descriptors. Each is listed under the first level that runs it."""
    texts = {Level.QUICK: quick, Level.STANDARD: standard, Level.THOROUGH: thorough}

    @cache
    def shapes(level: Level) -> list[ConvShape]:
        included = " ".join(text for first, text in texts.items() if first <= level)
        return [parse_descriptor(descriptor) for descriptor in included.split()]

    return shapes


def _base_with(*values: dict[str, int]) -> ConvShape:
    """Return the base shape with these sizes, on an image large enough for a stride to show."""
    shape = _BASE.resized(**{axis: size for value in values for axis, size in value.items()})
    height, width = (
        direction.pixels + max(direction.stride - direction.travel, 0)
        for direction in shape.directions
    )
    return shape.resized(h=height, w=width)


_FILLING_THE_IMAGE = _by_level(
    "ic3ih5iw4oc4kh5kw4 ic3ih3iw4oc4kh5kw6ph1pw1", "ic2ih1oc3kh3ph1 ic2ih5iw7oc3kh3kw4dh1dw1"
)


def geometry(level: Level) -> Iterator[ConvShape]:
    """Yield each value of each parameter: alone, in pairs, and with all the others varied."""
    every = level > Level.QUICK
    for parameter in _PARAMETERS:
        yield from map(_base_with, parameter.values())
    for first, second in combinations(_PARAMETERS, 2):
        yield from (
            _base_with(*pair) for pair in product(first.values(every), second.values(every))
        )
    for essential in product(*(parameter.values(every=False) for parameter in _PARAMETERS)):
        yield _base_with(*essential)
    if every:  # Each parameter steps through its values at its own pace.
        choices = [parameter.values() for parameter in _PARAMETERS]
        for turn in range(_FULL_COMBINATIONS):
            steps = (turn + pace * (turn // 7) for pace in range(len(choices)))
            pairs = zip(choices, steps, strict=True)
            yield _base_with(*(values[step % len(values)] for values, step in pairs))
    yield from _FILLING_THE_IMAGE(level)


def each_axis(level: Level) -> Iterator[ConvShape]:
    """Yield every small size on one axis at a time."""
    quick = level == Level.QUICK
    sizes = (1, 2, 3, 5, 8, 9, 17, 33) if quick else (*range(1, 20), 23, 24, 25, 31, 32, 33, 35)
    for axis, size in product(PLANE.lengths, sizes):
        yield _SAME.resized({axis: size})
        if not quick:
            yield _BASE.resized(**{axis: size}, r=1, s=1)
    for axis, size in product("rs", range(1, 4 if quick else 13)):
        yield _BASE.resized({axis: size}, h=13, w=14)
    if not quick:
        for groups in (2, 5, 7, 8, 9, 15, 16, 31, 32, 33, 65):
            yield _SAME.resized(groups=groups, c=groups, k=groups)


def blocks(level: Level) -> Iterator[ConvShape]:
    """Yield sizes around the usual block sizes, on one axis at a time."""
    sizes = (65,) if level == Level.QUICK else (47, 49, 63, 64, 65, 97, 128, 129, 257, 515, 1025)
    for axis, size in product(PLANE.lengths, sizes):
        yield conv2d_shape(n=2, c=3, k=2, h=4, w=5, r=3, s=3).resized({axis: size})
    if level > Level.QUICK:
        for groups in (129, 257, 515):
            yield _SAME.resized(groups=groups, c=groups, k=groups, stride_h=2, stride_w=2)


def corners(level: Level) -> Iterator[ConvShape]:
    """Yield every mix of aligned and ragged channels, filters and images."""
    for block in (8,) if level == Level.QUICK else (4, 8, 16, 32):
        for c, k, side in product((block, block + 1), repeat=3):
            yield _SAME.resized(c=c, k=k, h=side, w=side)


def long_axis(level: Level) -> Iterator[ConvShape]:
    sizes = (2**16 + 1,) if level == Level.QUICK else (2**12 + 1, 2**15 + 1, 2**16 + 1)
    for size, axis in product(sizes, PLANE.lengths):
        yield conv2d_shape(n=1, c=2, k=2, h=2, w=2, r=1, s=1).resized({axis: size})


# Layers of real networks, at a reduced batch. One keeps a large batch over few channels.
_LENET = "mb4ic1ih32oc6kh5 mb4ic6ih14oc16kh5"
_MORE_LENET = "mb130ic1ih28oc6kh5ph2 mb3ic16ih5oc120kh5"
_RESNET = (
    "mb1ic3ih224oc64kh7sh2ph3 mb1ic64ih56oc64kh3ph1 mb1ic256ih56oc64kh1 mb1ic256ih56oc512kh1sh2"
    " mb2ic256ih14oc256kh3ph1 mb1ic512ih7oc512kh3ph1"
)
_MOBILENET = "mb1ic3ih224oc32kh3sh2ph1 g32mb1ic32ih112oc32kh3ph1 g512mb2ic512ih14oc512kh3sh2ph1"

CATALOGUES: dict[Catalogue, _Listing] = {
    # No tensor has two axes of one size, so that a wrong order shows in its shape.
    "first": _by_level("mb2ic3ih5iw9oc5kh2kw4"),
    "round": _by_level("mb2ic16ih16oc16kh3 mb32ic32ih8oc32kh3"),
    "tiles": _by_level("mb2ic16ih16oc16kh3 mb32ic32ih8oc32kh3 mb128ic64ih4oc128kh1"),
    "configurations": _by_level("mb3ic5ih11iw9oc7kh3kw2sh2sw1ph1pw0 mb2ic37ih13oc139kh3ph1"),
    "each-axis": each_axis,
    "blocks": blocks,
    "corners": corners,
    "vectors": _by_level(
        "mb1ic1ih1oc1kh1 mb1ic1ih7iw9oc1kh3kw3", "mb1ic67ih1oc35kh1 mb1ic1ih1iw70oc1kh1kw5"
    ),
    "empty": _by_level("mb0ic3ih5oc4kh3", "g2mb0ic4ih5oc4kh1sh2"),
    "long-axis": long_axis,
    "large": _by_level(standard="mb35ic19ih21iw23oc37kh3kw3ph1pw1"),
    # Just past 2²⁹ elements in the images. The stride keeps the other tensors small.
    "huge": _by_level(thorough="mb33ic4ih2048oc1kh1sh89"),
    "past-2-31": _by_level(thorough="mb33001ic1ih32oc64kh1 mb33001ic64ih32oc1kh1"),
    "middle": workloads.middle,
    "models": networks.sample,
    "stateful": _by_level(
        standard="mb3ic3ih7iw10oc5kh3kw3ph1pw1 mb1ic16ih24iw40oc16kh3kw3ph1pw1"
        " mb5ic40ih14iw9oc24kh1kw1 mb3ic20ih17iw30oc33kh3kw3sh2sw2"
        " g24mb3ic24ih12iw20oc24kh3kw3ph1pw1 mb3ic130ih7iw5oc140kh3kw3ph1pw1"
    ),
    "looped": _by_level(standard="mb1ic8ih12oc8kh3ph1 mb2ic3ih64oc64kh3ph1"),
    "structured": _by_level(
        standard="mb3ic5ih9oc6kh3ph1 mb8ic32ih14oc48kh3ph1 mb2ic128ih16oc64kh1"
    ),
    "geometry": geometry,
    "layers": _by_level(_LENET, f"{_MORE_LENET} {_RESNET} {_MOBILENET}"),
    "mixed": _by_level(
        "mb2ic3ih7iw9oc5kh3kw3ph1pw1 g2mb1ic4ih9iw8oc6kh3kw2sh2sw1dh0dw1",
        "mb3ic17ih5iw4oc19kh1kw1 g8mb2ic8ih8oc8kh3sh2ph1 mb2ic16ih8oc16kh3",
    ),
    "deep": _by_level(standard="mb3ic130ih6oc70kh3ph1"),
    "paths": _by_level(
        "mb3ic5ih7iw9oc6kh3kw3 mb4ic16ih6oc16kh1",
        "mb1ic3ih12oc8kh5ph2 g8mb2ic8ih9oc8kh3ph1 mb2ic9ih11oc7kh3sh2 mb2ic6ih10oc5kh3dh1"
        " mb2ic32ih16oc32kh3ph1 mb34ic4ih5oc4kh3",
    ),
    "large-paths": _by_level(standard="mb2ic64ih28oc64kh3ph1"),
    # Long in channels, filters, batch, and taps and pixels, in turn. A pixel of the input gradient
    # meets every tap only where the image is twice the size of the filter.
    "long-sums": _by_level(
        "mb2ic1030ih2oc5kh1 mb2ic5ih2oc1030kh1 mb1030ic3ih1oc5kh1 mb1ic1ih33oc1kh17",
        "mb1ic4100ih1oc4kh1 mb1ic4ih1oc4100kh1 mb1ic2ih66oc5kh1 mb300ic2ih6oc4kh3"
        " mb2ic300ih4oc6kh3 mb2ic6ih5oc300kh3",
        "mb11000ic2ih1oc3kh1 mb1ic1ih93oc2kh47",
    ),
    "fixture": _by_level(
        "mb1ic1ih1oc1kh1 mb2ic3ih7iw9oc5kh3kw3ph1pw1 mb2ic17ih5iw4oc9kh1kw1"
        " mb1ic4ih11iw9oc6kh3kw2sh2sw3 g2mb2ic4ih9iw8oc6kh2kw3dh1dw0 g4mb3ic4ih8oc8kh3sh2ph1"
    ),
}


TIMED = {
    # A toy layer; a 7×7 stem, two 3×3 layers and a 1×1 layer as in ResNet; a depthwise layer.
    "layers": (
        "mb1ic8ih16oc8kh3ph1",
        "mb4ic3ih224oc64kh7sh2ph3",
        "mb4ic64ih56oc64kh3ph1",
        "mb4ic256ih14oc256kh3ph1",
        "mb4ic256ih56oc64kh1",
        "g128mb4ic128ih56oc128kh3ph1",
    ),
}
