"""The gemv and syrk routines of a BLAS library are checked as its GEMM is."""

from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from pytest_gemm import UsageError, check
from pytest_gemm.kernels.native.blas import ROUTINES
from pytest_gemm.kernels.native.blas_call import call_blas
from pytest_gemm.runner.outcome import Status
from tests.diagnosis.running import run_script
from tests.installed import blas
from tests.kernels.test_blas import CORRECT, padded
from tests.running import first_failure, opened, outcomes, run

pytestmark = pytest.mark.libraries

SMALL_BLAS = Path(__file__).with_name("small_gemv_syrk.c").read_text()


def dtypes_and_routes(kernel):
    dtypes = [declared.input for declared in kernel.description.operation.declaration.dtypes]
    assert dtypes == [np.float32, np.float64, np.complex64, np.complex128]
    return product(dtypes, ("", *(route.name for route in kernel.description.backends[0].routes)))


def scalars(dtype):
    return (2 - 1j, 3j) if dtype.kind == "c" else (2.0, 3.0)


def vector(length, increment, dtype, rng):
    return padded((1, length * abs(increment)), "C", dtype, rng)[0, ::increment]


@pytest.mark.parametrize("name", [*CORRECT, "blis"])
def test_gemv_is_correct_in_every_order_route_and_increment(name):
    kernel, rng = opened(blas(name), op="gemv"), np.random.default_rng(0)
    for (dtype, route), order, incx, incy in product(
        dtypes_and_routes(kernel), "CF", (1, 2, -1, -3), (1, 3, -1, -2)
    ):
        a, (alpha, beta) = padded((3, 4), order, dtype, rng), scalars(dtype)
        x, y = vector(4, incx, dtype, rng), vector(3, incy, dtype, rng)
        expected, a_before = alpha * a @ x + beta * y, a.tobytes()
        kernel.function(a, x, y, alpha, beta, blas_route=route)
        assert np.array_equal(y, expected), (dtype, route, order, incx, incy)
        assert a.tobytes() == a_before


@pytest.mark.parametrize("name", [*CORRECT, "blis"])
def test_syrk_is_correct_in_every_order_route_and_triangle(name):
    kernel, rng = opened(blas(name), op="syrk"), np.random.default_rng(0)
    lower = np.tri(3, dtype=bool)
    for (dtype, route), order_a, order_c, uplo in product(
        dtypes_and_routes(kernel), "CF", "CF", "LU"
    ):
        a, c = padded((3, 4), order_a, dtype, rng), padded((3, 3), order_c, dtype, rng)
        alpha, beta = scalars(dtype)
        expected = np.where(lower if uplo == "L" else lower.T, alpha * a @ a.T + beta * c, c)
        kernel.function(a, c, alpha, beta, uplo, blas_route=route)
        assert np.array_equal(c, expected), (dtype, route, order_a, order_c, uplo)


def test_all_six_forms_of_cblas_gemv_are_reached():
    seen, gemv, rng = set(), ROUTINES["gemv"], np.random.default_rng(0)
    functions = {
        ("cblas", "complex64"): lambda order, trans, *rest: seen.add((order.value, trans.value))
    }
    routes = opened(blas("gsl"), op="gemv").description.backends[0].routes
    for route, order in product(("", *(route.name for route in routes)), "CF"):
        a = padded((3, 3), order, np.complex64, rng)
        x, y = (vector(3, 1, np.complex64, rng) for _ in "xy")
        call_blas(functions, gemv.parameters, gemv.arguments_for, (a, x, y, 1, 0), route)
    assert seen == set(product((101, 102), (111, 112, 113)))


@pytest.mark.parametrize("op", ["gemv", "syrk"])
@pytest.mark.parametrize(("name", "dtypes"), [("netlib", "f32"), ("netlib64", "c128")])
def test_the_reference_library_gets_every_quick_case_right(name, dtypes, op):
    statuses = Counter(outcome.status for outcome in outcomes(blas(name), op=op, dtypes=dtypes))
    assert statuses[Status.PASSED] > 500
    assert statuses[Status.FAILED] == 0


def test_only_the_scaling_of_y_by_an_empty_gemv_is_skipped():
    every = list(outcomes(blas("netlib") + ":sgemv_", "test_empty_axes"))
    assert any(outcome.passed and outcome.case.shape["k"] == 0 for outcome in every)
    for outcome in every:
        case = outcome.case
        is_unscaled = case.shape["m"] > 0 and case.shape["k"] == 0 and case.beta != 1
        assert (outcome.status is Status.REFUSED) == is_unscaled and not outcome.failed


@pytest.mark.parametrize(("symbol", "op"), [("cblas_sgemv", "gemv"), ("dsyrk_", "syrk")])
@pytest.mark.parametrize("keys", [{}, {"transposed": "a"}], ids=["plain", "transposed"])
def test_a_symbol_names_its_operation(symbol, op, keys):
    target = f"{blas('netlib')}:{symbol}"
    assert opened(target, **keys).description.operation.name == op
    assert first_failure(target, "test_first_call", "test_layouts", **keys) is None


def test_a_symbol_of_another_operation_is_a_usage_error():
    with pytest.raises(UsageError, match="cblas_sgemv is a gemv, not a syrk"):
        opened(blas("netlib") + ":cblas_sgemv", op="syrk")


def test_a_library_without_gemm_names_its_other_routines(build):
    with pytest.raises(UsageError, match="--gemm-declare op=gemv or op=syrk"):
        opened(build(SMALL_BLAS))


@pytest.mark.parametrize(
    ("op", "bug", "test", "text"),
    [
        ("gemv", "INCX(incx)=1", "test_each_operand_alone", "x is read as contiguous"),
        ("gemv", "INCX(incx)=(incx<0?-incx:incx)", "test_each_operand_alone", "negative"),
        ("gemv", "FORTRAN_INCY(incy)=1", "test_other_interfaces", "route=fortran"),
        ("syrk", "IS_WRITTEN(in_triangle)=1", "test_first_call", "the upper triangle"),
        ("syrk", "FORTRAN_IS_UPPER(uplo)=1", "test_other_interfaces", "route=fortran"),
    ],
)
def test_a_bug_is_found_and_its_script_fails_until_it_is_fixed(
    build, tmp_path, op, bug, test, text
):
    finding = run(build(SMALL_BLAS, f"-D{bug}"), test, op=op).findings[0]
    assert text in f"{finding.message} {finding.rerun}"
    assert "import pytest_gemm" not in finding.script
    assert "AssertionError" in run_script(finding.script, tmp_path).stderr
    assert run(build(SMALL_BLAS), test, op=op).passed
    assert run_script(finding.script, tmp_path).returncode == 0


def test_the_upper_triangle_is_checked_without_being_declared(build):
    library = build(SMALL_BLAS, "-DIS_WRITTEN(in_triangle)=(i>=j)")
    assert not check(f"{library}:ssyrk_", level="quick", layouts="col").passed
    assert check(f"{library}:ssyrk_", level="quick", layouts="col", triangle="lower").passed


@pytest.mark.parametrize("symbol", ["cblas_sgemv", "dsyrk_"])
def test_a_routine_can_be_timed(pytester, symbol):
    target = f"--gemm-impl={blas('netlib')}:{symbol}"
    result = pytester.runpytest(
        target, "--gemm-bench", "--gemm-level=quick", "--gemm-shape=32x32x16"
    )
    assert result.ret == pytest.ExitCode.OK
    result.stdout.fnmatch_lines(["*GFLOP/s*"])
