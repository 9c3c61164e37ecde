"""Printed commands and scripts fail, and pass once the kernel is fixed."""

import importlib.util
import json

import pytest

import pytest_gemm
from tests.diagnosis.running import PATIENT, run_command, run_script

DROPS_A_TAIL = """\
{opening}
FAULTY = True

def matmul(a, b):
    kept = (len(b) // 8 * 8 if FAULTY else 0) or len(b)
    return {product}
"""
READS_PAST_B = """\
import ctypes
FAULTY = True

class Engine:
    def matmul(self, a, b, out):
        if FAULTY and b.size and b.flags.c_contiguous and b.shape[1] == 3 and len(a) > 4:
            ctypes.string_at(b.ctypes.data, b.nbytes + 4)
        out[...] = a @ b
"""
IGNORES_PADDING = """\
import numpy as np
FAULTY = True

def gemm(a, b, c, alpha, beta):
    if FAULTY and b.strides[1] == b.itemsize and b.strides[0] > 0:
        b = np.lib.stride_tricks.as_strided(b, strides=(b.shape[1] * b.itemsize, b.itemsize))
    c[...] = alpha * (a @ b) + (beta * c if beta else 0)
"""
NUMPY = DROPS_A_TAIL.format(opening="", product="a[:, :kept] @ b[:kept]")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def _mend(path):
    path.write_text(path.read_text().replace("FAULTY = True", "FAULTY = False"))


@pytest.mark.parametrize(
    ("file", "target", "source", "kind"),
    [
        ("it's $a kernel.py", "it's $a kernel.py:gemm", IGNORES_PADDING, "layout"),
        ("engine.py", "engine:Engine.matmul", READS_PAST_B, "memory"),
    ],
    ids=["strides in an oddly named file", "a protected page in a method"],
)
def test_both_fail_until_it_is_fixed(tmp_path, file, target, source, kind):
    (tmp_path / file).write_text(source)
    options = PATIENT | {"in_process": False, "shapes": ["5x3x4", "2x2x2"], "dtypes": "f32"}
    (finding,) = pytest_gemm.check(target, **options).findings
    assert finding.kind == kind
    again = run_command(finding.rerun, tmp_path)
    assert again.returncode == 1
    assert f"{kind}: {finding.message}" in again.stdout
    assert run_script(finding.script, tmp_path).returncode != 0
    _mend(tmp_path / file)
    assert run_command(finding.rerun, tmp_path).returncode == 0
    assert run_script(finding.script, tmp_path).returncode == 0


@pytest.mark.libraries
@pytest.mark.parametrize(
    ("library", "product", "dtype"),
    [
        ("torch", "torch.mm(a[:, :kept], b[:kept])", "bf16"),
        ("jax", "jax.lax.dot(a[:, :kept], b[:kept])", "f32"),
    ],
)
def test_a_script_makes_the_kernel_s_own_arrays(tmp_path, library, product, dtype):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    path = tmp_path / "kernels.py"
    path.write_text(DROPS_A_TAIL.format(opening=f"import {library}", product=product))
    options = f"--gemm-shape=2x3x9 --gemm-case=data=integers --gemm-dtype={dtype}"
    options += f" --gemm-declare=arrays={library} --gemm-report=report.json"
    run_command(f"pytest --gemm-impl=kernels:matmul {options}", tmp_path)
    (kernel,) = json.loads((tmp_path / "report.json").read_text())["kernels"]
    script = kernel["findings"][0]["script"]
    assert f"kernel({library}." in script
    assert "AssertionError" in run_script(script, tmp_path).stderr
    _mend(path)
    assert run_script(script, tmp_path).returncode == 0


def test_one_bug_prints_one_screen(tmp_path):
    (tmp_path / "kernels.py").write_text(NUMPY)
    command = "pytest --gemm-impl=kernels:matmul --gemm-level=quick --gemm-budget=10000"
    output = run_command(command, tmp_path).stdout
    lines = output.rpartition("[100%]")[2].splitlines()
    assert "edge: the last K % 8 products along K are dropped" in output
    assert "--gemm-shape=1x1x9 --gemm-dtype=f32 --gemm-case=data=ones\n" in output
    assert len(lines) <= 60
