"""Descriptors mean what they mean to benchdnn, whose rules are in its `conv_aux.cpp`."""

from math import trunc

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pytest_gemm.model.errors import UsageError
from pytest_gemm.ops.conv.descriptor import LONGEST_DESCRIPTOR, parse_descriptor
from tests.ops.conv.definition import operation, plane_shape, shapes

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ic3ih8oc4kh3", plane_shape(2, 3, 4, 8, 8, 3, 3)),
        ("mb1ic3ih8oc4kh3sh2dh1ph1", plane_shape(1, 3, 4, 8, 8, 3, 3, 2, 2, 2, 2, 1, 1, 1, 1, 1)),
        (
            "g2ic4ih8iw9oc6kh3kw2sh2dw0ph1",
            plane_shape(2, 4, 6, 8, 9, 3, 2, 2, 1, 1, 1, 2, 1, 1, 0, 0),
        ),
        (
            'mb50_ic3oc64_ih224oh112kh7sh2dh0ph3_iw224ow112kw7sw2dw0pw3_n"resnet_50:conv1*3"',
            plane_shape(50, 3, 64, 224, 224, 7, 7, 2, 2, 1, 1, 1, 3, 3, 3, 3),
        ),
        (
            "ic3ih224oc8oh112kh3sh2",
            plane_shape(2, 3, 8, 224, 224, 3, 3, 2, 2, 1, 1, 1, 0, 1, 0, 1),
        ),
        ("ic3ih56oc8oh28kh1sh2", plane_shape(2, 3, 8, 56, 56, 1, 1, 2, 2)),
        (
            "ic3ih9oc8oh3kh3",
            plane_shape(2, 3, 8, 9, 9, 3, 3, top=-2, bottom=-2, left=-2, right=-2),
        ),
        ("ic1ih5oc1kh3ph1pb0", plane_shape(2, 1, 1, 5, 5, 3, 3, top=1, left=1)),
        (" IC1IH1OC1KH1 ", plane_shape(2, 1, 1, 1, 1, 1, 1)),
    ],
)
def test_examples(text, expected):
    assert parse_descriptor(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is written as in"),
        ("64x64x64", "entry|is written as in"),
        ("ic3ih8oc4kh1234567890", "is written as in"),
        ("ic3ih8oc4", "lacks kh$"),
        ("ic3ih8iw9oc4kh3ph1", "lacks kw$"),
        ("ic3id8oc4kd3ih4", "lacks kh"),
        ("ic3ih8oc4kh3ic5", "gives ic twice"),
        ("ic3ih8oc4kh3mbb2", "descriptor entry 'mbb'"),
        ("ic3ih2oc4kh3", "a window of 3×3 does not fit a padded image of 2×2"),
        ("ic3ih4oc4kh3dh1", "a window of 5×5"),
        ("g2ic3ih8oc4kh3", "2 groups do not divide 3 channels"),
        ("ic3ih8oc4oh3kh3sh0", "stride_h is 0"),
        ("g0ic3ih8oc4kh3", "groups is 0"),
        ("ic3ih4oc4kh1ph-2", "negative padding leaves no image"),
        ("ic3ih8oc4oh5kh3ph0pb0", "its output is 6×6"),
        ("ic3ih8oc4kh3n" + "x" * LONGEST_DESCRIPTOR, f"at most {LONGEST_DESCRIPTOR} characters"),
    ],
)
def test_errors_name_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        parse_descriptor(text)


@seeded
@given(shapes())
def test_round_trip(shape):
    assert parse_descriptor(str(shape)) == shape


@seeded
@given(*[st.integers(1, 4)] * 3, st.integers(9, 30), st.integers(1, 30), st.integers(-1, 3))
def test_padding_that_an_output_size_implies(taps, stride, dilation, pixels, outputs, given_before):
    needed = (outputs - 1) * stride + (taps - 1) * dilation + 1 - pixels
    before = trunc(needed / 2) if given_before < 0 else given_before
    assume(min(before, 0) + min(needed - before, 0) > -pixels)
    padding = "" if given_before < 0 else f"ph{before}"
    shape = parse_descriptor(
        f"ic1ih{pixels}oc1oh{outputs}kh{taps}sh{stride}dh{dilation - 1}{padding}"
    )
    assert (shape.outputs[0], shape.outputs[1], shape["top"]) == (outputs, outputs, before)
    # benchdnn's own padding below the image, and less than one stride more, give the same windows.
    alike = range(needed - before, needed - before + stride)
    assert shape["bottom"] == min(alike, key=lambda bottom: abs(bottom - before))


_KEYS = ["g", "mb", "oh", "ow", "iw", "kw", "sh", "sw", "dh", "dw", "ph", "pw", "pb", "pr", "x"]
_SIZES = st.integers(-2, 9) | st.integers(-(10**10), 10**10)
_NEARLY_VALID = st.fixed_dictionaries(
    dict.fromkeys(["ic", "ih", "oc", "kh"], st.integers(0, 9)),
    optional=dict.fromkeys(_KEYS, _SIZES),
).map(lambda entries: "".join(f"{key}{size}" for key, size in entries.items()))


@seeded
@given(st.text() | st.text("gmbicohwkspdn_-0123") | _NEARLY_VALID)
def test_any_text_gives_a_convolution_or_a_usage_error(text):
    try:
        shape = parse_descriptor(text)
    except UsageError as error:
        assert str(error)
    else:
        assert operation().shapes.is_possible(shape)
