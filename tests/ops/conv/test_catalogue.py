"""What the listed shapes cover, and that they survive being moved inside a kernel's limits."""

from itertools import combinations

import pytest

from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.settings import Level
from pytest_gemm.ops.conv.catalogue import CATALOGUES
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from tests.ops.conv.definition import EVERY_PADDING, EVERY_PARAMETER, PASSES, operation


def _apart(height, width, usual):
    return height != width and usual not in (height, width)


# Kinds of one parameter exclude each other, and so are never a pair.
FEATURES = {
    "filter": lambda one: _apart(one.r, one.s, 1),
    "filter:1×1": lambda one: one.r == one.s == 1,
    "stride": lambda one: _apart(one.stride_h, one.stride_w, 1),
    "dilation": lambda one: _apart(one.dilation_h, one.dilation_w, 1),
    "padding": lambda one: 0 < one.top == one.bottom != one.left == one.right > 0,
    "padding:asymmetric": lambda one: 0 <= one.top != one.bottom and 0 <= one.left != one.right,
    "padding:negative": lambda one: 0 > one.top != one.left < 0,
    "groups": lambda one: 1 < one.groups < min(one.c, one.k),
    "groups:depthwise with a multiplier": lambda one: 1 < one.groups == one.c < one.k,
    "image": lambda one: one.h > one.w,
    "image:wide": lambda one: one.h < one.w,
}


def sent(conv, names, level=Level.STANDARD, roles=EVERY_PARAMETER, pairs=True):
    limits = conv.limits(roles, pairs)
    fitted = (limits.fit(shape) for name in names for shape in conv.catalogue(name, level))
    return [shape for shape in fitted if conv.is_possible(shape) and limits.allow(shape)]


@pytest.mark.parametrize("level", [Level.QUICK, Level.STANDARD])
def test_every_pair_of_parameters_with_height_and_width_apart(level):
    shapes = sent(operation(paddings=EVERY_PADDING), ["geometry"], level)
    telling = [one for one in shapes if one.h != one.w and min(one.out_h, one.out_w) > 1]
    missing = [
        (first, second)
        for first, second in combinations(FEATURES, 2)
        if first.partition(":")[0] != second.partition(":")[0]
        and not any(FEATURES[first](one) and FEATURES[second](one) for one in telling)
    ]
    assert missing == []


def test_leftover_pixels_and_filters_that_fill_the_image():
    shapes = sent(operation(), ["geometry"], Level.QUICK)
    assert any((one.h + 2 * one.top - one.window_h) % one.stride_h for one in shapes)
    assert any((one.w + 2 * one.left - one.window_w) % one.stride_w for one in shapes)
    assert any(one.h < one.r == one.h + 2 * one.top for one in shapes)


@pytest.mark.parametrize("name", PASSES)
def test_each_axis_of_a_sum_is_long_by_itself(name):
    conv = operation(name)
    sums = [conv.sum_axes(shape) for shape in sent(conv, ["long-sums"], Level.QUICK)]
    for axis in sums[0]:
        assert any(one[axis] > 256 and sorted(one.values())[0] == 1 for one in sums), axis


def test_catalogues_have_the_same_names_as_for_gemm():
    assert CATALOGUES.keys() == gemm_catalogue.CATALOGUES.keys()


def test_the_standard_level_stays_small():
    conv = operation()
    shapes = set(sent(conv, CATALOGUES))
    assert len(shapes) < 1500
    assert sum(map(conv.work, shapes)) < 2 * 10**10  # multiply-adds, nearly all in real layers


