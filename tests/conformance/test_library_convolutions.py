"""The convolutions of torch and JAX pass the suite, except for their known defects."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import pytest_gemm
from tests.ops.conv.definition import PASSES

EXAMPLES = Path(__file__).parents[2] / "examples"
NO_BUDGET = 10_000

pytestmark = [pytest.mark.libraries, pytest.mark.usefixtures("one_thread")]


def needs(library):
    """Return a mark that skips a test if a library is not installed.

    The library is not imported: pytester forgets a test's imports, and torch and JAX cannot be
    loaded twice.
    """
    return pytest.mark.skipif(find_spec(library) is None, reason=f"{library} is not installed")


def confirm_defect(script, symptom):
    printed = subprocess.check_output([sys.executable, EXAMPLES / "defects" / script], text=True)
    if symptom not in printed:
        pytest.skip(f"the installed version does not have the defect: {printed}")


@pytest.mark.parametrize(
    "target",
    ["torch.nn.functional:conv2d", "torch.nn.grad:conv2d_input", "torch.nn.grad:conv2d_weight"],
)
@needs("torch")
def test_torch_passes_with_no_adapter(pytester, target):
    result = pytester.runpytest_subprocess(
        f"--conv-impl={target}", "--gemm-level=quick", "--gemm-dtype=f32", "--gemm-budget=10000"
    )
    assert result.ret == 0
    result.stdout.fnmatch_lines([f"{target} [[]f32[]]  passed*"])


@needs("torch")
def test_torch_sums_the_batch_in_bf16():
    confirm_defect("torch_bf16_weight_gradient.py", "without oneDNN: 256")

    def without_onednn(input, weight_size, grad_output, stride, padding, dilation, groups):
        import torch

        torch.backends.mkldnn.enabled = False
        geometry = stride, padding, dilation, groups
        return torch.nn.grad.conv2d_weight(input, weight_size, grad_output, *geometry)

    keys = {"dtypes": "bf16", "arrays": "torch"}
    report = pytest_gemm.check(without_onednn, level="quick", budget=NO_BUDGET, **keys)
    finding = report.findings[0]
    assert finding.kind == "precision"
    assert "along the batch axis" in finding.message
    assert finding.declaration == "accumulate=bf16"


def run_jax(pytester, names, selection):
    return pytester.runpytest_subprocess(
        *(f"--conv-impl={EXAMPLES / 'jax_conv.py'}:{name}" for name in names),
        "--conv-shape=g2mb2ic4ih7iw6oc6kh3kw2sh2sw1dh0dw1ph1pw0pb2pr1",
        "--gemm-level=quick",
        "--gemm-dtype=f32",
        "--gemm-budget=10000",
        f"-k={selection}",
    )


@needs("jax")
def test_the_jax_adapters_pass_on_a_listed_shape(pytester):
    run_jax(pytester, PASSES, "test_listed_shapes").assert_outcomes(passed=len(PASSES))


@needs("jax")
def test_jax_lets_nan_cross_between_groups(pytester):
    confirm_defect("jax_grouped_weight_gradient.py", "filters with NaN: [0, 3]")
    result = run_jax(pytester, ["conv2d_grad_weight"], "test_nan_and_infinity")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*special-values: NaN in grad_output spreads*"])
