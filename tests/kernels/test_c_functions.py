import ctypes

import numpy as np
import pytest

from pytest_gemm import UsageError
from pytest_gemm.model.symptom import Sign
from tests.running import first_failure, opened, run

pytestmark = pytest.mark.libraries

ARGS = "a,b,c,m,n,k"
PLAIN = """
void matmul(const {T} *a, const {T} *b, {OUT} *c, {SIZE} m, {SIZE} n, {SIZE} k) {{
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) {{
            {OUT} sum = 0;
            for (long p = 0; p < k; p++) sum += a[i * k + p] * b[{B}];
            c[i * n + j] = sum;
        }}
}}
"""
SCALED = """
void scaled({T} alpha, {T} *a, {T} *b, {T} beta, {T} *c) {{ *c = alpha * *a * *b + beta * *c; }}
"""


def plain(**changes):
    usual = {"T": "float", "OUT": "float", "SIZE": "int", "B": "p * n + j"}
    return PLAIN.format(**usual | changes)


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        (plain(), {}),
        (plain(SIZE="unsigned long", T="double", OUT="double"), {"dtypes": "f64"}),
        (plain(T="signed char", OUT="int"), {"dtypes": "i8:i32"}),
        (plain(B="j * k + p"), {"layouts": {"b": "col"}}),
    ],
    ids=["int", "size_t", "int8", "transposed-b"],
)
def test_a_correct_function_passes(build, source, keys):
    report = run(
        build(source) + ":matmul", "test_shapes", "test_layouts", "test_empty", args=ARGS, **keys
    )
    assert report.passed, report


def test_a_read_past_an_operand_is_caught(build):
    source = plain().replace("c[i * n + j] = sum;", "c[i*n+j] = sum; ((volatile float *)b)[k * n];")
    failure = first_failure(build(source) + ":matmul", "test_nothing_past_the_end", args=ARGS)
    assert failure.sign is Sign.CRASHED


@pytest.mark.parametrize(
    ("c_type", "dtype", "alpha"),
    [
        ("float", np.float32, 0.5),
        ("double", np.float64, 1 + 2.0**-40),
        ("int", np.int32, -2),
        ("float _Complex", np.complex64, 1 + 2j),
        ("double _Complex", np.complex128, 1 + 2j),
    ],
)
def test_scalars_have_the_type_of_the_output(build, c_type, dtype, alpha):
    kernel = opened(build(SCALED.format(T=c_type)) + ":scaled", args="alpha,a,b,beta,c")
    script = {}
    exec(kernel.description.prelude, script)
    for function in (kernel.function, script["kernel"]):
        a, b, c = (np.full((1, 1), value, dtype) for value in (2, 4, 16))
        function(alpha, a, b, 2 * alpha, c)
        assert c[0, 0] == 40 * alpha


def test_a_name_with_dgemm_means_f64(build):
    kernel = opened(build(plain().replace("matmul", "square_dgemm")) + ":square_dgemm", args=ARGS)
    assert [str(dtypes) for dtypes in kernel.description.operation.declaration.dtypes] == ["f64"]


def test_a_path_stays_text_in_a_script(build):
    kernel = opened(build(plain(), name="lib'\"{0}.so") + ":matmul", args=ARGS)
    script = {}
    exec(kernel.description.prelude, script)
    assert isinstance(script["library"], ctypes.CDLL)


@pytest.mark.parametrize(
    ("symbol", "keys", "message"),
    [
        (":matmull", {"args": ARGS}, "did you mean 'matmul'"),
        (":matmul", {}, "args=a,b,c,m,n,k"),
        ("", {}, r"no CBLAS or Fortran GEMM routine \(it has matmul\)"),
        ("", {"args": ARGS}, "name it, as in"),
        (":matmul", {"args": "a,b,m,n,k"}, "through a pointer"),
        (":matmul", {"args": "a,b,out=c"}, "no keywords"),
        (":matmul", {"args": ARGS, "layouts": "row,col"}, "whether a is col or row"),
        (":matmul", {"args": ARGS, "layouts": "row,padded"}, "only with lda"),
        (":matmul", {"args": ARGS, "batched": True}, "compile with -g"),
        (":matmul", {"args": ARGS, "arrays": "torch"}, "takes pointers"),
    ],
)
def test_a_declaration_that_cannot_work_says_why(build, symbol, keys, message):
    with pytest.raises(UsageError, match=message):
        opened(build(plain()) + symbol, **keys)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("missing/libx.so", "no such file"),
        ("libnot_there.so", "cannot be loaded"),
        ("./text.so", "cannot be loaded"),
    ],
)
def test_a_bad_file_is_one_line_and_exit_code_4(pytester, target, message):
    pytester.makefile(".so", text="not a library")
    result = pytester.runpytest(f"--gemm-impl={target}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()
    assert "Traceback" not in result.stderr.str() + result.stdout.str()


@pytest.mark.parametrize("attribute", ["", "__attribute__((constructor))"], ids=["call", "load"])
def test_a_library_that_prints_and_exits_does_not_end_pytest(pytester, build, attribute):
    source = f"""
        #include <stdio.h>
        #include <stdlib.h>
        {attribute} void cblas_sgemm(void) {{ puts("no licence found"); exit(0); }}
    """
    result = pytester.runpytest(f"--gemm-impl={build(source)}", "--gemm-level=quick")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*ends the process with exit code 0*"])
    result.stdout.fnmatch_lines(["*no licence found*"])
