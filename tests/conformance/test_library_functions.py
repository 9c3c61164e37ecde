"""Library functions are checked by their names, with no declaration and no adapter."""

import re

import pytest

from pytest_gemm import check
from tests.diagnosis.running import PATIENT

pytestmark = pytest.mark.libraries


@pytest.mark.parametrize(
    ("target", "expected_test"),
    [
        ("torch:addmm", "test_alpha_and_beta"),
        ("torch:baddbmm", "test_batches"),
        ("torch.nn.functional:linear", "test_bias"),
        ("torch.nn.functional:conv1d", "test_padding_by_name"),
        ("torch.nn.functional:conv_transpose3d", "test_geometry"),
        ("scipy.linalg.blas:dgemm", "test_alpha_and_beta"),
    ],
)
def test_a_library_needs_no_declaration(target, expected_test):
    pytest.importorskip(re.match(r"\w+", target)[0])
    report = check(target, **PATIENT)
    # On some processors, torch has real defects in bf16.
    assert {finding.dtype for finding in report.findings} <= {"bf16"}, report
    assert any(result.test.endswith(expected_test) and result.run for result in report.results)
