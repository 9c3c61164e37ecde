"""Convolution lowered onto the array."""

import numpy as np
import pytest

from reference_kernels.systolic.conv import conv2d


def by_definition(x, w, bias, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *((side, side) for side in padding)])
    span = (np.array(w.shape[2:]) - 1) * dilation + 1
    y = np.empty((len(x), len(w), *((x.shape[2:] - span) // stride + 1)))
    for image, k, i, j in np.ndindex(y.shape):
        channels = np.split(x[image], groups)[k * groups // len(w)]
        window = channels[:, i * stride[0] :: dilation[0], j * stride[1] :: dilation[1]]
        y[image, k, i, j] = bias[k] + (window[:, : w.shape[2], : w.shape[3]] * w[k]).sum()
    return y


@pytest.mark.parametrize(
    "settings",
    [((1, 1), (0, 0), (1, 1), 1), ((2, 1), (1, 2), (1, 3), 2), ((1, 3), (2, 0), (2, 1), 6)],
)
def test_it_is_the_convolution(settings):
    rng = np.random.default_rng(0)
    x, w, bias = (
        rng.integers(-9, 10, shape).astype(np.float32)
        for shape in [(2, 24, 7, 8), (6, 24 // settings[3], 3, 2), 6]
    )
    x = x[:, :, ::-1]
    y = conv2d(x, w, bias, *settings)
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, by_definition(x, w, bias, *settings))


def test_operands_are_rounded_and_the_bias_is_not():
    x = np.full((1, 1, 1, 1), 1 + 2**-10, np.float32)
    assert conv2d(x, x, x.ravel()) == 2 + 2**-10


@pytest.mark.parametrize(
    ("images", "filters"),
    [((0, 2, 3, 3), (4, 2, 3, 3)), ((1, 0, 3, 3), (4, 0, 3, 3)), ((1, 2, 3, 3), (0, 2, 3, 3))],
)
def test_empty_operands_leave_the_bias(images, filters):
    x, w, bias = (np.ones(shape, np.float32) for shape in (images, filters, filters[0]))
    expected = np.ones((images[0], filters[0], 1, 1), np.float32)
    np.testing.assert_array_equal(conv2d(x, w, bias), expected, strict=True)


def test_each_group_is_one_product():
    x, w = np.ones((2, 4, 5, 5), np.float32), np.ones((6, 2, 3, 3), np.float32)
    pixels, filters, taps = 18, 3, 18
    cycles = pixels + 255
    assert conv2d.simulated(x, w, groups=2) == {
        "cycles": 2 * cycles,
        "utilisation": pixels * filters * taps / (cycles * 128**2),
    }
