import shutil

import pytest

from pytest_gemm.kernels.kernel import Backend
from pytest_gemm.model.dtypes import parse_dtypes
from pytest_gemm.model.timing import Roofline, Timing
from pytest_gemm.report.timing_text import duration, figure, table
from pytest_gemm.timing import roofline
from pytest_gemm.timing.shape_sets import SETS, parse_choice
from tests.timing.jobs import job_for


def timing(operations, **more):
    return Timing("k", "gemm", "f32", "1x1x1", "cpu", "a CPU", operations, 10**9, 2.0, 0.1, **more)


def test_the_roof_is_bandwidth_at_low_intensity_and_the_peak_at_high():
    roof = Roofline(peak_gflops=100, bandwidth_gbs=10, method="")
    assert timing(2 * 10**9, roofline=roof).share_of_roofline == 1 / 20
    assert timing(50 * 10**9, roofline=roof).share_of_roofline == 25 / 100


def test_a_timing_survives_as_data_and_its_table_has_only_what_was_measured():
    measured = timing(10**9, roofline=Roofline(1, 1, ""), baseline="b", baseline_seconds=1.0)
    assert Timing.from_data(measured.to_data()) == measured
    headings, with_all, with_less = table([measured, timing(10**9)])
    assert headings[3:] == ["time", "spread", "GFLOP/s", "GB/s", "× baseline", "of roofline"]
    assert with_all[3:] == ["2.00 s", "10%", "0.500", "0.500", "0.500", "50%"]
    assert with_less[-2:] == ["–", "–"]


def test_figures_have_three_digits():
    values = (0.0001234, 9.996, 99.96, 51234.5)
    assert list(map(figure, values)) == ["0.000123", "10.0", "100", "51,234"]
    assert list(map(duration, (3e-7, 0.0123))) == ["0.300 µs", "12.3 ms"]


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_fma_loop_counts_twice_as_much_in_f32_as_in_f64():
    single, double = map(roofline.compiled_fma_loop, ("float32", "float64"))
    assert single(10) == 10 * single(1) == 20 * double(1) > 0


def test_with_no_compiler_the_peak_says_what_it_is(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "NumPy's best matmul rate" in roofline._of_cpu.__wrapped__("float32").method


def test_a_dtype_with_no_known_peak_has_no_roofline():
    assert roofline.roofline(Backend(), parse_dtypes("i8:i32")) is None


def test_every_set_parses():
    plan = job_for(lambda a, b: a @ b).plan
    listed = {str(shape) for shapes in plan.operation.shapes.timed().values() for shape in shapes}
    assert set(map(str, parse_choice(",".join(SETS)).shapes_for(plan))) == listed


def test_named_shapes_move_inside_the_declared_limits():
    plan = job_for(lambda a, b: a @ b, multiple_of=[48, 1, 1], max_shape=[480, 256, 256]).plan
    shapes = parse_choice(None).shapes_for(plan)
    assert list(map(str, shapes)) == ["96x64x64", "288x256x256", "480x256x256"]
