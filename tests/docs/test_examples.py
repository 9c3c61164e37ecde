import re
import shlex
import shutil
import subprocess

import pytest

from tests.installed import needs
from tests.running import ROOT, run

pytestmark = pytest.mark.libraries

EXAMPLES = ROOT / "examples"


def test_the_c_kernel_passes_by_the_commands_in_its_readme(pytester):
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler")
    shutil.copy(EXAMPLES / "c_kernel" / "gemm.c", pytester.path)
    readme = (EXAMPLES / "c_kernel" / "README.md").read_text()
    compiling, testing = map(shlex.split, re.findall(r"^(?:cc|pytest) .*", readme, re.MULTILINE))
    subprocess.run(compiling, check=True)
    result = pytester.runpytest(*testing[1:], "--gemm-level=quick", "-k", "not fingerprint")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*libgemm.so:gemm *passed*"])


def test_the_pretiled_adapter_passes():
    report = run(f"{EXAMPLES}/pretiled.py:matmul", dtypes="f32")
    assert report.passed, report


@needs("torch")
def test_the_torch_function_passes():
    report = run(
        f"{EXAMPLES}/torch_kernel.py:split_k", "test_shapes", "test_precision", dtypes="bf16"
    )
    assert report.passed, report


@needs("triton", "torch")
def test_the_triton_kernel_passes_under_its_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    tests = "test_first_call", "test_ragged", "test_each_operand", "test_empty"
    report = run(f"{EXAMPLES}/triton_kernel.py:matmul", *tests)
    assert report.passed, report
    assert "called with torch arrays on cpu" in report.notes
