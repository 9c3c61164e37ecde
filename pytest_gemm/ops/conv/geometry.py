"""The sizes and parameters of a convolution of any rank, and which of them are possible."""

from math import prod
from typing import NamedTuple

from pytest_gemm.model.shapes import ArrayShape


class Direction(NamedTuple):
    """A convolution along one axis of the image."""

    pixels: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def window(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def travel(self) -> int:
        """How far the window can move in the padded image."""
        return self.before + self.pixels + self.after - self.window

    @property
    def outputs(self) -> int:
        return self.travel // self.stride + 1

    @property
    def is_in_full_use(self) -> bool:
        """Whether the window moves by its stride, and every tap meets the image somewhere."""
        starts = (tap * self.dilation - self.before for tap in range(self.taps))
        farthest = (self.outputs - 1) * self.stride
        reached = ((start, start % self.stride if start < 0 else start) for start in starts)
        moves = self.stride == 1 or self.outputs > 1
        return moves and all(at < self.pixels and at - start <= farthest for start, at in reached)

    @property
    def cropped(self) -> int:
        """Pixels that negative padding removes."""
        return max(-self.before, 0) + max(-self.after, 0)

    def padded_by_name(self, word: str) -> "Direction":
        """With "same", it has an output for each stride, and any odd zero comes after the image."""
        needed = (self.pixels - 1) // self.stride * self.stride + self.window - self.pixels
        same, reach = max(needed, 0), self.window - 1
        before, after = {
            "valid": (0, 0),
            "same": (same // 2, same - same // 2),
            "half": (reach // 2, reach // 2),
            "full": (reach, reach),
            "causal": (reach, 0),
        }[word.lower()]
        return self._replace(before=before, after=after)


SINGLE = Direction(pixels=1, taps=1, stride=1, dilation=1, before=0, after=0)


class Geometry(NamedTuple):
    """Of a forward pass. A transposed convolution has that of the one whose gradient it is."""

    n: int
    c: int
    k: int
    directions: tuple[Direction, ...]
    groups: int = 1
    sharing: int = 1  # how many groups read each channel

    @property
    def reads(self) -> int:
        """The channels of one group."""
        return self.c * self.sharing // self.groups

    @property
    def pixels(self) -> ArrayShape:
        return tuple(one.pixels for one in self.directions)

    @property
    def taps(self) -> ArrayShape:
        return tuple(one.taps for one in self.directions)

    @property
    def outputs(self) -> ArrayShape:
        return tuple(one.outputs for one in self.directions)

    @property
    def work(self) -> int:
        """The same in every pass: the zeros that a stride inserts do not count."""
        return self.n * self.k * prod(self.outputs) * self.reads * prod(self.taps)

    @property
    def tensor_sizes(self) -> dict[str, ArrayShape]:
        """Of the images `x` and outputs `y` with channels second, and of the filters `w`."""
        return {
            "x": (self.n, self.c, *self.pixels),
            "w": (self.k, self.reads, *self.taps),
            "y": (self.n, self.k, *self.outputs),
        }

    def padded_by_name(self, word: str) -> "Geometry":
        return self._replace(directions=tuple(one.padded_by_name(word) for one in self.directions))


def crossed(sizes: ArrayShape) -> str:
    return "×".join(map(str, sizes))
