"""A residual is drawn, laid out, guarded, shrunk, printed and scripted like any other operand."""

import numpy as np
import pytest

from pytest_gemm import check
from tests.diagnosis.running import run_script
from tests.ops.residual import grouped, quantised


def report_on(name, in_process=True, **keys):
    return check(f"tests.ops.residual:{name}", level="quick", in_process=in_process, **keys)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("correct", {"dtypes": "f32,c64"}),
        ("optional", {}),
        ("after_relu", {"activation": "relu"}),
        ("before_relu", {"activation": "relu", "residual": "before_activation"}),
        ("in_int8", {"dtypes": "i8"}),
        ("quantised", {"dtypes": "i8:f32", "a_scale": "f32:row", "b_scale": "f32:row"}),
        ("grouped", {"grouped": "sizes"}),
    ],
)
def test_a_correct_kernel_passes(name, keys):
    report = report_on(name, **keys)
    assert report.passed, report
    assert not report.untried


@pytest.mark.collection
@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("forgets_it", "scaling", "the residual is left out"),
        ("ignores_its_order", "layout", "the residual is column-major"),
        ("writes_to_it", "memory", "it changes its input"),
        ("rounds_it", "precision", "full significands in the residual"),
        ("reads_past_it", "memory", "it reads past the end of the residual"),
    ],
)
def test_a_bug_is_found_and_its_script_repeats_it(name, kind, words, tmp_path):
    finding = report_on(name, in_process=name != "reads_past_it").findings[0]
    assert finding.kind == kind
    assert words in f"{finding.message} {finding.case}"
    assert max(finding.shape) <= 3
    assert "residual = " in finding.script
    ran = run_script(finding.script, tmp_path)
    assert "AssertionError" in ran.stderr or ran.returncode < 0


@pytest.mark.collection
@pytest.mark.parametrize(
    ("name", "declared", "offered"),
    [("before_relu", "last", "before_activation"), ("after_relu", "before_activation", "last")],
)
def test_the_other_place_of_the_residual_fails_and_is_offered(name, declared, offered):
    report = report_on(name, activation="relu", residual=declared)
    assert report.findings[0].declaration == f"residual={offered}"


@pytest.mark.collection
@pytest.mark.parametrize(
    "keys",
    [
        {"dtypes": "i8:f32", "a_scale": "f32:row", "b_scale": "f32:row"},
        {"dtypes": "f32", "grouped": "sizes"},
    ],
    ids=["quantised", "grouped"],
)
def test_a_lost_residual_is_found_in_other_products(keys):
    def loses_it_with_scales(a, b, a_scale, b_scale, residual):
        return quantised(a, b, a_scale, b_scale, np.zeros_like(residual))

    def loses_it_in_groups(a, b, sizes, residual):
        return grouped(a, b, sizes, np.zeros_like(residual))

    kernel = loses_it_in_groups if "grouped" in keys else loses_it_with_scales
    report = check(kernel, level="quick", in_process=True, **keys)
    assert "the residual is left out" in report.findings[0].message
