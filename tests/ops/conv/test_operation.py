"""The suite's own convolution, against the definition and against torch."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings

from pytest_gemm.ops.conv import lowering
from pytest_gemm.ops.conv.descriptor import parse_descriptor
from pytest_gemm.ops.conv.sizes import ROLES, roles_by_name
from tests.ops.conv.definition import (
    EVERY_PADDING,
    PASSES,
    by_definition,
    conventions,
    operands,
    operation,
    shapes,
)

each_pass = pytest.mark.parametrize("name", PASSES)
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
LOPSIDED = parse_descriptor("g2mb2ic4ih7iw6oc6kh3kw2sh2sw1dh0dw1ph1pw-1pb2pr1")


@each_pass
@seeded
@given(shape=shapes(), keys=conventions())
def test_contract_is_the_definition(name, shape, keys):
    conv = operation(name, **keys)
    a, b = operands(conv, shape)
    expected = by_definition(name, shape, a, b, **keys)
    np.testing.assert_array_equal(
        conv.contraction.evaluate(shape, a, b, np.matmul), expected, strict=True
    )
    assert conv.counts.array_shapes(shape)["c"] == expected.shape


@each_pass
def test_every_order(name):
    for letters in zip(permutations("NCHW"), permutations("WOHI"), strict=True):
        keys = dict(zip(("order", "filter_order"), map("".join, letters), strict=True))
        conv = operation(name, **keys)
        a, b = operands(conv, LOPSIDED)
        expected = by_definition(name, LOPSIDED, a, b, **keys)
        np.testing.assert_array_equal(
            conv.contraction.evaluate(LOPSIDED, a, b, np.matmul), expected
        )


@each_pass
def test_contract_in_pieces_keeps_each_sum_whole(name, monkeypatch):
    monkeypatch.setattr(lowering, "PIECE", 1)
    conv, lengths = operation(name), []

    def multiply(left, right):
        lengths.append(left.shape[-1])
        return left @ right

    a, b = operands(conv, LOPSIDED)
    result = conv.contraction.evaluate(LOPSIDED, a, b, multiply)
    np.testing.assert_array_equal(result, by_definition(name, LOPSIDED, a, b))
    assert len(lengths) > 1
    assert set(lengths) == {conv.counts.sum_length(LOPSIDED)}


def test_vast_padding_takes_no_memory():
    shape = parse_descriptor("mb1ic1ih1oc1kh1sh999999999ph999999999")
    pixel = np.ones((1, 1, 1, 1))
    assert operation().contraction.evaluate(shape, pixel, pixel, np.matmul)[0, 0].tolist() == [
        [0, 0, 0],
        [0, 1, 0],
        [0, 0, 0],
    ]


@seeded
@given(shape=shapes())
def test_contract_agrees_with_torch(shape):
    torch = pytest.importorskip("torch")
    arrays = dict(zip("xw", operands(operation(), shape), strict=True))
    arrays["y"] = operands(operation("conv2d_grad_input"), shape)[0]
    x, w = (torch.tensor(arrays[tensor], requires_grad=True) for tensor in "xw")
    padded = torch.nn.functional.pad(
        x, (shape["left"], shape["right"], shape["top"], shape["bottom"])
    )
    stride, dilation = (
        (shape["stride_h"], shape["stride_w"]),
        (shape["dilation_h"], shape["dilation_w"]),
    )
    y = torch.conv2d(padded, w, None, stride, 0, dilation, shape.groups)
    y.backward(torch.tensor(arrays["y"]))
    from_torch = {"x": x.grad, "w": w.grad, "y": y.detach()}
    for name, (a, b, c) in PASSES.items():
        computed = operation(name).contraction.evaluate(shape, arrays[a], arrays[b], np.matmul)
        np.testing.assert_array_equal(computed, from_torch[c].numpy(), strict=True)


@each_pass
@pytest.mark.parametrize("descriptor", ["mb0ic3ih5oc4kh3", "g2mb0ic4ih5oc4kh1sh2"])
def test_an_empty_batch(name, descriptor):
    conv, shape = operation(name), parse_descriptor(descriptor)
    a, b = operands(conv, shape)
    expected = by_definition(name, shape, a, b)
    np.testing.assert_array_equal(
        conv.contraction.evaluate(shape, a, b, np.matmul), expected, strict=True
    )


@each_pass
@seeded
@given(shape=shapes(), keys=conventions())
def test_a_lane_meets_the_partner_only_at_its_shared_place(name, shape, keys):
    conv = operation(name, **keys)
    (factoring,) = conv.contraction.factorings(shape)
    assert factoring.length == conv.counts.sum_length(shape)

    def lanes_reached(anchor, partner):
        result = conv.contraction.evaluate(
            shape, *factoring.to_operands(anchor, partner), np.matmul
        )
        return factoring.by_lane(result).any(axis=1)

    anchor = np.zeros((factoring.lanes, factoring.shared, factoring.inner))
    partner = np.zeros((factoring.shared, factoring.rest))
    meets_a_pixel = lanes_reached(anchor + 1, partner + 1).any()
    lane, place = factoring.lanes // 2, factoring.shared - 1
    anchor[lane, place] = partner[place] = 1
    assert list(np.flatnonzero(lanes_reached(anchor, partner))) == ([lane] if meets_a_pixel else [])
    assert not lanes_reached(anchor, 1 - partner).any()


@each_pass
def test_a_probe_shape_has_the_sizes_asked_for(name):
    conv = operation(name)
    (factoring,) = conv.contraction.factorings(conv.shapes.probe(3, 5, 7))
    assert (factoring.lanes, factoring.shared, factoring.inner, factoring.rest) == (3, 5, 1, 7)


@each_pass
@pytest.mark.parametrize("role", "ab")
@pytest.mark.parametrize("stride", [1, 2])
def test_nan_may_reach_only_what_zeros_could_carry_it_to(name, role, stride):
    conv = operation(name, order="CHWN", filter_order="HWIO")
    shape = parse_descriptor(f"g2mb2ic4ih7oc6kh3ph1sh{stride}")
    sizes = conv.counts.array_shapes(shape)
    marked = {factor: np.zeros(sizes[factor], bool) for factor in "ab"}
    marked[role].flat[-1] = True
    expected = np.zeros(sizes["c"], bool)
    if name != "conv2d_grad_weight":
        expected[-1] = role == "b"  # the last channel
    elif role == "b":
        expected[..., -1] = True  # the last filter
    else:
        expected[..., -1, 3:] = stride > 1  # the last channel of the second group's filters
    np.testing.assert_array_equal(
        conv.contraction.may_meet_padding(shape, *marked.values()), expected
    )


@each_pass
@seeded
@given(shape=shapes(), keys=conventions())
def test_a_call_gives_back_its_shape(name, shape, keys):
    conv = operation(name, paddings=EVERY_PADDING, **keys)
    parameters = {
        role: value
        for role, value in conv.interface.arguments(shape, takes_tuples=True).items()
        if role not in ROLES
    }
    size = parameters.pop("size")
    if name != "conv2d":
        parameters[name.removeprefix("conv2d_grad_") + "_size"] = size
    assert conv.interface.shape_of(*operands(conv, shape), **parameters) == shape


@pytest.mark.parametrize(
    ("name", "b", "parameters", "message"),
    [
        ("conv2d", (4, 3, 3), {}, "weight must be 4-D"),
        ("conv2d", (4, 2, 3, 3), {}, r"weight has shape \(4, 2, 3, 3\), where \(4, 3, 3, 3\)"),
        ("conv2d", (4, 3, 9, 3), {}, "a window of 9×3 does not fit"),
        ("conv2d", (4, 3, 3, 3), {"padding": "reflect"}, "padding must be an integer or a pair"),
        ("conv2d", (4, 3, 3, 3), {"stride": (1, 2, 3)}, "stride must be an integer or a pair"),
        ("conv2d_grad_input", (3, 3, 3, 3), {}, "needs input_size"),
    ],
)
def test_a_call_that_is_no_convolution(name, b, parameters, message):
    with pytest.raises(ValueError, match=message):
        operation(name).interface.shape_of(np.ones((2, 3, 5, 5)), np.ones(b), **parameters)


@pytest.mark.parametrize("name", ["conv2d", "conv2d_grad_input"])
def test_first_rows_are_the_first_images(name):
    conv = operation(name, order="CHWN")
    a, b = operands(conv, LOPSIDED)
    smaller, index = LOPSIDED.resized({conv.shapes.axes.batch_invariant: 1}), (..., slice(1))
    whole = conv.contraction.evaluate(LOPSIDED, a, b, np.matmul)
    np.testing.assert_array_equal(
        conv.contraction.evaluate(smaller, a[index], b, np.matmul), whole[index]
    )


def test_a_shape_is_described_as_the_kernel_sees_it():
    assert operation().shapes.describe(parse_descriptor("ic3ih8oc4kh3sh2ph1")) == (
        "images 2×3×8×8, filters 4×3×3×3, stride 2, padding 1"
    )
    assert operation(order="NHWC").shapes.describe(LOPSIDED) == (
        "images 2×7×6×4 (NHWC), filters 6×2×3×2, stride (2, 1), padding ((1, 2), (-1, 1)),"
        " dilation (1, 2), groups 2"
    )


@pytest.mark.parametrize(
    ("names", "roles"),
    [
        ("N C H W K R S", "batch in_channels height width out_channels kernel_h kernel_w"),
        ("N C H W K R", "batch in_channels height width out_channels kernel_h"),
        ("N C H W M K", "batch in_channels height width out_channels kernel_w"),
        ("M N K", "height width kernel_w"),
        ("n m", "width kernel_w"),
        ("input_rows input_cols kernel_rows kernel_cols", "height width kernel_h kernel_w"),
    ],
)
def test_what_the_names_of_sizes_mean(names, roles):
    assert roles_by_name(names.split(), ()) == dict(zip(names.split(), roles.split(), strict=True))
