"""A user's first command works, or else its message gives a command that does."""

import re

import numpy as np
import pytest

from pytest_gemm import UsageError, check
from tests.diagnosis.running import PATIENT, run_command

pytestmark = pytest.mark.collection

KERNELS = """
import numpy as np

def tiled(a, b, block_size, trans_a):
    parts = range(0, max(len(b), 1), block_size)
    a = a.T if trans_a else a
    return sum(a[:, k : k + block_size] @ b[k : k + block_size] for k in parts)

def into(x, y, z):
    z[...] = x @ y

def weight_first(weight, x):
    return x @ weight.T

def opaque(*values):
    out, a, b = values
    out[...] = a @ b

def transposed(a, b):
    return a.T @ b

def inner_is_n(a, b, c, m, n, k):
    c[:m, :k] = a[:m, :n] @ b[:n, :k]

def fused(x, weight, bias):
    return np.maximum(x @ weight.T + bias, 0)

def leaky(a, b):
    return np.maximum(a @ b, np.float32(0.2) * (a @ b))

def plane(image, kernel):
    return np.tensordot(np.lib.stride_tricks.sliding_window_view(image, kernel.shape), kernel)

def causal(x, w):
    padded = np.pad(x, [(0, 0), (0, 0), (w.shape[2] - 1, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2], 2)
    return np.einsum("ncwt,kct->nkw", windows, w)
"""


@pytest.mark.parametrize(
    ("name", "declaration"),
    [
        ("tiled", "args=a,b,32,False"),
        ("into", "args=a,b,c"),
        ("weight_first", "args=b,a"),
        ("opaque", "args=c,a,b"),
        ("transposed", "transposed=a"),
        ("inner_is_n", "args=a,b,c,m,k,n"),
        ("fused", "activation=relu"),
        ("leaky", "activation=leaky_relu:0.2"),
        ("plane", "filter_order=HW"),
        ("causal", "paddings=causal"),
    ],
)
def test_the_command_that_is_printed_passes(name, declaration, tmp_path):
    (tmp_path / "mine.py").write_text(KERNELS)
    flag = "conv" if name in ("plane", "causal") else "gemm"
    first = run_command(f"pytest --{flag}-impl=mine:{name} --gemm-level=quick", tmp_path)
    assert first.returncode in (1, 4)
    command = re.search(r"[Tt]ry:? +(pytest .*)", first.stdout + first.stderr)[1]
    assert declaration in command
    assert "--gemm-level=quick" in command
    assert run_command(command, tmp_path).returncode == 0


def test_constants_tuples_and_the_stream():
    def kernel(operands, label, stream, *, scale):
        a, b, c = operands
        assert (label, stream, scale) == ("N", 0, -1.5)
        c[...] = a @ b

    assert check(kernel, args="(a, b, c) 'N' stream scale=-1.5", shapes="3x4x5", **PATIENT).passed


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("a,b,(c", "not a role"),
        ("a,b,1+m", "not a role"),
        ("(a,a),b", "twice"),
        ("a,b,zzz", "stream"),
    ],
)
def test_bad_args(args, message):
    with pytest.raises(UsageError, match=message) as error:
        check(np.dot, args=args, **PATIENT)
    assert "route" not in str(error.value)


def test_the_error_is_that_of_the_furthest_trial_and_whole():
    def kernel(a, b):
        if a.dtype != np.float16:
            raise ValueError("half only")
        raise RuntimeError("no workspace\nset one with use_workspace()")

    (finding,) = check(kernel, **PATIENT).findings
    assert (finding.dtype, finding.message) == ("f16", "it raises RuntimeError: no workspace")
    assert "set one with use_workspace()" in finding.output


def test_a_torch_kernel_does_not_get_numpys_error():
    torch = pytest.importorskip("torch")
    (finding,) = check(lambda a, b: torch.mm(a, b, 3), **PATIENT).findings
    assert "ndarray" not in finding.message + finding.output
    assert "on torch arrays" in finding.notes[0]


def test_a_convention_that_was_found_is_named():
    report = check(lambda x, w: x @ w.T, **PATIENT)
    assert report.passed
    assert any("found by trial" in note and "transposed=b" in note for note in report.notes)
    assert not check(lambda x, w: x @ w.T, transposed="none", **PATIENT).passed


def test_reads_c_is_offered_and_makes_the_kernel_pass():
    def gemm(a, b, c, alpha, beta):
        c[...] = alpha * (a @ b) + beta * c

    assert check(gemm, **PATIENT).findings[0].declaration == "reads_c=true"
    assert check(gemm, reads_c=True, **PATIENT).passed
