"""C and C++ files can be named as targets."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_gemm import UsageError, check
from tests.diagnosis.running import PATIENT, run_command, run_script

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="it needs a compiler")

SOURCE = Path(__file__).with_name("kernels.c")
CPP = SOURCE.with_suffix(".cpp")
TEMPLATE = """
#include <list>
#include "scale.h"
namespace mine {
template <class T> struct Arguments { const T *a, *b; T *c; int m, n, k; };
template <class T> void gemm(const Arguments<T> &q) {
    for (int at = 0; at < q.m * q.n; at++) {
        T sum = 0;
        for (int p = 0; p < q.k; p++) sum += q.a[at / q.n * q.k + p] * q.b[p * q.n + at % q.n];
        q.c[at] = sum * SCALE * one();
    }
}
}
void of_lists(std::list<float> &a, std::list<float> &b, std::list<float> &c) {}
"""


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("plain", "f64"), ("of_structures", "f32"), ("of_rows", "i16:i32"), ("of_one_size", "f32")],
)
def test_names_and_types_come_from_the_compiler(name, dtype):
    report = check(f"{SOURCE}:{name}", **PATIENT)
    assert report.passed, report
    assert {result.dtype for result in report.results} == {dtype}


def test_sizes_under_other_names_are_found_by_trial():
    with pytest.raises(UsageError, match="args=c,a,b,bias,1,m,k,n, a first call is correct"):
        check(f"{SOURCE}:layer", level="quick")


def test_a_crash_names_its_line_and_has_a_script(tmp_path):
    (finding,) = check(f"{SOURCE}:reads_too_far", shapes="2x3x4", level="quick").findings
    line = next(at for at, text in enumerate(SOURCE.read_text().splitlines(), 1) if "stray" in text)
    assert finding.message == "it reads past the end of B"
    assert f"reads_too_far at kernels.c:{line}" in finding.output
    assert run_script(finding.script, tmp_path).returncode == -11


def test_a_library_with_debug_information_needs_no_args(tmp_path):
    library = tmp_path / "libmine.so"
    subprocess.run(
        ["cc", "-g", "-shared", "-fPIC", "-Dnot_here=tzset", SOURCE, "-o", library], check=True
    )
    assert check(f"{library}:of_structures", **PATIENT).passed


def test_a_file_alone_lists_its_functions():
    with pytest.raises(
        UsageError, match=r"(?s)of_one_size\(size_t n.*plain\(const double \*A"
    ) as error:
        check(str(SOURCE), **PATIENT)
    assert "main" not in str(error.value).partition("\n")[2]


def test_templates_sources_flags_and_a_changed_header(tmp_path):
    (tmp_path / "gemm.cpp").write_text(TEMPLATE)
    (tmp_path / "one.cpp").write_text("int one() { return 1; }")
    header = tmp_path / "my headers" / "scale.h"
    header.parent.mkdir()
    command = "pytest '--gemm-impl=gemm.cpp:mine::gemm<float>' -k first_call"
    command += " --gemm-declare sources=one.cpp --gemm-declare \"flags=-I'my headers'\""
    for scale, code in ((1, 0), (2, 1)):
        header.write_text(f"int one();\n#define SCALE {scale}")
        assert run_command(command, tmp_path).returncode == code
    refused = run_command(command.replace("mine::gemm<float>", "of_lists"), tmp_path)
    assert re.search(r"nothing can be passed for a, of type std::\S*list<float", refused.stderr)


def test_a_compilers_error_is_shown_as_it_wrote_it(tmp_path):
    (tmp_path / "bad.c").write_text("void f(float *a) {\n  a[0] = missing;\n}\n")
    done = run_command("pytest --gemm-impl=bad.c:f", tmp_path)
    assert done.returncode == 4
    assert "bad.c:2:10: error:" in done.stderr


@pytest.mark.parametrize(
    ("name", "message"), [("plane", "did you mean 'plain'"), ("f();", "not the name")]
)
def test_a_wrong_name_is_a_usage_error(name, message):
    with pytest.raises(UsageError, match=message):
        check(f"{SOURCE}:{name}", **PATIENT)


@pytest.mark.parametrize("name", ["of_rows", "tiled", "batched", "with_steps"])
def test_vectors_namespaces_and_batches(name):
    report = check(f"{CPP}:{name}", **PATIENT)
    assert report.passed, report


def test_a_bug_behind_vectors_is_found_and_repeats(tmp_path):
    (finding,) = check(f"{CPP}:whole_tiles", **PATIENT).findings
    assert finding.message == "the last K % 4 products along K are dropped"
    assert "AssertionError" in run_script(finding.script, tmp_path).stderr


@pytest.mark.libraries
@pytest.mark.parametrize(
    ("name", "declared"),
    [
        ("by_letters", ""),
        ("fir", ""),
        ("channels_last", "order=NHWC filter_order=HWIO"),
        ("blur", "paddings=half"),
        ("convolve_1d", "paddings=full flip=true"),
    ],
)
def test_a_convolution_passes_at_once_or_by_the_printed_command(name, declared, tmp_path):
    done = run_command(f"pytest --conv-impl={CPP}:{name} --gemm-level=quick", tmp_path)
    if declared:
        command = re.search(r"try +(pytest .*)", done.stdout)[1]
        assert re.findall(r"--gemm-declare=(\S+)", command) == declared.split()
        done = run_command(command, tmp_path)
    assert done.returncode == 0, done.stdout


def test_sizes_are_not_guessed_from_a_square():
    with pytest.raises(UsageError, match="args=a,b,m,k,n,c, a first call is correct"):
        check(f"{CPP}:by_other_names", level="quick")
