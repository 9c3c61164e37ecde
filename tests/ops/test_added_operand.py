"""A new row in an operation's table is drawn, laid out, guarded, shrunk, printed and scripted."""

import pytest

from pytest_gemm import check
from tests.diagnosis.running import run_script

MODULE = "tests.ops.residual"


def report_on(name, in_process=True):
    return check(f"{MODULE}:{name}", op="gemm_residual", level="quick", in_process=in_process)


@pytest.mark.parametrize("name", ["right", "optional"])
def test_a_right_kernel_passes(name):
    report = report_on(name)
    assert report.passed, report
    assert not report.untried


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("forgets_it", "scaling", "R is left out"),
        ("ignores_its_order", "layout", "R is column-major"),
        ("writes_to_it", "memory", "it changes its input R"),
        ("rounds_it", "precision", "full significands in R"),
        ("reads_past_it", "memory", "it reads past the end of R"),
    ],
)
def test_a_fault_in_it_is_found_and_repeated(name, kind, words, tmp_path):
    finding = report_on(name, in_process=name != "reads_past_it").findings[0]
    assert finding.kind == kind
    assert words in f"{finding.message} {finding.case}"
    assert max(finding.shape) <= 3
    assert "residual = " in finding.script
    ran = run_script(finding.script, tmp_path)
    assert "AssertionError" in ran.stderr or ran.returncode < 0
