"""The direct, im2col and tuned kernels give exact answers in all three passes."""

from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from .layouts import LAYOUTS
from .problems import OPERANDS, Problem, random_problems

pytest.importorskip("numba")

NAMED = {
    "depthwise-multiplier": Problem(c=5, k=15, groups=5, padding=((1, 1), (1, 1))),
    "leftover-rows": Problem(image=(10, 13), stride=(4, 3)),
    "pointwise": Problem(n=3, c=19, k=70, taps=(1, 1)),
    "pointwise-strided": Problem(c=19, k=21, image=(9, 40), taps=(1, 1), stride=(2, 2)),
    "filter-fills-image": Problem(image=(4, 5), taps=(6, 8), padding=((1, 1), (2, 1))),
    "all-cropped": Problem(image=(3, 3), padding=((-5, 7), (6, -4))),
    "wide": Problem(n=1, c=2, k=2, image=(3, 2100), taps=(2, 2), padding=((0, 0), (1, 1))),
    "batch-past-65535": Problem(n=65537, c=1, k=2, image=(2, 2), taps=(2, 1)),
    "no-images": Problem(n=0),
    "no-channels": Problem(c=0),
    "no-filters": Problem(k=0),
}


@pytest.fixture(params=["direct", "im2col", "tuned"])
def module(request):
    return import_module(f"reference_kernels.conv.{request.param}")


@pytest.fixture(params=list(OPERANDS))
def op(request):
    return request.param


def assert_exact(problem, module, op, data):
    result = problem.run(module, op, data)
    assert result.dtype == data["x"].dtype
    assert_array_equal(result, problem.expected(op, data), err_msg=str(problem))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_geometry(module, op, dtype):
    for problem in random_problems(60, seed=np.dtype(dtype).itemsize):
        assert_exact(problem, module, op, problem.operands(dtype))


@pytest.mark.parametrize("name", NAMED)
def test_corner(module, op, name):
    assert_exact(NAMED[name], module, op, NAMED[name].operands())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_left_unchanged(module, op, layout):
    for problem in [NAMED["pointwise"], NAMED["pointwise-strided"], *random_problems(6, seed=1)]:
        data = {name: LAYOUTS[layout](values) for name, values in problem.operands().items()}
        before = {name: values.copy() for name, values in data.items()}
        assert_exact(problem, module, op, data)
        for name, values in data.items():
            assert_array_equal(values, before[name])


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_special_value_reaches_only_its_own_outputs(module, op, special):
    problem = Problem(c=4, k=6, image=(6, 75), stride=(2, 1), groups=2)
    # Any other operand meets padding or a stride's gaps, which a kernel may multiply or skip.
    name = "y" if op == "conv2d_grad_input" else "x"
    for index in [(0, 0, 0, 0), (1, 2, 1, 0), (0, 1, 1, -1), (-1, -1, -1, -1)]:
        data = problem.operands()
        clean = problem.expected(op, data)
        data[name][index] += 1
        reached = problem.expected(op, data) != clean
        data[name][index] = special
        result = problem.run(module, op, data)
        assert_array_equal(~np.isfinite(result), reached)
        assert_array_equal(result[~reached], clean[~reached])


def test_a_result_survives_later_calls(module, op):
    problem = Problem()
    data = problem.operands()
    first, expected = problem.run(module, op, data), problem.expected(op, data)
    for name, values in problem.operands(seed=1).items():
        data[name][...] = values
    assert_exact(problem, module, op, data)
    assert_array_equal(first, expected)


def test_agrees_with_torch(module):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    x, w, bias, dy = (rng.normal(size=s) for s in [(2, 4, 11, 14), (6, 2, 3, 2), 6, (2, 6, 6, 15)])
    settings = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 3), "groups": 2}
    for kernel, in_torch, arguments in [
        (module.conv2d, torch.nn.functional.conv2d, (x, w, bias)),
        (module.conv2d_grad_input, torch.nn.grad.conv2d_input, (x.shape, w, dy)),
        (module.conv2d_grad_weight, torch.nn.grad.conv2d_weight, (x, w.shape, dy)),
    ]:
        tensors = [a if isinstance(a, tuple) else torch.from_numpy(a) for a in arguments]
        expected = in_torch(*tensors, **settings).numpy()
        np.testing.assert_allclose(kernel(*arguments, **settings), expected, rtol=0, atol=1e-12)


def test_im2col_takes_images_a_few_at_a_time(op, monkeypatch):
    im2col = import_module("reference_kernels.conv.im2col")
    monkeypatch.setattr(im2col, "COLUMN_BYTES", 8000)
    problem = Problem(n=5)
    assert_exact(problem, im2col, op, problem.operands())