# A declaration, what it is to mean, and a kind of shape that must remain among those sent.
LIMITS = {
    "cuda-convnet": (
        {"square": True, "multiple_of": {"k_per_group": 16}},
        lambda one: one.h == one.w and one.r == one.s and one.k % (16 * one.groups) == 0,
        lambda one: one.groups > 1 and one.stride_h > 1,
    ),
    "colour images": (
        {"max_shape": {"channels": 3, "batch": 8}, "multiple_of": {"filters": 2}},
        lambda one: one.c <= 3 and one.n <= 8 and one.k % 2 == 0,
        lambda one: one.groups == 2,
    ),
    "depthwise": (
        {"max_shape": {"c_per_group": 1, "k_per_group": 1}},
        lambda one: one.groups == one.c == one.k,
        lambda one: one.c > 1000,
    ),
    "3×3 at stride 2": (
        {"min_shape": {"r": 3, "s": 3, "stride": 2}, "max_shape": {"r": 3, "s": 3, "stride": 2}},
        lambda one: (one.r, one.s, one.stride_h, one.stride_w) == (3, 3, 2, 2),
        lambda one: one.dilation_h != one.dilation_w,
    ),
    "tiles": (
        {"multiple_of": {"c": 8, "h": 4, "w": 6}},
        lambda one: one.c % 8 == one.h % 4 == one.w % 6 == 0,
        lambda one: one.groups == 3,
    ),
    "symmetric padding": (
        {},
        lambda one: one.top == one.bottom >= 0 and one.left == one.right >= 0,
        lambda one: one.top != one.left,
    ),
    "no negative padding": (
        {"paddings": "symmetric,asymmetric"},
        lambda one: min(one.top, one.bottom, one.left, one.right) >= 0,
        lambda one: one.top != one.bottom,
    ),
}


@pytest.mark.parametrize(("keys", "inside", "remains"), LIMITS.values(), ids=LIMITS)
def test_shapes_are_moved_inside_declared_limits(keys, inside, remains):
    conv = operation(**keys)
    shapes = sent(conv, CATALOGUES)
    assert all(map(inside, shapes))
    assert any(map(remains, shapes))
    assert len(shapes) > 0.9 * sum(len(conv.catalogue(one, Level.STANDARD)) for one in CATALOGUES)


def test_limits_by_group_refuse_a_listed_shape():
    limits = operation(multiple_of={"k_per_group": 16}).limits(EVERY_PARAMETER)
    assert limits.allow(parse_descriptor("g2ic4ih5oc32kh3"))
    assert not limits.allow(parse_descriptor("g2ic4ih5oc16kh3"))


def test_parameters_that_a_kernel_lacks_are_not_varied():
    shapes = sent(operation(), ["geometry"], roles={"a", "b", "stride"})
    assert {(one.groups, one.dilation_h, one.dilation_w, one.top, one.right) for one in shapes} == {
        (1, 1, 1, 0, 0)
    }
    assert {(2, 3), (3, 1)} <= {(one.stride_h, one.stride_w) for one in shapes}


def test_a_lacking_parameter_can_be_fixed_by_limits():
    conv = operation(min_shape={"padding": 1}, max_shape={"padding": 1, "c_per_group": 1})
    shapes = sent(conv, ["geometry"], roles={"a", "b"})
    assert {(one.top, one.bottom, one.left, one.right) for one in shapes} == {(1, 1, 1, 1)}
    assert {one.groups for one in shapes} == {one.c for one in shapes} > {3, 4}
    with pytest.raises(UsageError, match="has no stride parameter"):
        operation(min_shape={"stride": 2}).limits({"a", "b"})


def test_single_integers_mean_equal_height_and_width():
    conv = operation()
    for shape in sent(conv, ["geometry"], pairs=False):
        values = conv.parameters(shape, pairs=False)
        assert values["stride"] == shape.stride_h == shape.stride_w
        assert values["dilation"] == shape.dilation_h == shape.dilation_w
        assert values["padding"] == shape.top == shape.bottom == shape.left == shape.right


@pytest.mark.parametrize("name", ["conv2d_grad_input", "conv2d_grad_weight"])
def test_a_gradient_that_is_given_no_size_has_no_leftover_pixels(name):
    shapes = sent(operation(name), ["geometry"], roles={"a", "b", "stride"})
    assert any(one.stride_h > 1 for one in shapes)
    assert all((one.out_h - 1) * one.stride_h + one.r == one.h for one in shapes)
    assert all((one.out_w - 1) * one.stride_w + one.s == one.w for one in shapes)


def test_an_unknown_dimension_gets_a_suggestion():
    with pytest.raises(UsageError, match=r"'filter'.*filters"):
        operation(multiple_of={"filter": 16}).limits(EVERY_PARAMETER)
