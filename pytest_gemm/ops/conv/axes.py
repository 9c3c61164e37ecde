"""The names of a convolution's axes, for each rank, transposed or not, sparse or not."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

DEFAULTS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "output_padding": 0}


class DirectionNames(NamedTuple):
    """What the sizes along one spatial axis are called. The first six are a `Direction`'s."""

    pixels: str
    taps: str
    stride: str
    dilation: str
    before: str
    after: str
    extra: str  # the output padding of a transposed convolution
    word: str  # for the axis, in messages
    lines: str  # for the slices along it
    after_key: str  # for the padding after the image, in a descriptor


DIRECTIONS = tuple(
    DirectionNames(*names.split())
    for names in (
        "d t stride_d dilation_d front back extra_d depth planes pk",
        "h r stride_h dilation_h top bottom extra_h height rows pb",
        "w s stride_w dilation_w left right extra_w width columns pr",
    )
)


@dataclass(frozen=True)
class ConvAxes:
    """The axes that the shapes of one kind of convolution have."""

    rank: int = 2
    transposed: bool = False
    sparse: bool = False  # A table says which input channels each group reads.

    @cached_property
    def directions(self) -> tuple[DirectionNames, ...]:
        return DIRECTIONS[-self.rank :]

    def each(self, *fields: str) -> tuple[str, ...]:
        """Return these fields of `DirectionNames`, direction by direction."""
        return tuple(getattr(names, field) for names in self.directions for field in fields)

    @cached_property
    def sides(self) -> tuple[str, ...]:
        return self.each("before", "after")

    @cached_property
    def lengths(self) -> tuple[str, ...]:
        """The axes that are not geometry."""
        return "n", "c", "k", *self.each("pixels")

    @cached_property
    def parameters(self) -> dict[str, tuple[str, ...]]:
        """The axes that each parameter of a kernel sets."""
        return {
            "stride": self.each("stride"),
            "padding": self.sides,
            "dilation": self.each("dilation"),
            "groups": ("groups",),
            **({"output_padding": self.each("extra")} if self.transposed else {}),
        }

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (
            *self.lengths,
            *self.each("taps"),
            *self.each("stride"),
            *self.each("dilation"),
            "groups",
            *self.sides,
            *self.parameters.get("output_padding", ()),
            *(("sharing",) if self.sparse else ()),
        )


PLANE = ConvAxes()  # the ordinary 2-D convolution, in which the catalogues are written
