"""`--gemm-bench`, as a user runs it."""

from contextlib import suppress

import pytest

# Imported before pytester's snapshot of the modules, so that no run has to import them again.
import pytest_gemm.plugin.bench
import pytest_gemm.plugin.run
from pytest_gemm.timing.bench import Bench
from pytest_gemm.timing.sampling import Effort

with suppress(ImportError):  # matplotlib does not work once it has been imported twice.
    import matplotlib.backends.backend_svg  # noqa: F401

    import pytest_gemm.report.html_report  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:Not saving anything")

CORRECT = "def f(a, b): return a @ b\n"
RAGGED = """
def f(a, b):
    c = a @ b
    c[:, c.shape[1] // 4 * 4 :] = 0
    return c
"""
# A shape of the user's own makes the suite short. It is timed too.
SHORT = "--gemm-shape=8x8x8"


def test_a_correct_kernel_gets_a_row_for_each_shape(bench):
    run = bench(CORRECT, SHORT, shapes="4x6x10", worker=True)
    assert run.result.ret == 0
    assert [row["shape"] for row in run.timings] == ["4x6x10", "8x8x8"]
    timing, saved = run.timings[0], run.saved[0]
    assert timing["operations"] == 2 * 4 * 6 * 10
    assert timing["bytes_moved"] == 4 * (4 * 10 + 10 * 6 + 4 * 6)
    assert timing["seconds"] == pytest.approx(saved["stats"]["median"])
    assert timing["gflops"] == pytest.approx(480 / saved["stats"]["median"] / 1e9)
    assert timing["baseline"] == "numpy.matmul"
    assert saved["extra_info"] == timing
    assert saved["fullname"].startswith("gemm-suite/test_speed.py::test_speed[")
    assert saved["fullname"].endswith(":f-f32-4x6x10]")
    run.result.stdout.fnmatch_lines(["kernel * time * spread * GFLOP/s * × baseline * of roofline"])


TRIANGLE = """
def f(a, c, alpha, beta):
    lower = np.tri(len(a), dtype=bool)
    c[lower] = (alpha * (a @ a.T) + (beta * c if beta else 0))[lower]
"""


@pytest.mark.parametrize(
    ("source", "key", "shape", "multiply_adds", "elements"),
    [
        ("def f(a, x): return a @ x", "op=gemv", "6x1x4", 24, 24 + 4 + 6),
        ("def f(a): return a @ a.T", "op=syrk", "6x6x4", 36 * 4, 24 + 36),
        (TRIANGLE, "triangle=lower", "6x6x4", 21 * 4, 24 + 21),
        ("def f(q, k): return q @ k.mT", "einsum=bqd,bkd->bqk", "2x3x4x5:bqdk", 120, 24 + 40 + 30),
        ("def f(a, b, residual): return a @ b + residual", "op=gemm", "2x3x4", 24, 8 + 12 + 6 + 6),
    ],
    ids=["gemv", "syrk", "triangle", "einsum", "residual"],
)
def test_each_operation_is_credited_with_its_own_work(
    bench, pytester, source, key, shape, multiply_adds, elements
):
    pytest.importorskip("jinja2")
    pytest.importorskip("matplotlib")
    options = f"--gemm-declare={key}", f"--gemm-shape={shape}", "--gemm-report=report.html"
    run = bench(source, *options, shapes=shape)
    assert run.result.ret == 0
    (timing,) = run.timings
    assert (timing["shape"], timing["baseline"]) == (shape, "numpy.matmul")
    assert (timing["operations"], timing["bytes_moved"]) == (2 * multiply_adds, 4 * elements)
    assert f"<td>{shape}</td>" in (pytester.path / "report.html").read_text("utf-8")


def test_a_convolution_is_timed_against_im2col(bench):
    source = """
    def f(x, w):
        windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
        return np.einsum("nchwrs,kcrs->nkhw", windows, w)
    """
    run = bench(source, "--conv-shape=mb1ic2ih5oc4kh3", shapes=None, flag="conv")
    (timing,) = run.timings
    assert timing["operations"] == 2 * (4 * 3 * 3) * (2 * 3 * 3)
    assert timing["baseline"] == "im2col on numpy.matmul"


@pytest.mark.parametrize(
    "options",
    [[], ["-k", "test_speed"], ["--benchmark-only"], ["--gemm-declare=xfail=test_:known"]],
    ids=["whole", "deselected", "skipped", "xfailed"],
)
def test_a_kernel_that_is_correct_only_at_the_timed_shape_gets_no_figure(bench, options):
    run = bench(RAGGED, "--gemm-declare=max_shape=8,8,8", "--gemm-declare=layouts=row", *options)
    assert not run.timings and not run.saved
    assert "timings withdrawn:" in run.output and "GFLOP/s" not in run.output
    assert run.result.ret == 1 or "xfail" in options[0]


