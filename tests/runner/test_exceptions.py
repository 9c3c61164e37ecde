"""An exception is a rejection, a bug or a limit of the machine. Each has its own exit code."""

import shlex

import numpy as np
import pytest

from pytest_gemm import MachineError, check

QUICK = {"level": "quick", "in_process": True}
KERNELS = """
import os, signal
import numpy as np
import pytest_gemm

def ragged_k_raises(a, b):
    if len(b) > 8 and len(b) % 8:
        raise ValueError("K must be a multiple of 8")
    return a @ b

def wrong_at_385(a, b):
    return a @ b + (b.shape[-2] != 384)

def hides_its_signature(*args):
    return (lambda out, a, b: np.matmul(a, b, out=out))(*args)

def allocates_too_much(a, b):
    return np.empty(2**58, np.uint8) if len(b) == 9 else a @ b

def needs_a_gpu_later(a, b):
    if len(b) == 9:
        raise pytest_gemm.Unavailable("there is no GPU")
    return a @ b

def is_killed(a, b):
    return os.kill(os.getpid(), signal.SIGKILL) if len(b) == 9 else a @ b
"""


def test_a_bug_at_the_users_shape_is_not_taken_for_another_convention(project):
    project.pytester.makepyfile(user_kernels=KERNELS)
    assert (
        project.quick("--gemm-impl=user_kernels:ragged_k_raises", "--gemm-shape=64x64x100").ret == 1
    )
    (finding,) = project.kernels["user_kernels:ragged_k_raises"]["findings"]
    assert "ValueError: K must be a multiple of 8" in finding["message"]
    assert project.run(*shlex.split(finding["rerun"])[1:]).ret == 1


def test_listed_shapes_are_the_only_ones_judged(project):
    project.pytester.makepyfile(user_kernels=KERNELS)
    (project.path / "shapes.csv").write_text("M,N,K\n8,16,384\n")
    assert project.run("--gemm-impl=user_kernels:wrong_at_385", "--gemm-shapes=shapes.csv").ret == 0


@pytest.mark.parametrize("error", [NameError, AttributeError, IndexError, KeyError])
def test_a_programming_error_in_f32_is_not_a_pass_in_f64_or_on_tensors(error):
    pytest.importorskip("torch")

    def kernel(a, b):
        if a.dtype == np.float32:
            raise error("oops")
        return a @ b

    (finding,) = check(kernel, **QUICK).findings
    assert finding.dtype == "f32" and error.__name__ in finding.message


@pytest.mark.parametrize("error", [NameError, AttributeError, IndexError, ZeroDivisionError])
@pytest.mark.parametrize("is_unusual", [lambda a: not a.size, lambda a: not a.flags.c_contiguous])
def test_a_programming_error_refuses_no_layout_or_empty_shape(error, is_unusual):
    def kernel(a, b):
        if is_unusual(a):
            raise error("oops")
        return a @ b

    report = check(kernel, dtypes="f32", max_shape=20, **QUICK)
    assert error.__name__ in report.findings[0].message + report.findings[0].case


@pytest.mark.parametrize("error", [NameError, AttributeError])
def test_a_programming_error_on_matrices_does_not_make_a_batched_kernel(error):
    def kernel(a, b):
        if a.ndim == 2:
            raise error("oops")
        return a @ b

    assert error.__name__ in check(kernel, **QUICK).findings[0].message


def test_a_bug_on_numpy_arrays_is_not_hidden_by_a_pass_in_another_library():
    pytest.importorskip("jax")

    def doubles_a_in_place(a, b):
        a *= 2
        return a @ b / 2

    assert [found.kind for found in check(doubles_a_in_place, **QUICK).findings] == ["memory"]


def test_the_exception_behind_each_refusal_is_shown():
    def kernel(a, b):
        batch, _, _ = a.shape[0], a.shape[1], a.shape[2]
        if a.dtype != np.float64:
            raise TypeError("doubles only")
        if min(a.strides) < 0:
            raise ValueError("no flips")
        assert batch and a.size, "nothing to do"
        return a @ b

    report = check(kernel, **QUICK)
    assert report.passed
    for refusal in (
        "calls without batched=only (IndexError: tuple index out of range)",
        "f32, f16, bf16 (TypeError: doubles only)",
        "negative strides (ValueError: no flips)",
        "empty shapes (AssertionError: nothing to do",
    ):
        assert refusal in report.not_checked


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("hides_its_signature", (), "its signature could not be worked out"),
        ("allocates_too_much", (), "memory ran out"),
        ("allocates_too_much", ("-n", "1"), "memory ran out"),
        ("needs_a_gpu_later", (), "cannot run here: there is no GPU"),
        ("is_killed", (), "memory ran out"),
    ],
)
def test_a_check_that_cannot_be_made_is_not_a_finding(project, name, options, words):
    project.pytester.makepyfile(user_kernels=KERNELS)
    result = project.quick(
        f"--gemm-impl=user_kernels:{name}", "-k", "first or small_size", *options
    )
    assert result.ret == 4
    assert words in result.stdout.str()
    (kernel,) = project.report["kernels"]
    assert (kernel["verdict"], kernel["findings"]) == ("incomplete", [])


def test_a_bug_decides_the_exit_code_though_memory_runs_out_later(project):
    project.pytester.makepyfile(
        user_kernels="""
        import numpy as np

        def matmul(a, b):
            return np.empty(2**58) if a.dtype == np.float16 else a @ b * (a.itemsize < 8)
        """
    )
    assert project.quick("--gemm-impl=user_kernels:matmul", "-k", "short_pass").ret == 1


def test_check_raises_when_torch_runs_out_of_memory():
    torch = pytest.importorskip("torch")
    with pytest.raises(MachineError, match="memory ran out"):
        check(lambda a, b: torch.empty(2**58) if len(b) == 9 else a @ b, **QUICK)


@pytest.mark.parametrize(
    ("table", "code"),
    [
        ("M,N,K,transB\n8,9,10,N\n", 0),
        ("M,N,K,transB\n8,9,10,T\n", 1),
        ("M,N,K,batch\n8,9,10,1\n", 0),
        ("M,N,K,batch\n8,9,10,4\n", 1),
    ],
)
def test_the_transposes_and_batches_of_a_shapes_file_may_not_be_refused(project, table, code):
    project.pytester.makepyfile(
        plain="""
        def matmul(a, b):
            assert a.ndim == 2 and b.flags.c_contiguous
            return a @ b
        """
    )
    (project.path / "shapes.csv").write_text(table)
    options = ("--gemm-impl=plain:matmul", "--gemm-shapes=shapes.csv", "-k", "listed_shapes")
    assert project.quick(*options).ret == code
