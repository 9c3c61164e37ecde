"""A convolution's shape in its user's terms, for each rank, transposed or not, sparse or not."""

from collections import namedtuple
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.conv.geometry import Direction, Geometry, crossed

TRANSPOSED = "deconv_"  # how the descriptor of a transposed convolution begins
DEFAULTS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "output_padding": 0}


class Axes(NamedTuple):
    """What one direction's sizes are called. The first six are those of a `Direction`."""

    pixels: str
    taps: str
    stride: str
    dilation: str
    before: str
    after: str
    extra: str  # the output padding of a transposed convolution
    word: str
    lines: str
    after_key: str  # in a descriptor


AXES = (
    Axes("d", "t", "stride_d", "dilation_d", "front", "back", "extra_d", "depth", "planes", "pk"),
    Axes("h", "r", "stride_h", "dilation_h", "top", "bottom", "extra_h", "height", "rows", "pb"),
    Axes("w", "s", "stride_w", "dilation_w", "left", "right", "extra_w", "width", "columns", "pr"),
)


class ConvShape(NamedTuple):
    """`n` images of `c`×`h`×`w` under `k` filters of `r`×`s`. Other forms are made like it."""

    n: int
    c: int
    k: int
    h: int
    w: int
    r: int
    s: int
    stride_h: int = 1
    stride_w: int = 1
    dilation_h: int = 1
    dilation_w: int = 1
    groups: int = 1
    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0

    @property
    def window_h(self) -> int:
        return (self.r - 1) * self.dilation_h + 1

    @property
    def window_w(self) -> int:
        return (self.s - 1) * self.dilation_w + 1

    @property
    def out_h(self) -> int:
        return (self.h + self.top + self.bottom - self.window_h) // self.stride_h + 1

    @property
    def out_w(self) -> int:
        return (self.w + self.left + self.right - self.window_w) // self.stride_w + 1

    def __str__(self) -> str:
        return _descriptor(self)


@dataclass(frozen=True)
class Form:
    rank: int = 2
    transposed: bool = False
    sparse: bool = False  # a table says which channels each group reads

    @cached_property
    def axes(self) -> tuple[Axes, ...]:
        return AXES[-self.rank :]

    def each(self, *names: str) -> tuple[str, ...]:
        """These fields of `Axes`, direction by direction."""
        return tuple(getattr(axes, name) for axes in self.axes for name in names)

    @cached_property
    def sides(self) -> tuple[str, ...]:
        return self.each("before", "after")

    @cached_property
    def size_axes(self) -> tuple[str, ...]:
        return "n", "c", "k", *self.each("pixels")

    @cached_property
    def parameters(self) -> dict[str, tuple[str, ...]]:
        """The axes of a shape that each parameter of a kernel sets."""
        return {
            "stride": self.each("stride"),
            "padding": self.sides,
            "dilation": self.each("dilation"),
            "groups": ("groups",),
            **({"output_padding": self.each("extra")} if self.transposed else {}),
        }

    @cached_property
    def fields(self) -> tuple[str, ...]:
        steps = *self.each("taps"), *self.each("stride"), *self.each("dilation"), "groups"
        extras = self.parameters.get("output_padding", ())
        return *self.size_axes, *steps, *self.sides, *extras, *["sharing"] * self.sparse

    def shape(self, geometry: Geometry) -> Shape:
        sizes = geometry._asdict()
        for axes, direction in zip(self.axes, geometry.directions, strict=True):
            sizes |= dict(zip(axes, direction, strict=False))
            if self.transposed:
                outputs, left_over = divmod(direction.travel, direction.stride)
                sizes |= {axes.pixels: outputs + 1, axes.extra: left_over}
        if self.transposed:
            sizes |= {"c": geometry.k, "k": geometry.c}
        return self.of_sizes(sizes)

    def of_sizes(self, sizes: dict[str, Any]) -> Shape:
        return _type_of(self)(*(sizes[field] for field in self.fields))


PLANE = Form()
PARAMETERS, SIDES = PLANE.parameters, PLANE.sides


@cache
def _type_of(form: Form) -> Any:
    if form == PLANE:
        return ConvShape
    methods = {
        "form": form,
        "__slots__": (),
        "__str__": _descriptor,
        "__reduce__": lambda shape: (form.of_sizes, (shape._asdict(),)),
    }
    return type("ConvShape", (namedtuple("ConvShape", form.fields),), methods)


def form_of(shape: Shape) -> Form:
    return getattr(shape, "form", PLANE)


@lru_cache(4096, typed=True)
def geometry_of(shape: Shape) -> Geometry:
    form, found = form_of(shape), []
    for axes in form.axes:
        direction = Direction(*(getattr(shape, axis) for axis in axes[:6]))
        if form.transposed:
            travel = (direction.pixels - 1) * direction.stride + getattr(shape, axes.extra)
            direction = direction._replace(pixels=direction.pixels + travel - direction.travel)
        found.append(direction)
    c, k = (shape.k, shape.c) if form.transposed else (shape.c, shape.k)
    return Geometry(shape.n, c, k, tuple(found), shape.groups, getattr(shape, "sharing", 1))


def directions(shape: Shape) -> tuple[Direction, ...]:
    return geometry_of(shape).directions


def flaw(shape: Shape) -> str | None:
    """Why no convolution has this shape."""
    form = form_of(shape)
    may_be_zero = ("n", *form.each("extra"))
    for axis, size in shape._asdict().items():
        if axis not in form.sides and size < (0 if axis in may_be_zero else 1):
            return f"{axis} is {size}"
    geometry = geometry_of(shape)
    if shape.groups % geometry.sharing:
        return f"{shape.groups} groups cannot read each channel {geometry.sharing} times"
    if geometry.c % (shape.groups // geometry.sharing) or geometry.k % shape.groups:
        return f"{shape.groups} groups do not divide {shape.c} channels and {shape.k} filters"
    if any(getattr(shape, one.extra, 0) >= getattr(shape, one.stride) for one in form.axes):
        return "the output padding must be less than the stride"
    if any(one.cropped >= one.pixels for one in geometry.directions):
        return (
            "the padding leaves no output"
            if form.transposed
            else "negative padding leaves no image"
        )
    if min(geometry.outputs) < 1:
        windows = tuple(one.window for one in geometry.directions)
        padded = tuple(one.window + one.travel for one in geometry.directions)
        return f"a window of {crossed(windows)} does not fit a padded image of {crossed(padded)}"
    return None


def _descriptor(shape: Shape) -> str:
    """That of oneDNN's benchdnn, with entries of our own for what it lacks."""
    form = form_of(shape)

    def each(key: str, name: str, usual: int | None = None, less: int = 0) -> list[Any]:
        return [
            (key + one.pixels, getattr(shape, getattr(one, name)) - less, usual)
            for one in form.axes
        ]

    entries = [
        ("g", shape.groups, 1),
        ("ov", getattr(shape, "sharing", 1), 1),
        ("mb", shape.n, None),
        ("ic", shape.c, None),
        *each("i", "pixels"),
        ("oc", shape.k, None),
        *each("k", "taps"),
        *each("s", "stride", 1),
        *each("d", "dilation", 0, less=1),
        *each("p", "before", 0),
        *(
            (one.after_key, getattr(shape, one.after), getattr(shape, one.before))
            for one in form.axes
        ),
        *(each("e", "extra", 0) if form.transposed else ()),
    ]
    text = "".join(f"{key}{value}" for key, value, usual in entries if value != usual)
    return TRANSPOSED * form.transposed + text
