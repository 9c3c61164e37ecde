"""Which parameter of a convolution is misread, found by replaying the usual mistakes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, permutations

import numpy as np

from pytest_gemm.model.shapes import Shape
from pytest_gemm.ops.conv.forms import DEFAULTS, directions, form_of
from pytest_gemm.ops.operation import Experiments, Operation

# Values at which no two of the mistakes give one result, in depth, height and width.
_TELLING = {"stride": (4, 2, 3), "dilation": (4, 3, 2), "padding": (3, 3, 1, 1, 2, 2)}
_ROOM = (13, 9, 11)


def misread_geometry(operation: Operation, shape: Shape, kernel: Experiments) -> str | None:
    """For a shrunk case. None unless it passes without one of its parameters."""
    form = form_of(shape)
    needed = [name for name in form.parameters if kernel.passes(_without(shape, name))]
    if "output_padding" in needed and "stride" in needed:
        needed.remove("stride")  # there is none without a stride
    if not needed:
        return None
    conditions, taps = list(needed), form.each("taps")
    is_pointwise = all(getattr(shape, axis) == 1 for axis in taps)
    if is_pointwise and kernel.passes(_roomy(shape)._replace(**dict.fromkeys(taps, 2))):
        conditions.append("×".join("1" * form.rank) + " filters")
    if "groups" in needed and kernel.passes(shape._replace(c=2 * shape.c)):
        conditions[needed.index("groups")] = "depthwise filters"
    for name in () if form.transposed else needed:
        if mistake := _confirmed_mistake(partial(_fitting, operation, kernel, name), shape, name):
            others = " and ".join(one for one in conditions if one != name)
            return f"{mistake}, with {others}" if others else mistake
    return f"wrong values with {' and '.join(conditions)}"


def _without(shape: Shape, name: str) -> Shape:
    return shape._replace(**dict.fromkeys(form_of(shape).parameters[name], DEFAULTS[name]))


def _grown(shape: Shape, name: str, steps: tuple[int, ...]) -> Shape:
    pairs = zip(form_of(shape).each(name)[::-1], steps[::-1], strict=False)
    return shape._replace(**{axis: getattr(shape, axis) + step for axis, step in pairs})


def _roomy(shape: Shape) -> Shape:
    return _grown(shape, "pixels", _ROOM)


def _confirmed_mistake(
    fitting: Callable[[Shape], list[str] | None], shape: Shape, name: str
) -> str | None:
    if name not in _TELLING:
        return None
    values = zip(form_of(shape).parameters[name][::-1], _TELLING[name][::-1], strict=False)
    telling = _roomy(shape)._replace(**dict(values))
    if any(one.taps > 1 for one in directions(shape)):
        telling = _grown(telling, "taps", (1, 1, 1))
    smallest, *larger = map(fitting, (shape, _roomy(shape), telling))
    confirmed = (
        one for one in smallest or () if all(one in fit for fit in larger if fit is not None)
    )
    return next(confirmed, None)


def _fitting(
    operation: Operation, kernel: Experiments, name: str, shape: Shape
) -> list[str] | None:
    """The mistakes that give the kernel's very result, or None if it is right at this shape."""
    if (failure := kernel.wrong_result(shape)) is None:
        return None
    sent, a, b, result = failure
    return [
        message
        for message, mistaken in _mistakes(sent, name)
        if np.array_equal(operation.contract(_sized_like(sent, mistaken), a, b, np.matmul), result)
    ]


def _mistakes(shape: Shape, name: str) -> Iterator[tuple[str, Shape]]:
    form, default = form_of(shape), DEFAULTS[name]
    axes = dict(
        zip(form.each("word"), form.each("before" if name == "padding" else name), strict=True)
    )
    right = {word: getattr(shape, axis) for word, axis in axes.items()}
    misreadings = {f"{name} is ignored": dict.fromkeys(right, default)}
    for one, other in combinations(right, 2):
        swapped = {one: right[other], other: right[one]}
        misreadings[f"{one} and {other} are swapped in the {name}"] = swapped
    for one, other in permutations(right, 2):
        misreadings[f"the {one}'s {name} is used for the {other} too"] = {other: right[one]}
    misreadings |= {f"the {one}'s {name} is ignored": {one: default} for one in right}
    if name == "padding":
        cropping = {word: max(size, 0) for word, size in right.items()}
        misreadings = {"negative padding is taken as 0": cropping} | misreadings
        afters = {one.word: getattr(shape, one.after) for one in form.axes}
        misreadings["padding before and after the image are swapped"] = afters
    for message, values in misreadings.items():
        yield message, shape._replace(**{axes[word]: size for word, size in values.items()})


def _sized_like(right: Shape, mistaken: Shape) -> Shape:
    """With the padding after the image that gives the right number of outputs."""
    each = zip(form_of(right).each("after"), directions(mistaken), directions(right), strict=True)
    afters = {
        axis: one.after + (wanted.outputs - 1) * one.stride - one.travel
        for axis, one, wanted in each
    }
    return mistaken._replace(**afters)
