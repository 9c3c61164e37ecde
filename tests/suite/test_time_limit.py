"""With no budget, every case runs, or else the run is incomplete."""

import logging
import time
from xml.etree import ElementTree

import pytest

from pytest_gemm import check

PLAIN = {"in_process": True, "dtypes": "f32", "batched": False, "layouts": "row"}
# Each call takes a second on a clock of its own.
SLOW = """
import time

real, waited = time.monotonic, [0]
time.monotonic = lambda: real() + waited[0]

def matmul(a, b):
    waited[0] += 1
    return a @ b
"""


@pytest.fixture
def now(monkeypatch):
    """Replace the clock by one that only the kernel advances."""
    seconds = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    return seconds


def test_a_slow_kernel_that_is_wrong_on_large_shapes_fails(now):
    def kernel(a, b):
        (m, k), n = a.shape, b.shape[1]
        now[0] += 1e-3 + m * n * k * 2e-7  # 27 seconds at 512³
        c = a @ b
        c[m // 2 :] *= min(m, n, k) < 512
        return c

    report = check(kernel, max_shape=600, **PLAIN)
    assert report.verdict == "failed"
    assert min(report.findings[0].shape) >= 512


def test_a_kernel_that_needs_minutes_has_nothing_left_out(now, caplog):
    def kernel(a, b):
        now[0] += 0.05
        return a @ b

    report = check(kernel, max_shape=64, **PLAIN)
    assert now[0] > 100
    assert report.passed and not report.partial
    assert not caplog.records


def test_the_limit_makes_a_run_incomplete_and_that_is_said_early(now, caplog):
    warned_at = []

    def kernel(a, b):
        now[0] += 1
        if caplog.records:
            warned_at.append(now[0])
        return a @ b

    with caplog.at_level(logging.WARNING):
        report = check(kernel, max_shape=64, **PLAIN)
    assert report.verdict == "incomplete" and not report
    assert 550 < now[0] < 650
    assert len(caplog.records) == 1 and warned_at[0] < 10
    assert "cases left out for time" in report.not_checked


@pytest.mark.parametrize(("options", "code"), [((), 3), (("--gemm-budget=600",), 0)])
def test_only_a_budget_accepts_a_partial_run(project, options, code):
    project.pytester.makepyfile(slow=SLOW)
    result = project.run(
        *("--gemm-impl=slow:matmul", "--gemm-in-process", "--gemm-declare=max_shape=64"),
        *("-k", "first_call or test_layouts", "--gemm-report=report.json", "--junitxml=junit.xml"),
        *options,
    )
    assert result.ret == code
    assert project.kernels["slow:matmul"]["verdict"] == ("incomplete" if code else "passed")
    assert ("They will stop after 10 as incomplete" in result.stdout.str()) == bool(code)
    reasons = [skip.get("message") for skip in ElementTree.parse("junit.xml").iter("skipped")]
    assert any(reason.startswith("incomplete") for reason in reasons) == bool(code)


def test_a_call_may_outlast_the_timeout_if_the_measured_speed_explains_it(project):
    project.pytester.makepyfile(
        steady="""
        import time

        def matmul(a, b):
            time.sleep(len(b) / 1000)
            return a @ b
        """
    )
    options = ("--gemm-impl=steady:matmul", "--gemm-shape=2x2x2", "--gemm-shape=2x2x1500")
    assert project.quick(*options, "--gemm-timeout=1", "-k", "listed_shapes").ret == 0
    assert project.kernels["steady:matmul"]["cases"] == {"run": 2, "refused": 0, "left_out": 0}


def test_a_report_is_true_only_if_the_kernel_passed():
    assert check(lambda a, b: a @ b, shapes="2x3x4", **PLAIN)
    assert not check(lambda a, b: a @ b + 1, shapes="2x3x4", **PLAIN)
