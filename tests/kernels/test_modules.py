"""torch modules, with and without weights of their own."""

import pytest

from pytest_gemm import UsageError, check
from tests.diagnosis.running import PATIENT, run_script

pytest.importorskip("torch")

MODULES = """
import torch
from torch import nn

class Product(nn.Module):
    def forward(self, A, B):
        return A @ B

class Dense(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.w = nn.Parameter(torch.zeros(in_features, out_features))
        self.shift = nn.Parameter(torch.zeros(out_features))

    def forward(self, x):
        return x @ self.w + self.shift

class Ragged(Dense):
    def forward(self, x):
        kept = x.shape[1] // 8 * 8 or x.shape[1]
        return x[:, :kept] @ self.w[:kept] + self.shift

class Depthwise(nn.Module):
    def __init__(self, channels: int, kernel_size: int, stride: int = 1):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, (kernel_size, 1), stride, 1, groups=channels)

    def forward(self, x):
        return self.conv(x)

class Forgetful(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, stride=1, dilation=1):
        super().__init__()
        self.up = nn.ConvTranspose1d(in_channels, out_channels, kernel_size, stride)

    def forward(self, x):
        return self.up(x)

class Half(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, stride=1):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2)

    def forward(self, x):
        return self.conv(x)

class Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input, weight, bias=None):
        return nn.functional.linear(input, weight, bias)

class Unbiased(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input, weight, bias=None):
        return input @ weight.T

class Callable:
    def __call__(self, a, b):
        return a @ b

class Two(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 5), nn.Linear(5, 6))

class Scaled(nn.Linear):
    def __init__(self, in_features, out_features, temperature):
        super().__init__(in_features, out_features)

class Gated(nn.Linear):
    def forward(self, x, gate):
        return super().forward(x) * gate

class LinearResidual(nn.Linear):
    def forward(self, x, residual):
        return super().forward(x) + residual

class ConvResidual(nn.Conv1d):
    def forward(self, x, residual=None):
        y = super().forward(x)
        return y if residual is None else y + residual

class Subtracting(nn.Linear):
    def forward(self, x, residual=None):
        return super().forward(x) - (0 if residual is None else residual)

built = nn.Linear(12, 20)
"""


@pytest.fixture
def target(tmp_path):
    (tmp_path / "layers_under_test.py").write_text(MODULES)
    return lambda name: f"{tmp_path / 'layers_under_test.py'}:{name}"


@pytest.mark.parametrize(
    "name", ["Product", "Dense", "Depthwise", "built", "Half", "Function", "Callable"]
)
def test_a_correct_module_passes(target, name):
    # On some processors, torch's own convolution has a defect in bf16.
    report = check(target(name), dtypes="f32", **PATIENT)
    assert report.passed, report
    assert report.cases["run"] > 250


@pytest.mark.parametrize(
    ("name", "shape"), [("LinearResidual", "5x6x7"), ("ConvResidual", "ic4iw9oc6kw3")]
)
def test_a_module_is_given_its_residual(target, name, shape):
    report = check(target(name), dtypes="f32", shapes=shape, **PATIENT)
    assert report.passed and "residual" not in report.untried, report


def test_a_bug_in_a_modules_residual_has_a_script(target, tmp_path):
    finding = check(target("Subtracting"), shapes="5x6x7", **PATIENT).findings[0]
    assert "residual" in finding.case
    assert "AssertionError" in run_script(finding.script, tmp_path).stderr


def test_torchs_own_layer_with_its_gradients():
    assert check("torch.nn:Conv1d", gradients=True, shapes="g2ic4iw9oc6kw3sw2pw1", **PATIENT).passed


def test_a_bug_has_a_script_that_builds_the_module(target, tmp_path):
    finding = check(target("Ragged"), **PATIENT).findings[0]
    assert finding.message == "the last K % 8 products along K are dropped"
    assert "pytest_gemm" not in finding.script
    assert "AssertionError" in run_script(finding.script, tmp_path).stderr


def test_an_autograd_function_is_given_its_optional_bias(target, tmp_path):
    finding = check(target("Unbiased"), **PATIENT).findings[0]
    assert "with the bias" in finding.case
    assert "AssertionError" in run_script(finding.script, tmp_path).stderr


def test_a_parameter_that_the_constructor_ignores_is_a_bug(target):
    assert "dilation" in check(target("Forgetful"), **PATIENT).findings[0].case


@pytest.mark.parametrize(
    ("name", "message"),
    [("Two", "only if it has one weight"), ("Scaled", "'temperature'"), ("Gated", "'gate'")],
)
def test_what_cannot_be_built_says_why(target, name, message):
    with pytest.raises(UsageError, match=message):
        check(target(name), **PATIENT)
