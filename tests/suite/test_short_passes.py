"""One wrong kernel for each kind of undeclared input. The fault collection's tier has the rest."""

import pytest

from pytest_gemm import check
from tests.faults import undeclared_kernels as kernels

BRIEFLY = {"level": "quick", "layouts": "row"}


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("zeros_in_f16", "f16"),
        ("doubled_in_bf16", "bf16"),
        ("first_b_for_the_whole_batch", "f32-batched"),
        ("reshapes_for_trans_b", "f32-trans_b=True"),
        ("named_activation_before_bias", "f32-activation=relu"),
    ],
)
def test_a_wrong_result_fails(name, variant):
    report = check(getattr(kernels, name), in_process=True, **BRIEFLY)
    assert {finding.dtype for finding in report.findings} == {variant}


def test_a_crash_fails():
    (finding,) = check(kernels.segfault_in_f16, **BRIEFLY).findings
    assert (finding.kind, finding.dtype) == ("crash", "f16")


def test_low_precision_is_only_reported():
    report = check(kernels.f64_through_f32, in_process=True, **BRIEFLY)
    assert report.passed
    assert any(note.startswith("low precision in f64") for note in report.notes)


def test_a_wrong_backward_fails():
    torch_kernels = pytest.importorskip("tests.faults.torch_kernels", exc_type=ImportError)
    report = check(torch_kernels.doubled, shapes="3x4x5", in_process=True, **BRIEFLY)
    assert [finding.dtype for finding in report.findings] == ["f32-grad_b"]
