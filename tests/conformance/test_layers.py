"""Biases, activations and gradients: a sample of the bug collection, with the messages."""

import math
import re

import numpy as np
import pytest

from pytest_gemm import UsageError, assert_gemm_close, check
from pytest_gemm.model.activations import ACTIVATIONS
from tests.diagnosis.running import PATIENT, finding_of, run_command, run_script
from tests.faults.collection import entries
from tests.faults.layer_parts import gelu
from tests.faults.verdicts import quick_verdict

pytestmark = pytest.mark.collection

MESSAGES = {
    "loses_the_bias_in_an_edge_tile": r"the bias is left out in the last N % \d+ columns",
    "adds_the_bias_in_each_split": "the bias is added (twice|more than once)",
    "activates_before_the_bias": "the bias is added after the activation",
    "overflows_in_its_sigmoid": r"silu gives NaN or infinity on sums from \d+ to",
    "takes_erf_for_tanh_in_f16": "it applies gelu, where gelu_tanh is declared",
    "has_an_unknown_activation": "it applies a function to each correct sum",
    "drops_the_k_remainder_behind_gelu": r"the last K % \d+ products along K are dropped",
    "leaves_the_output_padding_unwritten": "wrong values with output_padding",
    "puts_the_odd_zero_first": "padding before and after the image are swapped",
}


@pytest.mark.parametrize("name", MESSAGES)
def test_the_cause_is_named(name):
    finding = finding_of(name)
    assert finding.kind == entries()[name].kind
    assert re.match(MESSAGES[name], finding.message)


@pytest.mark.parametrize(
    "name",
    [
        "does_its_epilogue_in_f16",
        "clamps_integer_sums",
        "squares_its_relu",
        "reads_its_connections",
    ],
)
def test_a_correct_kernel_passes(name):
    verdict = quick_verdict(entries()[name])
    assert verdict.finding is None
    assert verdict.calls > 200


@pytest.mark.parametrize(
    ("name", "at_minus_one"),
    [
        ("relu", 0),
        ("gelu", -0.15865525393145707),
        ("gelu_tanh", -0.5 * (1 - math.tanh(math.sqrt(2 / math.pi) * 1.044715))),
        ("gelu_sigmoid", -1 / (1 + math.exp(1.702))),
        ("silu", -0.2689414213699951),
        ("sigmoid", 0.2689414213699951),
        ("tanh", -0.7615941559557649),
    ],
)
def test_the_value_of_each_activation_at_minus_one(name, at_minus_one):
    assert ACTIVATIONS[name].apply(np.array([-1.0]))[0] == pytest.approx(at_minus_one, rel=1e-14)


def test_an_activation_in_a_users_own_test():
    a, b = np.random.default_rng(0).standard_normal((2, 30, 30), np.float32)
    assert_gemm_close(gelu(a @ b), a, b, activation="gelu")
    with pytest.raises(AssertionError):
        assert_gemm_close(gelu(a @ b), a, b, activation="silu")


def test_the_fingerprint_reports_no_precision_behind_a_smooth_activation():
    report = check(lambda a, b: np.tanh(a @ b), activation="tanh", **PATIENT)
    assert report.passed
    assert (report.fingerprint["f32"].operand_bits, report.fingerprint["f32"].order) == (None, None)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"activation": "swish"}, "unknown value 'swish'"),
        ({"activation": "numpy:cumsum"}, "not elementwise"),
        ({"activation": "numpy:nothing"}, "cannot be called"),
        ({"activation": lambda x: x}, "cannot be imported"),
        ({"activation": "gelu", "dtypes": "i8"}, "not defined on i8"),
        ({"gradients": True, "arrays": "numpy"}, "need torch or JAX"),
    ],
)
def test_a_bad_key_is_a_usage_error(keys, message):
    with pytest.raises(UsageError, match=message):
        check(np.dot, **keys, **PATIENT)


def test_a_gradient_has_its_own_finding_rerun_and_script(tmp_path):
    pytest.importorskip("torch")
    finding = finding_of("drops_ragged_rows_from_the_weight_gradient")
    assert finding.dtype == "f32-grad_b"
    assert re.fullmatch(r"the last M % \d+ products along M are dropped", finding.message)
    assert "AssertionError" in run_script(finding.script, tmp_path).stderr
    assert "1 failed in" in run_command(finding.rerun).stdout


def test_a_backward_that_a_declaration_leaves_out_is_named():
    pytest.importorskip("torch")
    target = entries()["narrows_the_upstream_gradient"].target()
    report = check(target, gradients=False, shapes="3x4x5", **PATIENT)
    assert report.passed
    assert "gradients" in report.not_checked


@pytest.mark.parametrize("transposed", ["none", "a,b"])
def test_gradients_over_broadcast_batches(transposed):
    torch = pytest.importorskip("torch")

    def matmul(a, b, bias):
        return (torch.matmul(a.mT, b.mT) if transposed == "a,b" else torch.matmul(a, b)) + bias

    shapes = [f"3x4x5x6:{form}" for form in ("both", "a", "b-one", "heads", "crossed")]
    keys = {"gradients": True, "batched": True, "transposed": transposed, "shapes": shapes}
    report = check(matmul, **keys, **PATIENT)
    assert report.passed, report
    assert {result.dtype for result in report.results} >= {
        "f32-grad_a",
        "f32-grad_b",
        "f32-grad_bias",
    }


@pytest.mark.parametrize(
    "name",
    ["leaky_relu", "relu6", "elu", "softplus", "mish", "hardswish", "hardsigmoid", "hardtanh"],
)
def test_activations_agree_with_torch(name):
    torch = pytest.importorskip("torch")
    sums = np.linspace(-9, 9, 73)
    expected = getattr(torch.nn.functional, name)(torch.from_numpy(sums)).numpy()
    assert ACTIVATIONS[name].apply(sums) == pytest.approx(expected, rel=1e-12, abs=1e-15)
