"""Triton compiles for the emulated GPU's model, and is held to its limits and to ptxas."""

from pathlib import Path

import pytest

from pytest_gemm import check

pytest.importorskip("torch")
pytest.importorskip("triton")
pytestmark = pytest.mark.libraries

FILE = Path(__file__).with_name("kernels") / "large_tiles.py"
BRIEFLY = {"level": "quick", "shapes": "2x3x4", "dtypes": "f16:f32", "layouts": "row"}


def checked(name, in_process=True, **keys):
    return check(f"{FILE}:{name}", device="emulated", in_process=in_process, **BRIEFLY | keys)


def test_a_large_kernel_moves_to_sm_90():
    report = checked("large")
    assert report.passed and "an sm_90 GPU, because it asks for" in str(report)
    assert "OutOfResources" in checked("large", gpu="sm_89").findings[0].message


def test_a_large_configuration_is_checked_unless_the_named_gpu_is_too_small():
    assert checked("tuned").passed
    assert "DEPTH:1024" in checked("tuned_with_a_bug").findings[0].case
    assert checked("tuned_with_a_bug", gpu="sm_89").passed


def test_the_import_sees_the_gpu_that_a_decorator_names():
    report = checked("for_an_a100", in_process=False)
    assert report.passed and "an sm_80 GPU" in str(report)


def test_ptx_that_ptxas_rejects_is_a_finding():
    assert "PTXASError" in checked("with_invalid_ptx").findings[0].message


def test_a_tensor_on_the_host_is_refused():
    message = checked("output_on_the_host").findings[0].message
    assert "argument 2 of a Triton launch is a CPU tensor" in message
