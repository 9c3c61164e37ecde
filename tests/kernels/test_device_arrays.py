"""The handling of device memory, against a fake CuPy. No GPU is involved."""

from pathlib import Path

import numpy as np
import pytest

from pytest_gemm.model.symptom import Sign
from tests.kernels.test_c_functions import ARGS, plain
from tests.running import first_failure, run, suites_for

pytestmark = pytest.mark.libraries

KERNELS = "tests.kernels.device_kernels"


@pytest.fixture(autouse=True)
def fake_cupy(monkeypatch):
    """Only the worker imports it."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "fake_cupy")


def test_the_device_is_found_and_waited_for():
    report = run(f"{KERNELS}:correct", "test_interface", "test_layouts", "test_empty")
    assert report.passed, report
    assert report.cases["refused"] == 0
    assert "called with cupy arrays on cuda" in report.notes
    assert "no protected pages" in report.not_checked


def test_canaries_go_to_the_device_and_come_back():
    failure = first_failure(
        f"{KERNELS}:writes_past_the_end",
        "test_first_call",
        device="cuda",
        arrays="cupy",
    )
    assert failure.sign is Sign.STRAY_ACCESS
    assert "past the end of C" in failure.symptom.summary


def test_a_stray_read_on_the_device_meets_nan():
    failure = first_failure(f"{KERNELS}:reads_past_the_end", "test_first_call")
    assert np.isnan(failure.result).all()


def test_a_device_error_is_no_refusal_and_the_next_call_has_a_new_worker():
    with suites_for(f"{KERNELS}:faults_on_columns") as suites:
        session = suites[0].session
        case = session.plan.first_case
        failure = session.run(case.with_one("a", order="col"))
        assert failure.failed and "cudaErrorIllegalAddress" in failure.symptom.summary
        assert session.run(case).passed


def test_a_c_function_is_given_device_pointers(build):
    report = run(build(plain()) + ":matmul", "test_vectors", args=ARGS, device="cuda")
    assert report.passed, report
    assert "called with cupy arrays on cuda" in report.notes
