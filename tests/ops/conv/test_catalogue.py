"""What the listed shapes cover, and that they survive being moved inside a kernel's limits."""

from itertools import combinations

import pytest

from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.settings import Level
from pytest_gemm.ops.conv.catalogue import CATALOGUES
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from pytest_gemm.ops.product import catalogue as gemm_catalogue
from tests.ops.conv.definition import EVERY_PADDING, EVERY_PARAMETER, PASSES, operation


def _apart(height, width, usual):
    return height != width and usual not in (height, width)


# Kinds of one parameter exclude each other, and so are never a pair.
FEATURES = {
    "filter": lambda shape: _apart(shape["r"], shape["s"], 1),
    "filter:1×1": lambda shape: shape["r"] == shape["s"] == 1,
    "stride": lambda shape: _apart(shape["stride_h"], shape["stride_w"], 1),
    "dilation": lambda shape: _apart(shape["dilation_h"], shape["dilation_w"], 1),
    "padding": lambda shape: (
        0 < shape["top"] == shape["bottom"] != shape["left"] == shape["right"] > 0
    ),
    "padding:asymmetric": lambda shape: (
        0 <= shape["top"] != shape["bottom"] and 0 <= shape["left"] != shape["right"]
    ),
    "padding:negative": lambda shape: 0 > shape["top"] != shape["left"] < 0,
    "groups": lambda shape: 1 < shape.groups < min(shape.c, shape.k),
    "groups:depthwise with a multiplier": lambda shape: 1 < shape.groups == shape.c < shape.k,
    "image": lambda shape: shape["h"] > shape["w"],
    "image:wide": lambda shape: shape["h"] < shape["w"],
}


def shapes_run(conv, names, level=Level.STANDARD, roles=EVERY_PARAMETER, pairs=True):
    limits = conv.shapes.limits(roles, pairs)
    fitted = (limits.fit(shape) for name in names for shape in conv.shapes.catalogue(name, level))
    return [shape for shape in fitted if conv.shapes.is_possible(shape) and limits.allow(shape)]


@pytest.mark.parametrize("level", [Level.QUICK, Level.STANDARD])
def test_every_pair_of_parameters_with_height_and_width_apart(level):
    shapes = shapes_run(operation(paddings=EVERY_PADDING), ["geometry"], level)
    non_degenerate = [
        shape
        for shape in shapes
        if shape["h"] != shape["w"] and min(shape.outputs[0], shape.outputs[1]) > 1
    ]
    missing = [
        (first, second)
        for first, second in combinations(FEATURES, 2)
        if first.partition(":")[0] != second.partition(":")[0]
        and not any(FEATURES[first](shape) and FEATURES[second](shape) for shape in non_degenerate)
    ]
    assert missing == []


def test_leftover_pixels_and_filters_that_fill_the_image():
    shapes = shapes_run(operation(), ["geometry"], Level.QUICK)
    assert any(
        (shape["h"] + 2 * shape["top"] - shape.directions[0].window) % shape["stride_h"]
        for shape in shapes
    )
    assert any(
        (shape["w"] + 2 * shape["left"] - shape.directions[1].window) % shape["stride_w"]
        for shape in shapes
    )
    assert any(shape["h"] < shape["r"] == shape["h"] + 2 * shape["top"] for shape in shapes)


@pytest.mark.parametrize("name", PASSES)
def test_each_axis_of_a_sum_is_long_by_itself(name):
    conv = operation(name)
    sums = [
        conv.contraction.sum_axes(shape) for shape in shapes_run(conv, ["long-sums"], Level.QUICK)
    ]
    for axis in sums[0]:
        assert any(sizes[axis] > 256 and min(sizes.values()) == 1 for sizes in sums), axis


def test_only_catalogues_about_matrices_are_missing():
    missing = gemm_catalogue.CATALOGUES.keys() - CATALOGUES.keys()
    assert missing == {"batches", "gram", "many-tiles", "middle-batches", "round-sums", "square"}


def test_the_standard_level_stays_small():
    conv = operation()
    shapes = set(shapes_run(conv, CATALOGUES))
    assert len(shapes) < 1500
    assert (
        sum(map(conv.counts.multiply_adds, shapes)) < 2 * 10**10
    )  # multiply-adds, nearly all in real layers


