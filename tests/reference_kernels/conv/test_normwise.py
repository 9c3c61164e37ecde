"""Winograd and FFT convolution, which are accurate beside the largest values only."""

import numpy as np
import pytest

from reference_kernels.conv import fft, winograd

from .layouts import LAYOUTS
from .problems import Problem, random_problems

DENSE_3X3 = {"taps": (3, 3), "stride": (1, 1), "dilation": (1, 1)}
MODULES = [pytest.param(fft, {}, id="fft"), pytest.param(winograd, DENSE_3X3, id="winograd")]


def assert_close(problem, module, data):
    result = problem.run(module, "conv2d", data)
    assert result.dtype == data["x"].dtype
    # Far below 1, the least that a missing product changes an output by.
    tolerance = 1000 * np.finfo(result.dtype).eps
    expected = problem.expected("conv2d", data)
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance, err_msg=str(problem))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("module", "limits"), MODULES)
def test_random_geometry(module, limits, dtype):
    for problem in [Problem(n=0), *random_problems(40, **limits)]:
        assert_close(problem, module, problem.operands(dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("module", [fft, winograd])
def test_any_layout(module, layout):
    problem = Problem(c=4, groups=2, padding=((1, 0), (-1, 2)))
    data = {name: LAYOUTS[layout](values) for name, values in problem.operands().items()}
    assert_close(problem, module, data)


def test_fft_takes_filters_a_block_at_a_time(monkeypatch):
    problem = Problem(c=4, k=10, groups=2)
    data = problem.operands()
    monkeypatch.setattr(fft, "SPECTRA_BYTES", 2 * data["x"][0].nbytes)
    assert_close(problem, fft, data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"taps": (3, 2)}, "s = 3, not 2"),
        ({"stride": (2, 1)}, "stride_h = 1, not 2"),
        ({"dilation": (1, 2)}, "dilation_w = 1, not 2"),
    ],
)
def test_winograd_refuses_other_filters(change, message):
    problem = Problem(**change)
    with pytest.raises(ValueError, match=message):
        problem.run(winograd, "conv2d", problem.operands())
