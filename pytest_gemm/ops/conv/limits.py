"""The convolutions that a kernel takes, by its declaration and by its parameters."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, inf, lcm

from pytest_gemm.model.declaration import PADDING_WORDS, Declaration
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.shapes import Limits, Shape
from pytest_gemm.ops.conv import sizes
from pytest_gemm.ops.conv.axes import DEFAULTS, ConvAxes, DirectionNames
from pytest_gemm.ops.conv.call_syntax import is_padded_as
from pytest_gemm.ops.conv.orders import axes_left_out
from pytest_gemm.ops.conv.shape import (
    ConvShape,
    Direction,
    as_conv,
)

_PER_GROUP = {"c": "c_per_group", "k": "k_per_group"}
_EVERY_AXIS = ConvAxes(3, transposed=True, sparse=True).names


@dataclass(frozen=True)
class ConvLimits(Limits):
    form: ConvAxes = ConvAxes()
    # A gradient that is not told its result's size can only assume that no pixel is left over.
    whole_strides: bool = False
    words: tuple[str, ...] = ()  # that it takes for the padding
    takes_numbers: bool = True  # for the padding

    @cached_property
    def _for_any_padding(self) -> "ConvLimits":
        sides = self.form.sides
        equal = tuple(pair for pair in self.equal if pair[0] not in sides)
        return replace(self, equal=equal, words=(), takes_numbers=True)

    def allow(self, shape: Shape) -> bool:
        shape = as_conv(shape)
        if any(is_padded_as(word, shape) for word in self.words):
            return self._for_any_padding.allow(shape)
        if self.whole_strides and any(one.travel % one.stride for one in shape.directions):
            return False
        shares = {
            "c_per_group": shape.c // self._runs(shape),
            "k_per_group": shape.k // shape.groups,
        }
        is_grouped = all(self.nearest(name, share) == share for name, share in shares.items())
        return self.takes_numbers and is_grouped and super().allow(shape)

    def fit(self, shape: Shape) -> Shape:
        if as_conv(shape).axes != self.form:
            return shape  # It is for another rank, which a trial may yet find.
        fitted = self._in_groups(as_conv(super().fit(shape)))
        if min(fitted[axis] for axis in self.form.each("stride")) < 1:
            return fitted  # no such shape can be sent
        if self.form.transposed:
            most = {one.extra: fitted[one.stride] - 1 for one in self.form.directions}
            fitted = fitted.resized(**{axis: min(fitted[axis], most[axis]) for axis in most})
        if self.takes_numbers:
            return self._with_room(fitted)
        is_padded = any(shape[side] for side in self.form.sides)
        word = max(self.words, key=lambda word: (word.lower() != "valid") == is_padded)
        if word == "half":
            fitted = fitted.resized(**{x: fitted[x] | 1 for x in self.form.each("taps")})
        return self._with_room(fitted.padded_by_name(word)).padded_by_name(word)

    def _runs(self, shape: ConvShape) -> int:
        """Into how many parts the channels are cut."""
        return shape.groups // shape.sharing

    def _in_groups(self, shape: ConvShape) -> ConvShape:
        """Channels that one group cannot hold go into more groups."""
        fewest = _ceiling(shape.c, max(self.most.get("c_per_group", shape.c), 1))
        wanted = min(max(shape.groups, fewest), *(self.most.get(axis, inf) for axis in "ck"))
        groups = max(self.nearest("groups", int(wanted)), 1)
        shape = shape.resized(groups=groups)
        if self.form.sparse:
            shape = shape.resized(sharing=gcd(shape.sharing, groups))
        channels = self._count("c", shape.c, self._runs(shape))
        return shape.resized(c=channels, k=self._count("k", shape.k, groups))

    def _count(self, axis: str, wanted: int, groups: int) -> int:
        per_group = _PER_GROUP[axis]
        step = lcm(groups * self.multiple_of.get(per_group, 1), self.multiple_of.get(axis, 1))
        count = _ceiling(groups * self.nearest(per_group, _ceiling(wanted, groups)), step) * step
        return min(count, self.most.get(axis, count) // step * step)

    def _with_room(self, shape: ConvShape) -> ConvShape:
        pairs = zip(self.form.directions, shape.directions, strict=True)
        pixels = {axes.pixels: self._pixels(shape, axes, direction) for axes, direction in pairs}
        for first, second in 2 * [pair for pair in self.equal if pixels.keys() >= set(pair)]:
            pixels[first] = pixels[second] = max(pixels[first], pixels[second])
        return shape.resized(**pixels)

    def _pixels(self, shape: ConvShape, axes: DirectionNames, direction: Direction) -> int:
        """Enough of them for one window, and for negative padding to leave some."""
        no_travel = direction.pixels - direction.travel
        pixels = max(direction.pixels, no_travel, direction.cropped + 1)
        if self.form.transposed:
            more = _ceiling(pixels - direction.pixels, direction.stride)
            pixels = shape[axes.pixels] + more
        elif self.whole_strides:
            pixels += (no_travel - pixels) % direction.stride
        return self.nearest(axes.pixels, pixels)


def limits_for(
    form: ConvAxes, declaration: Declaration, roles: Collection[str], pairs: bool, knows_size: bool
) -> ConvLimits:
    least, most = _by_axis(form, declaration.min_shape), _by_axis(form, declaration.max_shape)
    most = dict.fromkeys(axes_left_out(declaration), 1) | most
    least = ({} if "N" in declaration.order else {"n": 1}) | least
    words = tuple(word for word in declaration.paddings if word.lower() in PADDING_WORDS)
    if words and form.transposed:
        raise UsageError("paddings: libraries disagree on what same means when it is transposed")
    varied = {*roles, *sizes.parameters_among(roles)}
    if len(words) == len(declaration.paddings) == 1 and "padding" not in varied:  # it is built in
        varied.add("padding")
        least, most = (
            {x: n for x, n in one.items() if x not in form.sides} for one in (least, most)
        )
    if "negative" not in declaration.paddings:
        least = dict.fromkeys(form.sides, 0) | least
    if most.get("c_per_group") == 1 or form.sparse:
        varied.add("groups")  # a depthwise kernel needs no parameter to say how many there are
    for parameter, axes in form.parameters.items():
        if parameter not in varied:
            fixed = {axis: _fixed_value(parameter, axis, least, most) for axis in axes}
            least, most = least | fixed, most | fixed
    return ConvLimits(
        _by_axis(form, declaration.multiple_of),
        least,
        most,
        _tied_axes(form, declaration, roles, pairs),
        form,
        not knows_size,
        words if "padding" in varied else (),
        len(words) < len(declaration.paddings) or "padding" not in varied,
    )


def _by_axis(form: ConvAxes, table: Mapping[str, int]) -> dict[str, int]:
    """Axes that only other forms have are let be, since the form may yet be found by trial."""
    dimensions = {
        **{axis: (axis,) for axis in (*_EVERY_AXIS, *_PER_GROUP.values())},
        "output_padding": (),
        **form.parameters,
        "batch": ("n",),
        "channels": ("c",),
        "filters": ("k",),
        "taps": form.each("taps"),
    }
    for name in table:
        if name not in dimensions:
            raise unknown("dimension of a convolution", name, dimensions)
    return {axis: size for name, size in table.items() for axis in dimensions[name]}


def _fixed_value(
    parameter: str, axis: str, least: Mapping[str, int], most: Mapping[str, int]
) -> int:
    """Of a parameter that a kernel lacks: the default, unless its limits name one other value."""
    default = DEFAULTS[parameter]
    if least.get(axis, default) <= default:
        return default
    if least[axis] != most.get(axis):
        raise UsageError(
            f"it has no {parameter} parameter, so min_shape and max_shape must agree on {axis}"
        )
    return least[axis]


def _tied_axes(
    form: ConvAxes, declaration: Declaration, roles: Collection[str], pairs: bool
) -> tuple[tuple[str, str], ...]:
    """The second of each pair follows the first, in this order."""
    alike = sizes.told_in_part(form, roles)
    alike += [] if pairs else ["stride", "dilation", "before", *["extra"] * form.transposed]
    alike += ["pixels", "taps"] if declaration.square else []
    runs = [form.each(name) for name in alike]
    for name in declaration.equal:
        runs.append(tuple(axis for one in name.split("+") for axis in _by_axis(form, {one: 0})))
    runs = [tuple(axis for axis in run if axis in form.names) for run in runs]
    # Padding is tied by direction, and each far side then follows its near one.
    afters = form.each("after")
    tied = [(run[0], axis) for run in runs for axis in run[1:] if axis not in afters]
    if "asymmetric" not in declaration.paddings:
        tied += zip(form.each("before"), afters, strict=True)
    return tuple(tied)


def _ceiling(size: int, step: int) -> int:
    return -(-size // step)
