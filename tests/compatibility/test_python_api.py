"""The public Python names and the attributes of a report."""

import inspect

import numpy as np
import pytest

import pytest_gemm
from tests.compatibility.stored import stored_data

QUICK = {"level": "quick", "dtypes": "f64", "shapes": "5x4x9", "in_process": True}
SIGNATURES = {
    "assert_conv_close": "y x w bias stride padding dilation groups output_padding",
    "assert_gemm_close": "c a b",
    "check": "function level seed budget timeout in_process complete",
    "cuda_kernel": "path name grid block shared_bytes host",
}
ERRORS = {
    "KernelFault": Exception,
    "MachineError": RuntimeError,
    "OracleError": RuntimeError,
    "Unavailable": RuntimeError,
    "UsageError": ValueError,
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_function_keeps_its_parameters(name):
    documented = SIGNATURES[name].split()
    parameters = list(inspect.signature(getattr(pytest_gemm, name)).parameters)
    assert [parameter for parameter in parameters if parameter in documented] == documented


@pytest.mark.parametrize("name", ERRORS)
def test_an_exception_keeps_its_base_class(name):
    assert issubclass(getattr(pytest_gemm, name), ERRORS[name])


def test_an_unknown_key_is_a_usage_error():
    with pytest.raises(pytest_gemm.UsageError):
        pytest_gemm.check(np.matmul, absent=1)


def test_the_report_of_a_correct_kernel():
    @pytest_gemm.kernel(multiple_of=(1, 2, 3), promises=["deterministic"])
    def correct(a, b):
        return a @ b

    report = pytest_gemm.check(correct, seed=3, **QUICK)
    assert isinstance(report, pytest_gemm.KernelReport)
    assert (report.name, report.verdict, report.passed) == ("correct", "passed", True)
    assert (report.level, report.seed, report.partial) == ("quick", 3, False)
    assert list(report.findings) == []
    assert report.cases["run"] > 0 and {"refused", "left_out"} <= report.cases.keys()
    assert all(isinstance(note, str) for note in report.notes)
    assert report.fingerprint["f64"].operand_bits == 53
    assert "passed" in str(report)


def test_the_report_of_a_buggy_kernel():
    def racing(a, b):
        raise pytest_gemm.KernelFault("state", "two threads write one element")

    report = pytest_gemm.check(racing, **QUICK)
    assert (report.verdict, report.passed) == ("failed", False)
    finding = report.findings[0]
    assert (finding.kind, finding.dtype, list(finding.shape)) == ("state", "f64", [5, 4, 9])
    paths = [path for path in stored_data("report_fields")["failure"] if ".findings[]." in path]
    assert {path.rpartition(".")[2].strip("[]") for path in paths} <= set(dir(finding))


def test_the_assertions_tell_correct_results_from_wrong_ones():
    a, x, w = (np.ones(shape, np.float32) for shape in ((3, 3), (1, 2, 4, 4), (1, 2, 2, 2)))
    y, bias = np.full((1, 1, 2, 2), 9, np.float32), np.ones(1, np.float32)
    pytest_gemm.assert_gemm_close(a @ a, a, a, multiply="tf32")
    pytest_gemm.assert_conv_close(y, x, w, bias, 2, 0, 1, 1)
    with pytest.raises(AssertionError):
        pytest_gemm.assert_gemm_close(a @ a + 1, a, a)
    with pytest.raises(AssertionError):
        pytest_gemm.assert_conv_close(y, x, w, stride=2)
