"""CUDA files, torch extensions and Triton kernels can be named as targets."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pytest_gemm
from pytest_gemm import KernelFault, UsageError
from pytest_gemm.cuda import gpu, nvcc
from pytest_gemm.cuda.launchers.program import CudaProgram
from pytest_gemm.model.errors import NotInstalled
from pytest_gemm.model.settings import Target
from pytest_gemm.runner.opening import open_kernel
from tests.cuda.operands import integers

KERNELS = Path(__file__).with_name("kernels")
LAUNCHERS = KERNELS / "launchers.cu"
BRIEFLY = {"level": "quick", "shapes": "5x9x11 17x3x40", "budget": 100}
IN_TRITON = {**BRIEFLY, "dtypes": "bf16:f32", "layouts": "row", "alignment": 16}


def product_by(name, **keys):
    kernel = open_kernel(Target(name, f"{LAUNCHERS}:{name}", keys), "emulated")
    a, b, c = (integers(shape, "f") for shape in ((9, 11), (11, 10), (9, 10)))
    numbers = {"m": 9, "n": 10, "k": 11, "lda": 11, "ldb": 10, "ldc": 10, "alpha": 1, "beta": 0}
    kernel.call(kernel.description.binding, {"a": a, "b": b, "c": c, "stream": 0, **numbers})
    return c, a @ b


@pytest.mark.collection
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("like_cublas<float>", {}),
        ("with_a_struct", {}),
        ("with_a_workspace", {}),
        ("bare", {"grid": "ceil(m*n/4)", "block": "32"}),
        ("product<float>", {"grid": "ceil(m/8),ceil(n/8)", "block": "8,8"}),
    ],
)
def test_each_form_of_launcher(name, keys):
    np.testing.assert_array_equal(*product_by(name, **keys))


def test_a_launcher_passes_the_suite_with_no_declaration():
    report = pytest_gemm.check(f"{LAUNCHERS}:plain", level="quick")
    assert report.passed and report.fingerprint["f32"].operand_bits == 24


@pytest.mark.parametrize(
    ("bug", "error", "message"),
    [
        (0, KernelFault, r"launchers\.cu:\d+: out of bounds.* just past the end of c \(9×10\)"),
        (1, ValueError, "64 threads, and its launch bound is 32"),
        (2, ValueError, "grid y is 65,536"),
        (3, ValueError, "49,153 bytes of dynamic shared memory.*cudaFuncSetAttribute"),
        (4, KernelFault, "sets 720 bytes, across the end of c"),
        (5, RuntimeError, "no such kernel"),
        (6, RuntimeError, r"assertion `M % 128 == 0` failed"),
        (7, UsageError, "the emulator cannot run cublasCreate"),
    ],
)
def test_what_goes_wrong_in_a_launcher(bug, error, message):
    with pytest.raises(error, match=message):
        product_by("buggy", args=f"{bug},a,b,c,m,n,k")


def test_an_endless_kernel_is_one_hang():
    keys = {"args": "8,a,b,c,m,n,k", "timeout": 0.2}
    report = pytest_gemm.check(f"{LAUNCHERS}:buggy", level="quick", **keys)
    assert [finding.kind for finding in report.findings] == ["hang"]


def test_what_the_emulator_lacks_is_a_usage_error(pytester):
    options = f"--gemm-impl={LAUNCHERS}:buggy", "--gemm-declare=args=7,a,b,c,m,n,k"
    result = pytester.runpytest_subprocess(*options)
    assert result.ret == 4 and "cannot run cublasCreate" in result.stderr.str()


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("", {}, r"name one of its functions(?s:.*)with_a_struct\(param_t p\)"),
        ("plane", {}, "did you mean 'plain'"),
        ("bare", {}, "declare its grid and block"),
        ("bare", {"grid": "rows/4", "block": "32"}, "grid: `rows` is not arithmetic"),
        ("plain", {"grid": "1", "block": "32"}, "chooses its own grid"),
    ],
)
def test_mistakes_in_the_target_are_named(name, keys, message):
    with pytest.raises(UsageError, match=message):
        product_by(name, **keys)


def test_without_the_compiler_the_command_is_given(monkeypatch):
    monkeypatch.setattr(nvcc, "find_nvcc", lambda: None)
    with pytest.raises(NotInstalled, match=r"pip install 'pytest-gemm\[emulator\]'"):
        product_by("plain")


def test_a_launcher_links_for_a_gpu(monkeypatch, source):
    monkeypatch.setattr(gpu, "why_no_gpu", lambda: None)
    monkeypatch.setattr(gpu, "capability", lambda: "90")
    path = source("__global__ void set(int* x) { *x = 1; }\nvoid run(int* x) { set<<<1, 1>>>(x); }")
    program = CudaProgram(path, path.parent, (), ["-arch=sm_90a"], "cuda")
    library = program.link(program.host_object(program.host_text()))
    assert b"sm_90a" in library.read_bytes() and program.load(library).handle.launcher_refusal()


@pytest.mark.libraries
def test_a_launcher_of_tensors_in_a_file(source):
    pytest.importorskip("torch")
    path = source((KERNELS / "extension.py").read_text().split('"""')[3])
    report = pytest_gemm.check(f"{path}:matmul", args="a,b,0", dtypes="f16", **BRIEFLY)
    assert report.passed and report.cases["refused"]


@pytest.mark.libraries
def test_load_inline():
    pytest.importorskip("torch")
    assert pytest_gemm.check(f"{KERNELS}/extension.py:ModelNew", **BRIEFLY).passed
    buggy = f"{KERNELS}/extension.py:loses_a_block"
    (finding,) = pytest_gemm.check(buggy, device="emulated", dtypes="f32", **BRIEFLY).findings
    assert "got nan" in finding.case


def test_triton_and_its_gradients():
    pytest.importorskip("triton")
    keys = {**IN_TRITON, "dtypes": "bf16", "shapes": "5x9x11", "gradients": True}
    report = pytest_gemm.check(f"{KERNELS}/tuned.py:differentiable", **keys)
    assert report.passed
    full_tests = (result for result in report.results if not result.is_short_pass)
    assert {result.dtype for result in full_tests} == {"bf16", "bf16-grad_a", "bf16-grad_b"}


@pytest.mark.libraries
def test_the_configuration_that_fails_is_named_and_its_script_fails(tmp_path):
    pytest.importorskip("triton")
    (finding,) = pytest_gemm.check(f"{KERNELS}/tuned.py:fixed_step", **IN_TRITON).findings
    assert "with config-1/DEPTH:16/warps:2" in finding.case
    done = subprocess.run([sys.executable, "-c", finding.script], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("AssertionError")


@pytest.mark.libraries
def test_a_kernel_that_tuning_runs_twice_needs_its_reset():
    pytest.importorskip("triton")
    assert not pytest_gemm.check(f"{KERNELS}/tuned.py:never_reset", **IN_TRITON).passed
