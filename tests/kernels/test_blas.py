import subprocess
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from pytest_gemm import UsageError
from pytest_gemm.kernels.native.blas import ROUTINES, parse_symbol
from pytest_gemm.kernels.native.blas_call import call_blas
from pytest_gemm.model.errors import Inexpressible
from pytest_gemm.runner.outcome import Status
from tests.installed import blas, processor_has
from tests.running import first_failure, kinds, opened, outcomes, run

pytestmark = pytest.mark.libraries

CORRECT = ["netlib", "netlib64", "openblas", "atlas", "gsl", "numpy"]
SMALL_BLAS = Path(__file__).with_name("small_blas.c").read_text()


def padded(shape, order, dtype, rng):
    whole = rng.integers(-4, 5, (2, shape[0] + 2, shape[1] + 3))
    values = whole[0] + 1j * whole[1] if np.dtype(dtype).kind == "c" else whole[0]
    return np.array(values, dtype, order=order)[: shape[0], : shape[1]]


@pytest.mark.parametrize("name", CORRECT)
def test_every_routine_order_and_route_gives_the_product(name):
    kernel, rng = opened(blas(name)), np.random.default_rng(0)
    dtypes = [declared.input for declared in kernel.description.operation.declaration.dtypes]
    routes = ("", *(route.name for route in kernel.description.backends[0].routes))
    assert dtypes == [np.float32, np.float64, np.complex64, np.complex128]
    assert ("fortran" in routes) == (name != "gsl")
    for dtype, route, *orders in product(dtypes, routes, "CF", "CF", "CF"):
        shapes = (3, 4), (4, 5), (3, 5)
        a, b, c = (padded(*pair, dtype, rng) for pair in zip(shapes, orders, strict=True))
        alpha, beta = (2 - 1j, 3j) if dtype.kind == "c" else (2.0, 3.0)
        expected, inputs = alpha * a @ b + beta * c, (a.tobytes(), b.tobytes())
        kernel.function(a, b, c, alpha, beta, blas_route=route)
        assert np.array_equal(c, expected), (dtype, route, orders)
        assert (a.tobytes(), b.tobytes()) == inputs


@pytest.mark.parametrize(
    ("name", "dtypes"),
    [
        ("netlib", "f32"),
        ("netlib64", "c128"),
        ("openblas", "f32"),
        ("atlas", "f64"),
        ("gsl", "c64"),
    ],
)
def test_correct_libraries_get_every_quick_case_right(name, dtypes, monkeypatch):
    if processor_has("AVX512F"):  # those kernels of OpenBLAS are in test_real_defects.py
        monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    statuses = Counter(outcome.status for outcome in outcomes(blas(name), dtypes=dtypes))
    assert statuses[Status.PASSED] > 500
    assert statuses[Status.FAILED] == statuses[Status.REFUSED] == 0


def test_all_eighteen_forms_of_call_are_reached():
    seen, rng = set(), np.random.default_rng(0)

    def routine(order, of_a, of_b, *rest):
        seen.add((order.value, of_a.value, of_b.value))

    for which, *orders in product(("", "a", "b", "both"), "CF", "CF", "CF"):
        a, b, c = (padded((3, 3), order, np.complex64, rng) for order in orders)
        functions, gemm = {("cblas", "complex64"): routine}, ROUTINES["gemm"]
        route = f"cblas+conjugate-{which}" if which else "cblas"
        call_blas(functions, gemm.parameters, gemm.arguments_for, (a, b, c, 1, 0), route)
    assert seen == set(product((101, 102), (111, 112, 113), (111, 112, 113)))


@pytest.mark.parametrize("symbol", ["", ":sgemm_"])
@pytest.mark.parametrize(("name", "bits"), [("netlib", 32), ("netlib64", 64)])
def test_integer_width_is_found_under_the_same_names(name, bits, symbol):
    assert f"{bits}-bit integers" in opened(blas(name) + symbol).description.note


def test_a_size_past_32_bits_is_not_cut_short():
    tall = np.empty((2**31, 0), np.float32)
    with pytest.raises(Inexpressible, match="32-bit integers"):
        opened(blas("netlib")).function(tall, tall[:0], tall, 1.0, 0.0)


def test_strides_that_blas_cannot_take_are_not_copied():
    a = np.ones((4, 4), np.float32)
    with pytest.raises(Inexpressible, match="leading dimension"):
        opened(blas("netlib")).function(a[::2, ::2], a[:2, :2], a[2:, 2:], 1.0, 0.0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cblas_dgemm", ("cblas", "d")),
        ("cblas_sgemm_64", ("cblas", "s")),
        ("scipy_cblas_sgemm64_", ("cblas", "s")),
        ("zgemm_", ("fortran", "z")),
        ("scipy_cgemm_64_", ("fortran", "c")),
        *((name, None) for name in ("sgemm", "bli_sgemm", "cblas_sbgemm", "cblas_sgemm_batch")),
    ],
)
def test_names(name, expected):
    routine = parse_symbol(name)
    assert (routine and (routine.interface, routine.letter)) == expected


def test_any_prefix_is_found(build):
    library = build(SMALL_BLAS, "-DNAME(plain)=acme_##plain", "-DINTEGER=long")
    report = run(library, "test_first_call", "test_routes")
    assert report.passed, report
    assert "called through acme_cblas_cgemm, acme_cgemm_" in report.notes


@pytest.mark.parametrize(
    ("fault", "route"),
    [("-DCONJUGATE=", "cblas+conjugate-"), ("-DFORTRAN_K(k)=(k==17?16:k)", "fortran")],
)
def test_a_fault_on_another_route_is_caught(build, fault, route):
    failure = first_failure(build(SMALL_BLAS, fault), "test_every_small_size", "test_routes")
    assert failure.case.route.startswith(route)


def test_a_format_with_one_interface_is_not_failed_for_lacking_the_other(build):
    library = build(SMALL_BLAS + "void dgemm_(void) {}", "-Dcgemm_=private_routine")
    assert first_failure(library, "test_routes", dtypes="c64") is None


def test_a_script_for_a_library_stands_alone_and_fails(build, tmp_path):
    report = run(build(SMALL_BLAS, "-DFORTRAN_K(k)=(k==17?16:k)"), "test_other_interfaces")
    assert kinds(report) == ["edge"]
    assert "route=fortran" in report.findings[0].rerun
    script = report.findings[0].script
    assert "ctypes.CDLL" in script and "import pytest_gemm" not in script
    failing = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert failing.returncode == 1, failing.stderr
    build(SMALL_BLAS)
    fixed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert fixed.returncode == 0, fixed.stderr


def test_routines_of_a_dependency_are_not_taken_for_its_own(build):
    source = "void cblas_sgemm(); void my_gemm(void) { cblas_sgemm(); }"
    with pytest.raises(UsageError, match=r"defines no CBLAS .*\(it has my_gemm\)"):
        opened(build(source, blas("netlib")))


def test_a_bare_name_is_left_to_the_loader():
    blas("gsl")
    assert "cblas_zgemm" in opened("libgslcblas.so.0").description.note


def test_a_format_with_no_routine_is_a_usage_error():
    with pytest.raises(UsageError, match="routines for float64, not for f32"):
        opened(blas("netlib") + ":dgemm_", dtypes="f32")


def test_a_bare_name_is_searched_like_a_path():
    blas("gsl")
    with pytest.raises(UsageError, match="did you mean 'cblas_sgemm'"):
        opened("libgslcblas.so.0:cblas_sgmm")
