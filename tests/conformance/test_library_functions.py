"""Library functions are checked as typed."""

import re

import pytest

from pytest_gemm import check
from tests.diagnosis.running import PATIENT

pytestmark = pytest.mark.libraries


@pytest.mark.parametrize(
    ("target", "sent"),
    [
        ("torch:addmm", "test_alpha_and_beta"),
        ("torch:baddbmm", "test_batches"),
        ("torch.nn.functional:linear", "test_bias"),
        ("torch.nn.functional:conv1d", "test_padding_by_name"),
        ("torch.nn.functional:conv_transpose3d", "test_geometry"),
        ("scipy.linalg.blas:dgemm", "test_alpha_and_beta"),
    ],
)
def test_a_library_needs_no_declaration(target, sent):
    pytest.importorskip(re.match(r"\w+", target)[0])
    report = check(target, **PATIENT)
    # On some processors, torch has real defects in bf16.
    assert {finding.dtype for finding in report.findings} <= {"bf16"}, report
    assert any(one.test.endswith(sent) and one.run for one in report.results)