# A declaration, what it is to mean, and a kind of shape that must remain among those run.
LIMITS = {
    "cuda-convnet": (
        {"square": True, "multiple_of": {"k_per_group": 16}},
        lambda shape: (
            shape["h"] == shape["w"]
            and shape["r"] == shape["s"]
            and shape.k % (16 * shape.groups) == 0
        ),
        lambda shape: shape.groups > 1 and shape["stride_h"] > 1,
    ),
    "colour images": (
        {"max_shape": {"channels": 3, "batch": 8}, "multiple_of": {"filters": 2}},
        lambda shape: shape.c <= 3 and shape.n <= 8 and shape.k % 2 == 0,
        lambda shape: shape.groups == 2,
    ),
    "depthwise": (
        {"max_shape": {"c_per_group": 1, "k_per_group": 1}},
        lambda shape: shape.groups == shape.c == shape.k,
        lambda shape: shape.c > 1000,
    ),
    "3×3 at stride 2": (
        {"min_shape": {"r": 3, "s": 3, "stride": 2}, "max_shape": {"r": 3, "s": 3, "stride": 2}},
        lambda shape: (
            (shape["r"], shape["s"], shape["stride_h"], shape["stride_w"]) == (3, 3, 2, 2)
        ),
        lambda shape: shape["dilation_h"] != shape["dilation_w"],
    ),
    "tiles": (
        {"multiple_of": {"c": 8, "h": 4, "w": 6}},
        lambda shape: shape.c % 8 == shape["h"] % 4 == shape["w"] % 6 == 0,
        lambda shape: shape.groups == 3,
    ),
    "symmetric padding": (
        {},
        lambda shape: shape["top"] == shape["bottom"] >= 0 and shape["left"] == shape["right"] >= 0,
        lambda shape: shape["top"] != shape["left"],
    ),
    "no negative padding": (
        {"paddings": "symmetric,asymmetric"},
        lambda shape: min(shape["top"], shape["bottom"], shape["left"], shape["right"]) >= 0,
        lambda shape: shape["top"] != shape["bottom"],
    ),
}


@pytest.mark.parametrize(("keys", "inside", "remains"), LIMITS.values(), ids=LIMITS)
def test_shapes_are_moved_inside_declared_limits(keys, inside, remains):
    conv = operation(**keys)
    shapes = shapes_run(conv, CATALOGUES)
    assert all(map(inside, shapes))
    assert any(map(remains, shapes))
    assert len(shapes) > 0.9 * sum(
        len(conv.shapes.catalogue(name, Level.STANDARD)) for name in CATALOGUES
    )


def test_limits_by_group_refuse_a_listed_shape():
    limits = operation(multiple_of={"k_per_group": 16}).shapes.limits(EVERY_PARAMETER)
    assert limits.allow(parse_descriptor("g2ic4ih5oc32kh3"))
    assert not limits.allow(parse_descriptor("g2ic4ih5oc16kh3"))


def test_parameters_that_a_kernel_lacks_are_not_varied():
    shapes = shapes_run(operation(), ["geometry"], roles={"a", "b", "stride"})
    assert {
        (shape.groups, shape["dilation_h"], shape["dilation_w"], shape["top"], shape["right"])
        for shape in shapes
    } == {(1, 1, 1, 0, 0)}
    assert {(2, 3), (3, 1)} <= {(shape["stride_h"], shape["stride_w"]) for shape in shapes}


def test_a_lacking_parameter_can_be_fixed_by_limits():
    conv = operation(min_shape={"padding": 1}, max_shape={"padding": 1, "c_per_group": 1})
    shapes = shapes_run(conv, ["geometry"], roles={"a", "b"})
    assert {(shape["top"], shape["bottom"], shape["left"], shape["right"]) for shape in shapes} == {
        (1, 1, 1, 1)
    }
    assert {shape.groups for shape in shapes} == {shape.c for shape in shapes} > {3, 4}
    with pytest.raises(UsageError, match="has no stride parameter"):
        operation(min_shape={"stride": 2}).shapes.limits({"a", "b"})


def test_single_integers_mean_equal_height_and_width():
    conv = operation()
    for shape in shapes_run(conv, ["geometry"], pairs=False):
        values = conv.interface.arguments(shape, takes_tuples=False)
        assert values["stride"] == shape["stride_h"] == shape["stride_w"]
        assert values["dilation"] == shape["dilation_h"] == shape["dilation_w"]
        assert (
            values["padding"] == shape["top"] == shape["bottom"] == shape["left"] == shape["right"]
        )


@pytest.mark.parametrize("name", ["conv2d_grad_input", "conv2d_grad_weight"])
def test_a_gradient_that_is_given_no_size_has_no_leftover_pixels(name):
    shapes = shapes_run(operation(name), ["geometry"], roles={"a", "b", "stride"})
    assert any(shape["stride_h"] > 1 for shape in shapes)
    assert all(
        (shape.outputs[0] - 1) * shape["stride_h"] + shape["r"] == shape["h"] for shape in shapes
    )
    assert all(
        (shape.outputs[1] - 1) * shape["stride_w"] + shape["s"] == shape["w"] for shape in shapes
    )


def test_an_unknown_dimension_gets_a_suggestion():
    with pytest.raises(UsageError, match=r"'filter'.*filters"):
        operation(multiple_of={"filter": 16}).shapes.limits(EVERY_PARAMETER)