def test_figures_are_withdrawn_when_a_larger_shape_is_wrong(bench):
    source = "def f(a, b): return a @ b + (a.shape[0] == 12)"
    run = bench(source, SHORT, shapes="12x12x12")
    assert run.result.ret == 1
    assert "test_speed[" in run.output and "-12x12x12]" in run.output
    assert not run.timings and not run.saved and "GFLOP/s" not in run.output


def test_a_kernel_that_stops_working_when_timed_fails(bench):
    source = """
    import sys
    calls = 0
    def f(a, b, out):
        global calls
        calls += "pytest" in sys.modules
        if calls < 3:
            np.matmul(a, b, out=out)
    """
    run = bench(source, SHORT, worker=True)
    ((finding,),) = (kernel["findings"] for kernel in run.kernels.values())
    assert run.result.ret == 1 and finding["kind"] == "state"
    assert "--gemm-bench-shapes=8x8x8" in finding["rerun"]
    assert not run.timings and not run.saved


def test_a_slow_kernel_leaves_out_named_shapes_but_not_its_users_own(bench):
    run = bench(CORRECT, SHORT, "--gemm-bench-budget=0", shapes="square")
    assert run.result.ret == 0
    assert [row["shape"] for row in run.timings] == ["8x8x8"]
    assert "too slow for --gemm-bench-budget" in run.output


def test_a_wrong_baseline_gives_no_ratio(bench):
    source = CORRECT + "import pytest_gemm\n@pytest_gemm.kernel(dtypes=['f32'], shapes=['8x8x8'])\n"
    source += "def g(a, b): return 0 * (a @ b)"
    run = bench(source, SHORT, "--gemm-bench-baseline=KERNEL:g")
    assert run.timings[0]["speed_against_baseline"] is None
    run.result.stdout.fnmatch_lines(["no baseline: *:g fails *"])


def test_any_correct_target_can_be_the_baseline(bench):
    source = f"import pytest_gemm\n@pytest_gemm.kernel(dtypes=['f64'], shapes=['8x8x8'])\n{CORRECT}"
    (timing,) = bench(source, "--gemm-bench-baseline=KERNEL:f").timings
    assert timing["baseline"].endswith(":f in f64")
    assert timing["speed_against_baseline"] == timing["baseline_seconds"] / timing["seconds"]


def test_simulated_figures_are_labelled(bench):
    source = CORRECT + "f.simulated = lambda a, b: {'cycles': 1000 * len(a), 'utilisation': 0.25}"
    run = bench(source, SHORT)
    run.result.stdout.fnmatch_lines(["*simulated cycles  simulated utilisation", "* 8,000 * 25%"])


def test_an_emulated_kernel_is_verified_and_never_timed(pytester):
    result = pytester.runpytest_inprocess(
        "--gemm-impl=gpu.naive", "--gemm-device=emulated", "--gemm-bench", SHORT
    )
    if "cannot run here" in result.stderr.str():
        pytest.skip("the emulator cannot run here")
    assert result.ret == 0 and "GFLOP/s" not in result.stdout.str()
    result.stdout.fnmatch_lines(["*bank conflicts*", "gpu.naive ?f32? * 8x8x8 * 640 *"])


def test_a_shapes_share_of_the_budget_shortens_its_timing_and_never_lengthens_it():
    timer = Bench({}, Effort(seconds=1), budget=5, baseline=None)
    assert [timer._effort_within(share).seconds for share in (-1, 3, 60)] == [0.02, 0.5, 1]


def test_nothing_is_timed_under_xdist(bench, pytester):
    pytest.importorskip("xdist")
    run = bench(CORRECT, SHORT, "-n1", run=pytester.runpytest_subprocess)
    assert run.result.ret == 0 and not run.timings
    assert "nothing was timed: pytest-benchmark is disabled" in run.output


def test_a_saved_run_can_be_compared_with(bench):
    bench(CORRECT, SHORT, "--benchmark-save=before")
    run = bench(CORRECT, SHORT, "--benchmark-compare")
    assert "8x8x8] (0001_before)" in run.output and "8x8x8] (NOW)" in run.output


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--gemm-bench-shapes=sqare", "did you mean 'square'"),
        ("--gemm-bench-shapes=", "unknown set of shapes"),
        ("--gemm-bench-shapes=8x8", "MxNxK"),
        ("--gemm-bench-shapes=9000000x9000000x8", "too large"),
        ("--gemm-bench-budget=soon", "number of seconds"),
        ("--gemm-bench-baseline=numpy:matmull", "did you mean 'matmul'"),
        ("--gemm-bench-baseline=cpu.*", "name one"),
        ("--gemm-case=data=ones", "--gemm-case runs one case"),
    ],
)
def test_bad_options_are_refused(bench, option, message):
    result = bench(CORRECT, option).result
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()


def test_its_options_need_it(pytester):
    result = pytester.runpytest_inprocess("--gemm-impl=numpy:matmul", "--gemm-bench-shapes=square")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "does nothing without --gemm-bench" in result.stderr.str()
