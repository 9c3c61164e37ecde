"""The fixtures, in a user's own tests."""

import pytest


@pytest.fixture
def run_tests(project):
    def run(source, *arguments):
        project.pytester.makepyfile(test_own="import numpy as np, pytest\n" + source)
        return project.run("test_own.py", *arguments)

    return run


def test_all_fixtures_together_run_some_hundreds_of_times(run_tests):
    result = run_tests(
        """
def test_product(gemm_case, gemm_shape, gemm_layout, gemm_strides, gemm_dtype, gemm_device):
    a = gemm_device.to_numpy(gemm_case.a)
    assert (a.shape, a.dtype) == ((gemm_shape.m, gemm_shape.k), gemm_dtype.input)
    if min(a.shape) > 1 and gemm_device.name == "cpu":
        inner = a.strides[gemm_layout == "row"] // a.itemsize
        assert inner == {"strided": 2, "reversed": -1}.get(gemm_strides, 1)
        assert (0 in a.strides) == (gemm_strides == "broadcast")
        assert a.flags.forc == (gemm_strides == "dense")
    c = gemm_case.a @ gemm_case.b
    gemm_case.check(c)
    assert np.array_equal(gemm_device.to_numpy(c), gemm_case.expected)
    with pytest.raises(AssertionError, match="wrong at"):
        gemm_case.check(c + 1)
""",
        "-v",
    )
    outcomes = result.parseoutcomes()
    assert result.ret == 0
    assert outcomes["passed"] >= 100
    assert outcomes["passed"] + outcomes.get("skipped", 0) < 1000
    result.stdout.fnmatch_lines(["*test_product[[]5x3x7-col-padded-f64-cpu] PASSED*"])


def test_marks_and_options_narrow_them(run_tests):
    source = """
@pytest.mark.gemm(dtypes=["bf16:f32", "f16"], layouts="col", multiple_of=(8, 8, 8), device="cpu")
def test_narrow(gemm_shape, gemm_layout, gemm_strides, gemm_dtype, gemm_device):
    assert all(size % 8 == 0 for size in gemm_shape)
    assert (gemm_layout, gemm_strides, gemm_device.name) == ("col", "dense", "cpu")
    assert (gemm_dtype.input.name, gemm_dtype.output.name) == ("bfloat16", "float32")
"""
    run_tests(source, "--gemm-dtype=bf16:f32").assert_outcomes(passed=5)
    run_tests(source, "--gemm-dtype=bf16:f32", "--gemm-shape=8x16x24").assert_outcomes(passed=1)


def test_a_test_can_give_its_own_values(run_tests):
    run_tests("""
@pytest.mark.gemm(layouts="row", device="cpu")
@pytest.mark.parametrize("gemm_shape", [(2, 3, 4)])
@pytest.mark.parametrize("gemm_dtype", ["i8:i32"])
def test_mine(gemm_case):
    gemm_case.check(gemm_case.a.astype(np.int32) @ gemm_case.b)
    with pytest.raises(AssertionError, match="is in i8, where i32 is required"):
        gemm_case.check(gemm_case.a @ gemm_case.b)
""").assert_outcomes(passed=1)


def test_a_bad_mark_names_the_key(run_tests):
    result = run_tests("@pytest.mark.gemm(layout='row')\ndef test_x(gemm_shape): assert gemm_shape")
    result.stdout.fnmatch_lines(["*did you mean 'layouts'?"])


KERNEL_TEST = """
@pytest.mark.gemm(dtypes="f32", device="cpu")
def test_kernel(gemm_kernel, gemm_case):
    gemm_case.check(gemm_kernel(gemm_case.a, gemm_case.b))
"""


def test_the_kernel_fixture_skips_with_no_target(run_tests):
    result = run_tests(KERNEL_TEST, "-rs")
    assert result.parseoutcomes() == {"skipped": 60}
    result.stdout.fnmatch_lines(["*name one with --gemm-impl*"])


def test_the_kernel_fixture_hides_each_convention(run_tests):
    targets = [f"--gemm-impl=mine:{name}" for name in ("right", "in_place", "blas")]
    run_tests(KERNEL_TEST, *targets).assert_outcomes(passed=180)


def test_the_kernel_fixture_skips_refusals_and_fails_bugs(run_tests, project):
    targets = ("--gemm-impl=mine:dense_only", "--gemm-impl=mine:edge")
    assert run_tests(KERNEL_TEST, *targets, "--gemm-report=report.json").ret == 1
    refusing, wrong = project.kernels.values()
    assert (refusing["verdict"], wrong["verdict"]) == ("passed", "failed")
    assert refusing["cases"]["refused"] > refusing["cases"]["run"] >= 6


def test_a_failure_in_a_fixture_fails_the_kernel(run_tests, project):
    source = """
@pytest.fixture
def checked(gemm_kernel):
    ones = np.ones((9, 9), np.float32)
    assert (gemm_kernel(ones, ones) == 9).all()

def test_it(checked): ...
"""
    run_tests(source, "--gemm-impl=mine:edge", "--gemm-report=report.json")
    assert project.kernels["mine:edge"]["verdict"] == "failed"


def test_the_convolution_fixtures_convert_tensor_orders(run_tests, project):
    project.pytester.makepyfile(
        nhwc="""
        import numpy as np, pytest_gemm
        from numpy.lib.stride_tricks import sliding_window_view

        @pytest_gemm.kernel(order="NHWC", filter_order="HWIO", flip=True)
        def conv(x, w, stride, padding):
            x = np.pad(x, [(0, 0), *[(side, side) for side in padding], (0, 0)])
            windows = sliding_window_view(x, w.shape[:2], (1, 2))[:, :: stride[0], :: stride[1]]
            return np.einsum("nhwcrs,rsck->nhwk", windows, w[::-1, ::-1])
        """
    )
    source = """
@pytest.mark.gemm(dtypes="f32", layouts="row", device="cpu")
def test_conv(conv_kernel, conv_case):
    conv_case.check(conv_kernel(conv_case.a, conv_case.b, **conv_case.parameters))
"""
    # The two shapes with groups are outside what the kernel takes.
    run_tests(source, "--conv-impl=nhwc:conv").assert_outcomes(passed=4, skipped=2)


def test_the_kernel_fixtures_keep_to_what_the_suite_would_run(run_tests, project):
    project.pytester.makepyfile(
        fussy="""
        import numpy as np, pytest_gemm

        def conv(x, w, bias):
            return np.einsum("nchw,kc->nkhw", x, w[:, :, 0, 0]) + bias[:, None, None]

        @pytest_gemm.kernel(alignment=64, layouts="row,padded")
        def matmul(a, b):
            assert a.flags.c_contiguous or a.strides[0] % 64 == 0
            return a @ b
        """
    )
    source = """
def test_a_required_bias_is_zero(conv_kernel):
    assert (conv_kernel(np.ones((1, 2, 3, 3), "f"), np.ones((4, 2, 1, 1), "f")) == 2).all()

@pytest.mark.parametrize("pitch", [16, 17])
def test_padded_rows(gemm_kernel, pitch):
    assert (gemm_kernel(np.ones((3, pitch), "f")[:, :5], np.ones((5, 2), "f")) == 5).all()
"""
    targets = ("--conv-impl=fussy:conv", "--gemm-impl=fussy:matmul")
    run_tests(source, *targets).assert_outcomes(passed=2, skipped=1)
