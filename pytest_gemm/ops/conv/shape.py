"""The shape of a convolution of any rank, and which shapes are possible."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache, cached_property
from math import prod
from typing import NamedTuple, Self

from pytest_gemm.model.shapes import ArrayShape, Shape
from pytest_gemm.ops.conv.axes import DEFAULTS, DIRECTIONS, PLANE, ConvAxes

TRANSPOSED = "deconv_"  # how the descriptor of a transposed convolution begins
_SMALLEST_TAIL = 5  # a block of 4, and one more


class Direction(NamedTuple):
    """A convolution along one spatial axis."""

    pixels: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0  # the padding
    after: int = 0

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
        """The number of pixels that negative padding removes."""
        return max(-self.before, 0) + max(-self.after, 0)

    def padded_by_name(self, word: str) -> "Direction":
        """Return this with a named padding. For "same", any odd zero comes after the image."""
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


SINGLE = Direction(pixels=1, taps=1)
_conv_axes = cache(ConvAxes)


class ConvShape(Shape):
    """`n` images of `c` channels give `k` channels. `ConvAxes` names the spatial axes.

    The sizes are those of the kernel's own call. A transposed convolution is the input gradient
    of an ordinary one, which is its `forward`. `directions`, and the properties that follow from
    them, always describe that ordinary convolution.
    """

    @cached_property
    def axes(self) -> ConvAxes:
        rank = sum(names.pixels in self.sizes for names in DIRECTIONS)
        return _conv_axes(rank, "extra_w" in self.sizes, "sharing" in self.sizes)

    @cached_property
    def directions(self) -> tuple[Direction, ...]:
        found = []
        for names in self.axes.directions:
            direction = Direction(*(self.sizes[axis] for axis in names[:6]))
            if self.axes.transposed:
                travel = (direction.pixels - 1) * direction.stride + self[names.extra]
                direction = direction._replace(pixels=direction.pixels + travel - direction.travel)
            found.append(direction)
        return tuple(found)

    @cached_property
    def forward(self) -> "ConvShape":
        if not self.axes.transposed:
            return self
        ordinary = _conv_axes(self.axes.rank, False, self.axes.sparse)
        return conv_shape(ordinary, {**self.sizes, "c": self.k, "k": self.c}, self.directions)

    def with_directions(self, directions: Iterable[Direction]) -> "ConvShape":
        return conv_shape(self.axes, self.forward.sizes, directions)

    def padded_by_name(self, word: str) -> "ConvShape":
        return self.with_directions(direction.padded_by_name(word) for direction in self.directions)

    @property
    def n(self) -> int:
        return self["n"]

    @property
    def c(self) -> int:
        return self["c"]

    @property
    def k(self) -> int:
        return self["k"]

    @property
    def groups(self) -> int:
        return self["groups"]

    @property
    def sharing(self) -> int:
        """The number of groups that read each input channel."""
        return self.sizes.get("sharing", 1)

    @property
    def reads(self) -> int:
        """The number of input channels that one group reads."""
        return self.forward.c * self.sharing // self.groups

    @cached_property
    def pixels(self) -> ArrayShape:
        return tuple(direction.pixels for direction in self.directions)

    @cached_property
    def taps(self) -> ArrayShape:
        return tuple(direction.taps for direction in self.directions)

    @cached_property
    def outputs(self) -> ArrayShape:
        return tuple(direction.outputs for direction in self.directions)

    @property
    def multiply_adds(self) -> int:
        """This is the same in every pass, since the zeros that a stride inserts do not count."""
        return self.n * self.forward.k * prod(self.outputs) * self.reads * prod(self.taps)

    @cached_property
    def tensor_sizes(self) -> dict[str, ArrayShape]:
        """The shapes of the input `x`, the weight `w` and the output `y`, in PyTorch's order."""
        c, k = self.forward.c, self.forward.k
        return {
            "x": (self.n, c, *self.pixels),
            "w": (k, self.reads, *self.taps),
            "y": (self.n, k, *self.outputs),
        }

    def flaw(self) -> str | None:
        """Return why no convolution has this shape, or None if one does."""
        axes, may_be_zero = self.axes, ("n", *self.axes.each("extra"))
        for axis, size in self.sizes.items():
            if axis not in axes.sides and size < (0 if axis in may_be_zero else 1):
                return f"{axis} is {size}"
        if self.groups % self.sharing:
            return f"{self.groups} groups cannot read each channel {self.sharing} times"
        if self.forward.c % (self.groups // self.sharing) or self.forward.k % self.groups:
            return f"{self.groups} groups do not divide {self.c} channels and {self.k} filters"
        if any(self.sizes.get(names.extra, 0) >= self[names.stride] for names in axes.directions):
            return "the output padding must be less than the stride"
        if any(direction.cropped >= direction.pixels for direction in self.directions):
            if axes.transposed:
                return "the padding leaves no output"
            return "negative padding leaves no image"
        if min(self.outputs) < 1:
            windows = tuple(direction.window for direction in self.directions)
            padded = tuple(direction.window + direction.travel for direction in self.directions)
            return (
                f"a window of {crossed(windows)} does not fit a padded image of {crossed(padded)}"
            )
        return None

    def __str__(self) -> str:
        """Return the descriptor of oneDNN's benchdnn, with entries of our own for what it lacks."""
        directions = self.axes.directions

        def entries(prefix: str, field: str, default: int | None = None, less: int = 0) -> str:
            sizes = ((names.pixels, self[getattr(names, field)] - less) for names in directions)
            return "".join(f"{prefix}{axis}{size}" for axis, size in sizes if size != default)

        uneven = (names for names in directions if self[names.after] != self[names.before])
        parts = (
            TRANSPOSED if self.axes.transposed else "",
            f"g{self.groups}" if self.groups != 1 else "",
            f"ov{self.sharing}" if self.sharing != 1 else "",
            f"mb{self.n}ic{self.c}{entries('i', 'pixels')}oc{self.k}{entries('k', 'taps')}",
            entries("s", "stride", 1),
            entries("d", "dilation", 0, less=1),
            entries("p", "before", 0),
            *(f"{names.after_key}{self[names.after]}" for names in uneven),
            entries("e", "extra", 0) if self.axes.transposed else "",
        )
        return "".join(parts)

    # What every `Shape` tells shrinking and diagnosis

    @cached_property
    def lengths(self) -> Mapping[str, int]:
        return {axis: self[axis] for axis in self.axes.lengths}

    @property
    def is_degenerate(self) -> bool:
        return not (self.n and all(direction.is_in_full_use for direction in self.directions))

    def minimum(self, axis: str) -> int:
        return 0 if axis in self.axes.each("before", "after", "extra") else 1

    def shrunk(self, axes: Collection[str], size: int) -> Self:
        """Each group keeps its channels as the groups become fewer."""
        smaller, filters_per_group = super().shrunk(axes, size), self.k // self.groups
        if "sharing" in axes:
            groups = self.groups // self.sharing * size
            return smaller.resized(groups=groups, k=filters_per_group * groups)
        if "groups" in axes:
            return smaller.resized(c=self.c * size // self.groups, k=filters_per_group * size)
        return smaller

    def mirrored(self, first: str, second: str) -> Self:
        return self.resized(self.with_directions(self.directions[::-1]).sizes)

    def with_other_geometry(self) -> Self:
        """Return the shape with more dilation, and the padding that keeps its output's size."""
        steps = dict.fromkeys(self.axes.each("dilation"), 2)
        for names in self.axes.directions:
            steps |= dict.fromkeys((names.before, names.after), self[names.taps] - 1)
        return self.resized({axis: self[axis] + step for axis, step in steps.items()})

    def blames_geometry(self, is_ragged: bool) -> bool:
        parameters = self.axes.parameters.items()
        is_unusual = any(self[axis] != DEFAULTS[name] for name, axes in parameters for axis in axes)
        is_tiny = max(self.lengths.values()) < _SMALLEST_TAIL
        needs_taps = prod(self.taps) > 1 and not is_ragged
        return is_unusual or self.sharing > 1 or is_tiny or needs_taps


def conv_shape(
    axes: ConvAxes, channels: Mapping[str, int], directions: Iterable[Direction]
) -> ConvShape:
    """Return the shape with these axes whose `forward` has these sizes.

    `channels` has `n`, `c` and `k`, and may have `groups` and `sharing`.
    """
    sizes = {"groups": 1, "sharing": 1, **channels}
    for names, direction in zip(axes.directions, directions, strict=True):
        sizes |= dict(zip(names, direction, strict=False))
        if axes.transposed:
            steps, left_over = divmod(direction.travel, direction.stride)
            sizes |= {names.pixels: steps + 1, names.extra: left_over}
    if axes.transposed:
        sizes |= {"c": channels["k"], "k": channels["c"]}
    return with_axes(axes, sizes)


def with_axes(axes: ConvAxes, sizes: Mapping[str, int]) -> ConvShape:
    """Return the shape whose axes take their sizes from a table, which may have more entries."""
    return ConvShape({axis: sizes[axis] for axis in axes.names})


def conv2d_shape(
    n: int, c: int, k: int, h: int, w: int, r: int, s: int, **others: int
) -> ConvShape:
    """Return `n` images of `c`×`h`×`w` under `k` filters of `r`×`s`. Other axes have defaults."""
    directions = Direction(h, r), Direction(w, s)
    return conv_shape(PLANE, {"n": n, "c": c, "k": k}, directions).resized(others)


def as_conv(shape: Shape) -> ConvShape:
    assert isinstance(shape, ConvShape)
    return shape


def crossed(sizes: ArrayShape) -> str:
    return "×".join(map(str, sizes))
