"""`pytest_gemm.check`: a kernel must be correct for an input, or else reject it."""

import ctypes
import errno
import os
import platform
import signal
import sys
import tempfile
import threading
import warnings

import numpy as np
import pytest

from pytest_gemm import UsageError, check, kernel


def quick(function, **keys):
    return check(function, level="quick", **keys)


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_a_closure_is_checked_and_the_report_prints():
    scale = np.float32(1)
    report = quick(lambda x, y: scale * (x @ y))
    assert report.passed
    assert report.fingerprint["f32"].operand_bits == 24
    assert "passed" in str(report)
    assert "operands 24 bits" in str(report)


def test_the_decorator_leaves_a_function_callable():
    declared = kernel(dtypes="f64")(np.dot)
    assert declared(np.ones((1, 2)), np.ones((2, 1))) == 2
    assert list(quick(declared).fingerprint) == ["f64"]
    assert declared is not np.dot  # which everyone else shares


def test_a_refusal_is_counted_unless_the_layout_was_declared():
    def dense_only(a, b):
        assert a.flags.c_contiguous
        assert b.flags.c_contiguous
        return a @ b

    report = quick(dense_only)
    assert report.passed
    assert report.cases["refused"] > 50
    assert not quick(dense_only, layouts="row,col").passed


def test_cases_are_generated_inside_the_limits():
    def tiles_only(a, b):
        (m, k), n = a.shape, b.shape[1]
        if m % 16 or n % 4 or not 8 <= k <= 200 or a.ctypes.data % 64:
            os.abort()
        return a @ b

    limits = {"multiple_of": (16, 4, 1), "min_shape": (0, 0, 8), "max_shape": (None, None, 200)}
    report = quick(tiles_only, layouts="row", alignment=64, **limits)
    assert report.passed
    assert report.cases["run"] > 100


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_an_undeclared_kernel_is_tested_in_the_dtype_it_takes(dtype):
    def refuses_the_rest(a, b):
        assert a.dtype == np.float64
        return a @ b

    def returns_f16(a, b):
        return (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16)

    report = quick(refuses_the_rest if dtype == "float64" else returns_f16)
    assert report.passed
    assert list(report.fingerprint) == [dtype.replace("loat", "")]


def test_a_narrower_result_fails_a_declared_dtype():
    report = quick(lambda a, b: (a @ b).astype(np.float32), dtypes="f64")
    assert kinds(report) == ["interface"]


def test_with_a_budget_of_zero_the_quick_cases_run_and_the_pass_is_partial():
    report = check("numpy:dot", budget=0)
    assert report.passed
    assert report.cases["left_out"] > 1000
    assert report.cases["run"] > 300
    assert "passed, partial" in str(report)


def test_noise_is_never_a_failure():
    def noisy(a, b):
        print("x" * 100_000)
        os.write(2, b"\xff" * 100_000)
        warnings.warn("deprecated", DeprecationWarning, stacklevel=1)
        assert sys.stdin.read() == ""
        threading.Thread(target=threading.Event().wait, args=[1]).start()
        return a @ b

    assert quick(noisy, shapes=["3x4x5"]).passed


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda a, b: None, "interface", "returns None"),
        (lambda a, b: "text", "interface", "returns a str"),
        (lambda a, b: np.broadcast_to(0.0, (10**6, 10**6)), "interface", "returns shape"),
        (lambda a, b: range(10**12), "interface", "returns a range"),
        (lambda a, b: os.abort(), "crash", "SIGABRT"),
        (lambda a, b: sys.exit(0), "crash", "exit"),
        (lambda a, b: os.closerange(0, 1024) or a @ b, "crash", "descriptors"),
        (lambda a, b: input(), "crash", "EOFError"),
    ],
)
def test_a_kernel_that_never_returns_a_result_gets_one_finding(function, kind, words):
    (finding,) = quick(function).findings
    assert finding.kind == kind
    assert words in finding.message


def test_a_forked_child_that_returns_does_not_answer():
    def forks(a, b):
        if child := os.fork():
            os.waitpid(child, 0)
            return a @ b
        return a @ b + 1

    assert quick(forks, shapes=["3x4x5"], layouts="row").passed


def test_a_worker_killed_from_outside_is_not_a_bug(tmp_path):
    def killed_once(a, b):
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return a @ b

    assert quick(killed_once, shapes=["3x4x5"], dtypes="f32").passed


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc fills new memory")
def test_fresh_memory_is_never_zero():
    def adds_to_malloc(a, b):
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.POINTER(ctypes.c_float)
        return np.ctypeslib.as_array(libc.malloc(4096), (len(a), b.shape[1])) + a @ b

    (finding,) = quick(adds_to_malloc, shapes=["3x4x5"], dtypes="f32").findings
    assert "uninitialised memory" in finding.message


def test_no_limit_is_offered_that_only_square_shapes_satisfy():
    def columns_up_to_m(a, b):
        c = a @ b
        c[:, len(a) :] = 0
        return c

    assert {finding.declaration for finding in quick(columns_up_to_m).findings} == {""}


def test_the_kernels_temporary_files_are_removed(tmp_path):
    def keeps_a_folder(a, b):
        if not hasattr(sys, "folder"):
            sys.folder = tempfile.TemporaryDirectory(dir=tmp_path)
        return a @ b

    assert quick(keeps_a_folder, shapes=["3x4x5"], dtypes="f32").passed
    assert list(tmp_path.iterdir()) == []


def test_one_cause_in_two_dtypes_is_one_finding():
    report = quick(lambda a, b: a[:, :8] @ b[:8], dtypes="f32,f64", shapes=["2x2x8", "2x2x9"])
    assert len(report.findings) == 1
    assert [result.status for result in report.results].count("failed") == 1


def test_refused_memory_is_a_clear_error_and_no_verdict(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "ftruncate", full)
    with pytest.raises(RuntimeError, match="refuses memory for the operands: No space left"):
        quick("numpy:dot")


def test_endless_output_is_a_hang():
    def floods(a, b):
        while True:
            os.write(1, b"x" * 65536)

    assert kinds(quick(floods, timeout=0.3, dtypes="f32")) == ["hang"]


def test_in_process_calls_the_very_same_object():
    calls = []

    def counted(a, b):
        calls.append(os.getpid())
        return a @ b

    assert quick(counted, in_process=True, shapes=["3x4x5"]).passed
    assert set(calls) == {os.getpid()}


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (3, {}, "expected a callable"),
        (np.dot, {"dtype": "f32"}, "did you mean 'dtypes'"),
        (np.dot, {"level": "fast"}, "unknown level"),
        (np.dot, {"max_shape": {"q": 4}}, "unknown dimension"),
        (lambda a, b, tile: a @ b, {}, "parameter 'tile'"),
        (lambda a, b, steps=(step for step in ()): a @ b, {}, "cannot be sent"),
    ],
)
def test_bad_input_names_its_cause(function, keys, message):
    with pytest.raises(UsageError, match=message):
        check(function, **keys)
