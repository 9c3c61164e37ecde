"""Defects of released libraries. A script that does not use pytest-gemm confirms each first."""

import subprocess
import sys

import pytest

from tests.installed import blas, needs, processor_has
from tests.running import ROOT, first_failure, kinds, run

pytestmark = pytest.mark.libraries

SCRIPTS = ROOT / "examples" / "defects"


def run_script(script, *arguments):
    command = [sys.executable, SCRIPTS / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def confirm(script, *arguments, by):
    """Skip the test unless the script fails, and check that its stderr contains `by`."""
    ran = run_script(script, *arguments)
    if ran.returncode == 0:
        pytest.skip(f"{script} shows no defect with this version and processor")
    assert by in ran.stderr, ran.stderr


def test_blis_reads_past_the_end_of_c(monkeypatch):
    if processor_has("AVX2"):  # on a processor newer than itself, BLIS would fall back to plain C
        monkeypatch.setenv("BLIS_ARCH_TYPE", "3")
    confirm("blis_overread.py", blas("blis"), by="Segmentation fault")
    failure = first_failure(blas("blis") + ":cblas_sgemm", "test_nothing_past_the_end")
    assert "SIGSEGV" in failure.symptom.summary
    assert failure.case.layouts["c"].placement == "end" and failure.case.beta == 1


def test_openblas_lets_nan_through_at_alpha_zero():
    confirm("openblas_alpha_zero.py", blas("openblas"), by="AssertionError: [nan")
    failure = first_failure(blas("openblas") + ":cblas_sgemm", "test_alpha_zero")
    assert failure.case.alpha == 0 and "got nan" in failure.symptom.summary


def test_openblas_reads_past_the_end_of_x_in_a_complex_gemv():
    confirm("openblas_gemv_overread.py", blas("openblas"), by="Segmentation fault")
    failure = first_failure(blas("openblas") + ":cblas_cgemv", "test_vectors")
    assert "SIGSEGV" in failure.symptom.summary


def test_atlas_keeps_nan_in_a_syrk_at_beta_zero():
    confirm("atlas_syrk_beta_zero.py", blas("atlas"), by="AssertionError: [nan, nan]")
    failure = first_failure(blas("atlas") + ":cblas_ssyrk", "test_alpha_and_beta")
    assert failure.case.alpha == failure.case.beta == 0 and "got nan" in failure.symptom.summary


def test_einsum_adds_f16_in_f16():
    confirm("einsum_f16.py", by="AssertionError: 2048")

    def einsum(a, b):
        import numpy as np

        return np.einsum("ik,kj", a, b)

    assert kinds(run(einsum, "test_accumulator_keeps_its_bits", dtypes="f16")) == ["precision"]


@needs("triton", "torch")
def test_the_triton_interpreter_gets_bf16_wrong(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    confirm("triton_bf16.py", by="AssertionError")
    target = f"{ROOT}/examples/triton_kernel.py:matmul"
    assert first_failure(target, "test_first_call", dtypes="bf16").wrong.any()
