"""The implicit GEMMs agree with the definition of convolution, and with its adjoints."""

import numpy as np
import pytest

from reference_kernels.gpu.conv import conv2d, conv2d_grad_input, conv2d_grad_weight
from tests.cuda.operands import integers

CASES = [  # input, weight, stride, padding, dilation, groups
    ((1, 1, 1, 1), (1, 1, 1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1), 1),
    ((2, 3, 7, 9), (5, 3, 3, 2), (1, 1), ((1, 1), (2, 2)), (1, 1), 1),
    ((2, 34, 6, 5), (36, 17, 2, 3), (2, 1), ((0, 0), (1, 1)), (1, 2), 2),
    ((3, 4, 11, 8), (8, 1, 3, 3), (3, 2), ((4, 0), (0, 1)), (2, 1), 4),
    ((1, 2, 9, 9), (3, 2, 2, 2), (1, 4), ((-2, 1), (0, -1)), (1, 1), 1),
    ((0, 2, 4, 4), (3, 2, 2, 2), (1, 1), ((0, 0), (0, 0)), (1, 1), 1),
    ((2, 0, 4, 4), (3, 0, 2, 2), (1, 1), ((0, 0), (0, 0)), (1, 1), 1),
]


def slices_by_tap(input_size, weight_size, output_size, stride, padding, dilation, groups):
    """Yield the slices of x, w and y that each tap and output pixel join inside the image."""
    filters, channels = weight_size[0] // groups, weight_size[1]
    for group, i, j, y, x in np.ndindex(groups, *weight_size[2:], *output_size[2:]):
        row = y * stride[0] + i * dilation[0] - padding[0][0]
        column = x * stride[1] + j * dilation[1] - padding[1][0]
        if 0 <= row < input_size[2] and 0 <= column < input_size[3]:
            c = slice(group * channels, (group + 1) * channels)
            f = slice(group * filters, (group + 1) * filters)
            yield np.s_[:, c, row, column], np.s_[f, :, i, j], np.s_[:, f, y, x]


@pytest.mark.parametrize("case", CASES)
def test_three_passes(case):
    input_size, weight_size, *steps = case
    x, w, bias = (integers(size, "f") for size in (input_size, weight_size, weight_size[:1]))
    output = conv2d(x, w, None, *steps)
    dy = integers(output.shape, "f")
    y, dx, dw = np.zeros(output.shape), np.zeros(x.shape), np.zeros(w.shape)
    for in_x, in_w, in_y in slices_by_tap(input_size, weight_size, output.shape, *steps):
        y[in_y] += x[in_x] @ w[in_w].T
        dx[in_x] += dy[in_y] @ w[in_w]
        dw[in_w] += dy[in_y].T @ x[in_x]
    np.testing.assert_array_equal(output, y)
    np.testing.assert_array_equal(conv2d(x, w, bias, *steps), y + bias[:, None, None])
    np.testing.assert_array_equal(conv2d_grad_input(input_size, w, dy, *steps), dx)
    np.testing.assert_array_equal(conv2d_grad_weight(x, weight_size, dy, *steps), dw)


def test_other_layouts_are_refused():
    x = integers((2, 2, 4, 4), "f")
    with pytest.raises(ValueError, match=r"input has strides .* not dense"):
        conv2d(x[..., ::-1], x)
