"""The report of a pass says what was not checked."""

import time
from xml.etree import ElementTree

import pytest

from pytest_gemm import check

BIASED = """
def twice(a, b, shift=None, *, relu=False):
    return a @ b if shift is None else a @ b + 2 * shift
"""
CUT = ("--gemm-impl=mine:right", "--gemm-budget=0", "-k", "every_small_size", "--gemm-in-process")


def properties(path):
    found = ElementTree.parse(path).iter("property")
    return {(entry.get("name"), entry.get("value")) for entry in found}


@pytest.mark.parametrize("options", [(), ("-n", "1")])
def test_one_line_in_every_report_says_what_was_not_checked(project, options):
    project.pytester.makepyfile(biased=BIASED)
    files = ("--gemm-report=report.html", "--junitxml=junit.xml")
    result = project.quick("--gemm-impl=biased:twice", "-k", "first_call", *files, *options)
    (kernel,) = project.report["kernels"]
    line = f"not checked {kernel['not_checked']}"
    assert line.startswith("not checked at the quick level: ")
    assert "other values of shift, relu" in line and "tests that were not run" in line
    assert kernel["untried_parameters"] == ["shift", "relu"]
    assert [text.strip() for text in result.outlines if "not checked" in text] == [line]
    assert line in (project.path / "report.html").read_text("utf-8")
    assert ("gemm_not_checked", f"biased:twice: {line}") in properties(project.path / "junit.xml")


def test_declared_arguments_count_as_tried():
    def kernel(x, y, z, scale=1):
        z[...] = x @ y

    report = check(kernel, args="a,b,c", shapes="2x2x2", level="quick", in_process=True)
    assert "other values of scale;" in report.not_checked


def test_a_cut_shows_in_junit_with_a_budget_that_would_finish(project):
    result = project.run(*CUT, "--junitxml=junit.xml")
    assert result.ret == 0
    result.stdout.re_match_lines([r".*passed, partial.*", r"  to finish +--gemm-budget=\d+"])
    assert int(dict(properties(project.path / "junit.xml"))["gemm_left_out"]) > 100


@pytest.mark.parametrize("options", [CUT, ("--gemm-impl=mine:right", "-k", "first_call")])
def test_under_complete_a_case_or_a_test_left_out_fails_the_run(project, options):
    result = project.run(*options, "--gemm-complete", "--gemm-report=report.json")
    assert result.ret == 1
    assert project.kernels["mine:right"]["verdict"] == "failed"
    result.stdout.fnmatch_lines(["*FAILED, partial*"])


def test_check_takes_complete():
    options = {"budget": 0, "in_process": True, "max_shape": "8,8,8", "layouts": "row"}
    lenient, strict = (
        check("numpy:dot", complete=complete, **options) for complete in (False, True)
    )
    assert lenient.partial and lenient.passed
    assert strict.partial and not strict.passed
    whole = check("numpy:dot", complete=True, **options | {"budget": 1000})
    assert whole.passed and not whole.partial


def test_a_slow_kernel_meets_every_kind_of_shape(monkeypatch):
    """Each call takes 20 ms on a clock of its own, so a fifth of the cases fit the budget."""
    now = [0.0]

    def slow(a, b):
        now[0] += 0.02
        return a @ b + (len(a) >= 8 and b.shape[1] > 4096)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    report = check(slow, budget=20, in_process=True, dtypes="f32")
    assert report.partial
    assert [finding.shape[:2] for finding in report.findings] == [[8, 4097]]


def test_beta_with_no_output_to_scale_is_not_tried():
    report = check(lambda a, b, beta=0: a @ b + beta, shapes="2x2x2", in_process=True)
    assert report.untried == ["beta"]


def test_a_dtype_that_was_not_selected_makes_a_run_partial(project):
    options = ("--gemm-impl=mine:right", "--gemm-declare=dtypes=f32,f64", "--gemm-shape=2x2x2")
    result = project.quick(*options, "-k", "f32", "--gemm-complete")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*f64*FAILED, partial: 0 calls checked*"])
