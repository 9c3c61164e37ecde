"""`lu` and `cholesky`, held to SciPy's behaviour and to LAPACK's thresholds."""

import doctest
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

from benchmarks.residuals import THRESHOLD, cholesky_residual, lu_residual
from reference_kernels.solvers import cholesky, lu
from reference_kernels.systolic import tpu_v2

ROOT = Path(__file__).parents[3]
SIDES = [1, 2, 16, 17, 33, 100, 601]

both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])
both_solvers = pytest.mark.parametrize("solver", [lu, cholesky])
scipy_cholesky = partial(scipy.linalg.cholesky, lower=True)


def general(m, n, dtype="float64"):
    return np.random.default_rng([m, n]).standard_normal((m, n)).astype(dtype)


def definite(n, dtype="float64"):
    x = general(n, n + 2)
    return (x @ x.T).astype(dtype)


def factor_of(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("shape", [*zip(SIDES, SIDES, strict=True), (90, 37), (37, 700), (1, 5)])
def test_lu_gives_scipys_pivots_and_factors(shape):
    a = general(*shape)
    (factors, pivots), (scipy_factors, scipy_pivots) = lu(a), scipy.linalg.lu_factor(a)
    np.testing.assert_array_equal(pivots, scipy_pivots, strict=True)
    np.testing.assert_allclose(factors, scipy_factors, atol=1e-9, strict=True)


@both_dtypes
@pytest.mark.parametrize("n", SIDES)
def test_residuals_are_inside_lapacks_threshold(dtype, n):
    a, symmetric = general(n, n, dtype), definite(n, dtype)
    assert lu_residual(a, lu(a)) < THRESHOLD
    assert cholesky_residual(symmetric, cholesky(symmetric)) < THRESHOLD


@pytest.mark.parametrize("scale", [1e-290, 1, 1e290])
def test_ill_conditioned_and_extreme_matrices_keep_a_small_residual(scale):
    q, _ = np.linalg.qr(general(150, 150))
    a = q * np.logspace(0, -13, 150) @ q.T * scale
    assert lu_residual(a, lu(a)) < THRESHOLD
    assert cholesky_residual(a, cholesky(a)) < THRESHOLD


def test_a_subnormal_pivot_does_not_overflow():
    factors, _ = lu([[4e-320, 1], [2e-320, 1]])
    assert factors.tolist() == [[4e-320, 1], [0.5, 0.5]]


def test_a_bf16_product_shows_in_the_residual():
    a = definite(64, "float32") + 64 * np.eye(64, dtype="float32")
    assert lu_residual(a, lu(a, matmul=tpu_v2.matmul)) > THRESHOLD
    assert cholesky_residual(a, cholesky(a, matmul=tpu_v2.matmul)) > THRESHOLD


def test_cholesky_reads_only_the_lower_triangle():
    a = definite(300)
    spoiled = np.tril(a) + np.triu(general(300, 300), 1)
    np.testing.assert_allclose(cholesky(spoiled), scipy_cholesky(a), atol=1e-9)


@pytest.mark.parametrize(("solver", "cubes"), [(lu, 1 / 3), (cholesky, 1 / 6)])
def test_nearly_all_the_work_is_in_the_product(solver, cubes):
    n, multiplies = 1024, []

    def counting(a, b):
        multiplies.append(a.size * b.shape[1])
        return a @ b

    solver(general(n, n) + n * np.eye(n), matmul=counting)
    assert 0.97 < sum(multiplies) / (cubes * n**3) < 1.3


def dense_only(a, b):
    assert a.flags.c_contiguous and b.flags.c_contiguous
    return a @ b


def returns_nothing(a, b, c, alpha, beta):
    c[...] = alpha * a @ b + beta * c


def leaves_c_alone(a, b, c, alpha, beta):
    return alpha * a @ b + beta * c


@both_solvers
@pytest.mark.parametrize("matmul", [np.matmul, np.dot, dense_only, returns_nothing, leaves_c_alone])
def test_any_convention_of_matmul_serves(solver, matmul):
    a = definite(70)
    np.testing.assert_allclose(factor_of(solver(a, matmul=matmul)), factor_of(solver(a)), atol=1e-9)


@both_solvers
def test_any_layout_serves_and_is_left_as_it_was(solver):
    a = definite(80)
    a.flags.writeable = False
    for view in (a.T, a[::-2, ::-2], a.astype(">f8")):
        expected = factor_of(solver(view.tolist()))
        np.testing.assert_array_equal(factor_of(solver(view)), expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64", "float16", "float32"])
def test_the_dtype_is_the_one_scipy_chooses(dtype):
    a = np.array([[4, 2], [2, 5]], dtype)
    np.testing.assert_array_equal(lu(a)[0], scipy.linalg.lu_factor(a)[0], strict=True)
    np.testing.assert_array_equal(cholesky(a), scipy_cholesky(a), strict=True)


def test_empty_matrices():
    for shape in [(0, 0), (0, 3), (3, 0)]:
        factors, pivots = lu(np.empty(shape))
        assert (factors.shape, pivots.shape) == (shape, (0,))
    assert cholesky(np.empty((0, 0))).shape == (0, 0)


@pytest.mark.parametrize("column", [0, 20, 49])
def test_a_singular_matrix_is_factored_with_scipys_warning(column):
    a = general(50, 50)
    a[:, column] = 0
    with pytest.warns(scipy.linalg.LinAlgWarning) as caught:
        factors = lu(a)
        scipy.linalg.lu_factor(a)
    message, scipy_message = (str(warning.message) for warning in caught)
    assert message == scipy_message
    assert lu_residual(a, factors) < THRESHOLD


def test_the_warning_needs_no_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.linalg", None)
    with pytest.warns(RuntimeWarning, match="Diagonal number 2 is exactly zero"):
        lu(np.ones((2, 2)))


@pytest.mark.parametrize("place", [0, 20, 49])
@pytest.mark.parametrize("value", [0, -1])
def test_an_indefinite_matrix_raises_scipys_error(place, value):
    a = definite(50)
    a[place, place] = value
    with pytest.raises(scipy.linalg.LinAlgError, match=f"^{place + 1}-th leading minor"):
        cholesky(a)


@both_solvers
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"a": [[1, np.nan], [0, 1]]}, ValueError, "must not contain infs or NaNs"),
        ({"a": [[1, 0], [-np.inf, 1]]}, ValueError, "must not contain infs or NaNs"),
        ({"a": np.ones(3)}, ValueError, r"its shape is \(3,\)"),
        ({"a": [[1j]]}, TypeError, "real numbers of at most 64 bits, not complex128"),
        ({"matmul": "cpu.packed"}, TypeError, "must be a function, not str"),
        ({"matmul": lambda a, b: None}, ValueError, "it returned None"),
        ({"matmul": lambda a, b: (a @ b)[0]}, ValueError, r"it returned shape \(\d+,\)"),
    ],
)
def test_bad_arguments(solver, arguments, error, message):
    with pytest.raises(error, match=message):
        solver(**{"a": np.eye(40), **arguments})


def test_cholesky_needs_a_square():
    with pytest.raises(ValueError, match=r"square, but its shape is \(3, 2\)"):
        cholesky(np.ones((3, 2)))


def test_refinement_wins_back_what_tf32_loses(capsys):
    runpy.run_path(str(ROOT / "examples" / "refinement.py"), run_name="__main__")
    _, plain, narrow = np.loadtxt(capsys.readouterr().out.splitlines()[1:]).T
    assert narrow[0] > 50 * plain[0]
    assert narrow[-1] < 1e-15


def test_the_pages_examples_run():
    outcome = doctest.testfile(str(ROOT / "docs" / "solvers.md"), module_relative=False)
    assert outcome.attempted and not outcome.failed
