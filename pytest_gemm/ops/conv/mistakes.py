"""Finds which parameter of a convolution is misread, by replaying the usual mistakes."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from pytest_gemm.numerics.rounding import widened
from pytest_gemm.ops.conv.axes import DEFAULTS
from pytest_gemm.ops.conv.shape import ConvShape, as_conv
from pytest_gemm.ops.experiments import Experiments, Explanation
from pytest_gemm.ops.operation import Operation

# Values at which no two of the mistakes give the same result, for depth, height and width.
_DISTINCT = {"stride": (4, 2, 3), "dilation": (4, 3, 2), "padding": (3, 3, 1, 1, 2, 2)}
_MORE_PIXELS = (13, 9, 11)


def misread_geometry(operation: Operation, experiments: Experiments) -> Explanation | None:
    """Explain a smallest failure that goes away when one of its parameters is at its default."""
    shape = as_conv(experiments.case.shape)
    axes = shape.axes

    def passes(other: ConvShape) -> bool:
        fitted = (nearby for nearby in experiments.fitted([other]) if nearby != shape)
        cases = (experiments.case.but(shape=nearby, data="integers") for nearby in fitted)
        return any(experiments.fails(case) is False for case in cases)

    needed = [name for name in axes.parameters if passes(_without(shape, name))]
    if "output_padding" in needed and "stride" in needed:
        needed.remove("stride")  # There is no output padding without a stride.
    if not needed:
        return None
    conditions, is_pointwise = list(needed), set(shape.taps) == {1}
    if is_pointwise and passes(_larger(shape).resized(dict.fromkeys(axes.each("taps"), 2))):
        conditions.append("×".join("1" * axes.rank) + " filters")
    if "groups" in needed and passes(shape.resized(c=2 * shape.c)):
        conditions[needed.index("groups")] = "depthwise filters"
    if not axes.transposed:
        for name in needed:
            if mistake := _confirmed_mistake(experiments, shape, name):
                others = " and ".join(condition for condition in conditions if condition != name)
                return Explanation(f"{mistake}, with {others}" if others else mistake)
    return Explanation(f"wrong values with {' and '.join(conditions)}")


def _without(shape: ConvShape, parameter: str) -> ConvShape:
    return shape.resized(dict.fromkeys(shape.axes.parameters[parameter], DEFAULTS[parameter]))


def _grown(shape: ConvShape, field: str, steps: tuple[int, ...]) -> ConvShape:
    pairs = zip(shape.axes.each(field)[::-1], steps[::-1], strict=False)
    return shape.resized({axis: shape[axis] + step for axis, step in pairs})


def _larger(shape: ConvShape) -> ConvShape:
    return _grown(shape, "pixels", _MORE_PIXELS)


def _confirmed_mistake(experiments: Experiments, shape: ConvShape, parameter: str) -> str | None:
    """Return a mistake that fits the smallest failure, and any failure at two larger shapes."""
    if parameter not in _DISTINCT:
        return None
    values = zip(shape.axes.parameters[parameter][::-1], _DISTINCT[parameter][::-1], strict=False)
    distinct = _larger(shape).resized(dict(values))
    if max(shape.taps) > 1:
        distinct = _grown(distinct, "taps", (1, 1, 1))
    at_smallest, *at_larger = (
        _fitting_mistakes(experiments, near, parameter)
        for near in (shape, _larger(shape), distinct)
    )
    for mistake in at_smallest or ():
        if all(mistake in fitting for fitting in at_larger if fitting is not None):
            return mistake
    return None


def _fitting_mistakes(
    experiments: Experiments, near: ConvShape, parameter: str
) -> list[str] | None:
    """Return the mistakes that give exactly the kernel's result, or None if it is correct here."""
    for shape in map(as_conv, experiments.fitted([near])):
        if mismatch := experiments.mismatch(experiments.case.but(shape=shape, data="integers")):
            (a, b), result = map(widened, mismatch.problem.factors), widened(mismatch.result)
            evaluate = mismatch.problem.operation.contraction.evaluate
            return [
                message
                for message, misread in _mistakes(shape, parameter)
                if np.array_equal(evaluate(_sized_like(shape, misread), a, b, np.matmul), result)
            ]
    return None


def _mistakes(shape: ConvShape, name: str) -> Iterator[tuple[str, ConvShape]]:
    """Yield each usual mistake with a parameter, and the shape that a kernel then computes."""
    field, default = "before" if name == "padding" else name, DEFAULTS[name]
    axes = dict(zip(shape.axes.each("word"), shape.axes.each(field), strict=True))
    correct = {word: shape[axis] for word, axis in axes.items()}
    misreadings = {f"{name} is ignored": dict.fromkeys(correct, default)}
    for first, second in combinations(correct, 2):
        swapped = {first: correct[second], second: correct[first]}
        misreadings[f"{first} and {second} are swapped in the {name}"] = swapped
    for first, second in permutations(correct, 2):
        misreadings[f"the {first}'s {name} is used for the {second} too"] = {second: correct[first]}
    misreadings |= {f"the {word}'s {name} is ignored": {word: default} for word in correct}
    if name == "padding":
        without_cropping = {word: max(size, 0) for word, size in correct.items()}
        misreadings = {"negative padding is taken as 0": without_cropping} | misreadings
        afters = {names.word: shape[names.after] for names in shape.axes.directions}
        misreadings["padding before and after the image are swapped"] = afters
    for message, values in misreadings.items():
        yield message, shape.resized({axes[word]: size for word, size in values.items()})


def _sized_like(correct: ConvShape, misread: ConvShape) -> ConvShape:
    """Return a shape with the padding after the image that gives the correct number of outputs."""
    return misread.with_directions(
        direction._replace(
            after=direction.after + (wanted.outputs - 1) * direction.stride - direction.travel
        )
        for direction, wanted in zip(misread.directions, correct.directions, strict=True)
    )
