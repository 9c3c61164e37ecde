"""One cause is one finding, two are two, and `xfail` excuses only what it names."""

from contextlib import closing

import numpy as np
import pytest

import pytest_gemm
from pytest_gemm.model.dtypes import parse_dtypes
from pytest_gemm.model.settings import Level, Settings, Target
from pytest_gemm.suite.opening import Suites
from tests.diagnosis.running import PATIENT
from tests.faults.collection import entries


def _results(report, status):
    return [result for result in report.results if result.status == status]


@pytest.mark.parametrize(
    "name", ["drops_the_k_remainder", "takes_every_operand_as_dense", "hides_tf32"]
)
def test_later_tests_name_the_first_that_met_the_cause(name):
    report = pytest_gemm.check(entries()[name].target(), **PATIENT)
    (first,) = _results(report, "failed")
    assert [finding.kind for finding in report.findings] == [entries()[name].kind]
    assert {result.reason for result in _results(report, "known")} == {
        f"same cause as {first.test}"
    }


def test_a_known_cause_hides_no_other():
    def gemm(a, b, c, alpha, beta):
        kept = len(b) // 8 * 8 or len(b)
        product = a[:, :kept] @ b[:kept]
        c[...] = product + beta * c if beta else alpha * product

    kinds = [finding.kind for finding in pytest_gemm.check(gemm, **PATIENT).findings]
    assert kinds == ["edge", "scaling"]


def test_a_narrow_accumulator_is_no_fault_of_layout():
    """A·Aᵀ has the largest sums, so its test is the first to meet the fault."""

    def matmul(a, b):
        return np.einsum("ik,kj->ikj", a, b).cumsum(axis=1)[:, -1]

    keys = {"dtypes": "f16", "shapes": ["37x37x70", "20x20x1200"]}
    (finding,) = pytest_gemm.check(matmul, **keys, **PATIENT).findings
    assert (finding.kind, finding.declaration) == ("precision", "accumulate=f16")


def test_the_printed_declaration_covers_the_fault():
    target = entries()["takes_a_as_row_major"].target()
    (finding,) = pytest_gemm.check(target, **PATIENT).findings
    key, value = finding.declaration.split("=")
    assert pytest_gemm.check(target, **{key: value}, **PATIENT).passed


@pytest.mark.parametrize(
    ("level", "test", "status", "said"),
    [
        (Level.STANDARD, "test_empty_axes", "xfailed", "an empty sum does not give 0"),
        (Level.STANDARD, "test_vectors", "failed", "xfail 'test_vectors' is stale"),
        (Level.QUICK, "test_vectors", "passed", ""),  # its failing cases may be left out
    ],
)
def test_xfail_is_strict(level, test, status, said):
    name = entries()["empty_sum_returns_old_memory"].target()
    target = Target(name, name, {"xfail": {test: "not written yet"}})
    settings = Settings(level, budget=10_000, in_process=True, dtypes=(parse_dtypes("f32"),))
    with closing(Suites(target, settings)) as suites:
        (suite,) = suites
        (requirement,) = (candidate for candidate in suite.requirements if test in candidate.name)
        result = suite.run(requirement)
    assert result.status == status
    assert (result.finding.message if result.finding else "").startswith(said)


def test_a_test_of_refused_cases_alone_is_skipped():
    report = pytest_gemm.check(entries()["refuses_other_layouts"].target(), **PATIENT)
    (skipped,) = (result for result in _results(report, "skipped") if "test_empty" in result.test)
    assert report.passed
    assert skipped.reason.startswith("the kernel refused every case")


def test_a_failure_survives_a_fault_in_its_diagnosis(monkeypatch):
    monkeypatch.setattr("pytest_gemm.diagnosis.diagnosers.investigate", lambda *arguments: 1 / 0)
    report = pytest_gemm.check(lambda a, b: a[:, :8] @ b[:8], shapes=["2x2x8", "2x2x9"], **PATIENT)
    (finding,) = report.findings
    assert finding.shape == [2, 2, 9]
    assert "ZeroDivisionError" in finding.notes[0]
