"""The shapes that a convolution kernel takes, by its declaration and by its parameters."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, inf, lcm

from pytest_gemm.model.declaration import PADDING_WORDS, Declaration
from pytest_gemm.model.errors import UsageError, unknown
from pytest_gemm.model.shapes import Limits, Shape, ceil_div
from pytest_gemm.ops.conv import sizes
from pytest_gemm.ops.conv.axes import DEFAULTS, ConvAxes, DirectionNames
from pytest_gemm.ops.conv.call_syntax import is_padded_as
from pytest_gemm.ops.conv.orders import missing_axes
from pytest_gemm.ops.conv.shape import ConvShape, Direction, as_conv

_PER_GROUP = {"c": "c_per_group", "k": "k_per_group"}
_EVERY_AXIS = ConvAxes(3, transposed=True, sparse=True).names


@dataclass(frozen=True)
class ConvLimits(Limits):
    """Limits on axes that depend on each other.

    The groups must divide the channels, and the window must fit the padded image. So `fit` first
    moves each axis inside its own limits, and then repairs the groups and the image's size.
    """

    axes: ConvAxes = ConvAxes()
    # A gradient that is not told its result's size can only assume that no pixel is left over.
    needs_whole_strides: bool = False
    padding_words: tuple[str, ...] = ()  # that the kernel takes, such as "same"
    takes_numeric_padding: bool = True

    @cached_property
    def _for_any_padding(self) -> "ConvLimits":
        equal = tuple(pair for pair in self.equal if pair[0] not in self.axes.sides)
        return replace(self, equal=equal, padding_words=(), takes_numeric_padding=True)

    def allow(self, shape: Shape) -> bool:
        shape = as_conv(shape)
        if any(is_padded_as(word, shape) for word in self.padding_words):
            return self._for_any_padding.allow(shape)
        leftovers = (direction.travel % direction.stride for direction in shape.directions)
        if not self.takes_numeric_padding or (self.needs_whole_strides and any(leftovers)):
            return False
        per_group = {
            "c_per_group": shape.c // _channel_groups(shape),
            "k_per_group": shape.k // shape.groups,
        }
        groups_fit = all(self.nearest(axis, size) == size for axis, size in per_group.items())
        return groups_fit and super().allow(shape)

    def fit(self, shape: Shape) -> Shape:
        if as_conv(shape).axes != self.axes:
            return shape  # It is for another rank, which a trial may yet find.
        fitted = self._with_valid_groups(as_conv(super().fit(shape)))
        if min(fitted[axis] for axis in self.axes.each("stride")) < 1:
            return fitted  # The limits allow no possible shape.
        if self.axes.transposed:  # The output padding must be less than the stride.
            for names in self.axes.directions:
                extra = min(fitted[names.extra], fitted[names.stride] - 1)
                fitted = fitted.resized({names.extra: extra})
        if self.takes_numeric_padding:
            return self._with_room_for_window(fitted)

        # Prefer "valid" for a shape that had no padding, and another word for one that had some.
        is_padded = any(shape[side] for side in self.axes.sides)
        word = max(self.padding_words, key=lambda word: (word.lower() != "valid") == is_padded)
        if word == "half":  # It is defined only for odd filters.
            fitted = fitted.resized({axis: fitted[axis] | 1 for axis in self.axes.each("taps")})
        return self._with_room_for_window(fitted.padded_by_name(word)).padded_by_name(word)

    def _with_valid_groups(self, shape: ConvShape) -> ConvShape:
        """Return a shape whose groups divide its channels, with more groups if each is limited."""
        fewest = ceil_div(shape.c, max(self.most.get("c_per_group", shape.c), 1))
        wanted = min(max(shape.groups, fewest), self.most.get("c", inf), self.most.get("k", inf))
        groups = max(self.nearest("groups", int(wanted)), 1)
        shape = shape.resized(groups=groups)
        if self.axes.sparse:
            shape = shape.resized(sharing=gcd(shape.sharing, groups))
        channels = self._nearest_channels("c", shape.c, _channel_groups(shape))
        return shape.resized(c=channels, k=self._nearest_channels("k", shape.k, groups))

    def _nearest_channels(self, axis: str, wanted: int, groups: int) -> int:
        """Return a size for `c` or `k` that meets its limits, both in total and for each group."""
        per_group = _PER_GROUP[axis]
        step = lcm(groups * self.multiple_of.get(per_group, 1), self.multiple_of.get(axis, 1))
        count = ceil_div(groups * self.nearest(per_group, ceil_div(wanted, groups)), step) * step
        return min(count, self.most.get(axis, count) // step * step)

    def _with_room_for_window(self, shape: ConvShape) -> ConvShape:
        pixels = {
            names.pixels: self._enough_pixels(shape, names, direction)
            for names, direction in zip(self.axes.directions, shape.directions, strict=True)
        }
        tied = [pair for pair in self.equal if pixels.keys() >= set(pair)]
        for first, second in (*tied, *tied):  # A second pass carries a size along a chain of three.
            pixels[first] = pixels[second] = max(pixels[first], pixels[second])
        return shape.resized(pixels)

    def _enough_pixels(self, shape: ConvShape, names: DirectionNames, direction: Direction) -> int:
        """Return an image size that holds one window, and that negative padding does not use up."""
        for_one_window = direction.pixels - direction.travel
        pixels = max(direction.pixels, for_one_window, direction.cropped + 1)
        if self.axes.transposed:  # The direction's pixels are the kernel's outputs.
            pixels = shape[names.pixels] + ceil_div(pixels - direction.pixels, direction.stride)
        elif self.needs_whole_strides:
            pixels += (for_one_window - pixels) % direction.stride
        return self.nearest(names.pixels, pixels)


def _channel_groups(shape: ConvShape) -> int:
    """Return how many parts the input channels are cut into. Sparse groups share those parts."""
    return shape.groups // shape.sharing


def limits_for(
    axes: ConvAxes,
    declaration: Declaration,
    roles: Collection[str],
    takes_tuples: bool,
    knows_result_size: bool,
) -> ConvLimits:
    """Return the limits of a kernel with these parameters. One that it lacks is never varied."""
    least, most = _by_axis(axes, declaration.min_shape), _by_axis(axes, declaration.max_shape)
    most = dict.fromkeys(missing_axes(declaration), 1) | most
    if "N" not in declaration.order:
        least.setdefault("n", 1)
    words = tuple(word for word in declaration.paddings if word.lower() in PADDING_WORDS)
    if words and axes.transposed:
        raise UsageError("paddings: libraries disagree on what same means when it is transposed")

    varied = {*roles, *sizes.parameters_among(roles)}
    if len(words) == len(declaration.paddings) == 1 and "padding" not in varied:
        varied.add("padding")  # The kernel always pads by that word, so the amount does vary.
        least = {axis: size for axis, size in least.items() if axis not in axes.sides}
        most = {axis: size for axis, size in most.items() if axis not in axes.sides}
    if "negative" not in declaration.paddings:
        least = dict.fromkeys(axes.sides, 0) | least
    if most.get("c_per_group") == 1 or axes.sparse:
        varied.add("groups")  # The operands' shapes tell such a kernel how many there are.
    for parameter, its_axes in axes.parameters.items():
        if parameter not in varied:
            fixed = {axis: _fixed_value(parameter, axis, least, most) for axis in its_axes}
            least, most = least | fixed, most | fixed
    return ConvLimits(
        multiple_of=_by_axis(axes, declaration.multiple_of),
        least=least,
        most=most,
        equal=_tied_axes(axes, declaration, roles, takes_tuples),
        axes=axes,
        needs_whole_strides=not knows_result_size,
        padding_words=words if "padding" in varied else (),
        takes_numeric_padding=len(words) < len(declaration.paddings) or "padding" not in varied,
    )


def _axes_named(axes: ConvAxes, name: str) -> tuple[str, ...]:
    """Return the axes that a name in a declaration stands for, such as both strides for `stride`.

    An axis of another kind of convolution is no error, since a trial may yet find that kind.
    """
    meanings = {
        **{axis: (axis,) for axis in (*_EVERY_AXIS, *_PER_GROUP.values())},
        "output_padding": (),
        **axes.parameters,
        "batch": ("n",),
        "channels": ("c",),
        "filters": ("k",),
        "taps": axes.each("taps"),
    }
    if name not in meanings:
        raise unknown("dimension of a convolution", name, meanings)
    return meanings[name]


def _by_axis(axes: ConvAxes, declared: Mapping[str, int]) -> dict[str, int]:
    return {axis: size for name, size in declared.items() for axis in _axes_named(axes, name)}


def _fixed_value(
    parameter: str, axis: str, least: Mapping[str, int], most: Mapping[str, int]
) -> int:
    """Return the value of a parameter that a kernel lacks: the default, or what its limits fix."""
    default = DEFAULTS[parameter]
    if least.get(axis, default) <= default:
        return default
    if least[axis] != most.get(axis):
        raise UsageError(
            f"it has no {parameter} parameter, so min_shape and max_shape must agree on {axis}"
        )
    return least[axis]


def _tied_axes(
    axes: ConvAxes, declaration: Declaration, roles: Collection[str], takes_tuples: bool
) -> tuple[tuple[str, str], ...]:
    """Return the pairs of axes that must be equal. `fit` copies first to second, in this order."""
    fields = sizes.fields_with_one_value(axes, roles)  # They are the same in every direction.
    if not takes_tuples:
        fields += ["stride", "dilation", "before", "extra"]
    if declaration.square:
        fields += ["pixels", "taps"]
    equal_sets = [axes.each(field) for field in fields]
    for entry in declaration.equal:
        named = (axis for name in entry.split("+") for axis in _axes_named(axes, name))
        equal_sets.append(tuple(named))

    # Only the padding before the image is tied across directions. The padding after it follows.
    afters, tied = axes.each("after"), list[tuple[str, str]]()
    for equal_set in equal_sets:
        present = [axis for axis in equal_set if axis in axes.names]
        tied += [(present[0], axis) for axis in present[1:] if axis not in afters]
    if "asymmetric" not in declaration.paddings:
        tied += zip(axes.each("before"), afters, strict=True)
    return tuple(tied)
