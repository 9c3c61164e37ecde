"""Bad arguments get an error that names the cause."""

import subprocess
import sys

import numpy as np
import pytest

from reference_kernels.conv.fft import conv2d
from reference_kernels.conv.geometry import geometry

VALID = {"input_size": (2, 4, 8, 9), "weight_size": (6, 4, 3, 2)}


@pytest.mark.parametrize(
    ("padding", "sides", "output"),
    [
        (1, (1, 1, 1, 1), (8, 10)),
        ((2, 0), (2, 2, 0, 0), (10, 8)),
        (((1, 0), (-2, 3)), (1, 0, -2, 3), (7, 9)),
        (np.array([[1, 0], [-2, 3]]), (1, 0, -2, 3), (7, 9)),
    ],
)
def test_forms_of_padding(padding, sides, output):
    shape = geometry(**VALID, padding=padding)
    assert (shape.top, shape.bottom, shape.left, shape.right) == sides
    assert shape.output_shape == (2, 6, *output)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_size": (4, 8, 9)}, "input must have the four axes NCHW"),
        ({"input_size": (-1, 4, 8, 9)}, "negative length"),
        ({"weight_size": (6, 3, 3, 2)}, "input has 4 channels"),
        ({"weight_size": (6, 4, 0, 2)}, "height must be at least 1"),
        ({"weight_size": (6, 1, 3, 2), "groups": 4}, "6 filters do not divide into 4 groups"),
        ({"groups": 0}, "groups must be at least 1"),
        ({"stride": (1, 0)}, "stride must be at least 1"),
        ({"stride": (1, 1, 1)}, "stride takes one value or a pair"),
        ({"stride": 1.5}, "stride takes integers"),
        ({"padding": "full"}, "padding takes integers"),
        ({"dilation": 4}, "spans 9 pixels in height"),
        ({"padding": (0, -4)}, "spans 2 pixels in width"),
        ({"bias_size": (5,)}, r"bias has shape \(5,\)"),
        ({"grad_output_size": (2, 6, 6, 7)}, r"needs \(2, 6, 6, 8\)"),
    ],
)
def test_impossible_geometry(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        geometry(**{**VALID, **change})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": [[1.0]]}, "input must be a NumPy array, not list"),
        ({"weight": np.ones((1, 1, 1, 1), np.int32)}, "weight must be float32 or float64"),
        ({"weight": np.ones((1, 1, 1, 1), ">f8")}, "weight must be float32 or float64"),
        ({"bias": np.ones(1, np.float32)}, "input is float64 and bias is float32"),
    ],
)
def test_wrong_format(change, message):
    ones = np.ones((1, 1, 1, 1))
    with pytest.raises(TypeError, match=message):
        conv2d(**{"input": ones, "weight": ones, **change})


def test_geometry_needs_no_numba():
    script = "import sys, reference_kernels.conv.geometry; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
