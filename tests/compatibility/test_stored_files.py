"""JSON reports, `xfail` tables, pytest-benchmark results and asv results that users have stored."""

import json
import re

import pytest

from pytest_gemm import check
from pytest_gemm.timing.asv import KernelBenchmarks
from tests.compatibility.json_fields import broken_fields, fields_of
from tests.compatibility.stored import stored_data
from tests.compatibility.user_project import faulty

QUICK = "--gemm-level=quick --gemm-dtype=f32 --gemm-in-process --gemm-report=report.json"
FIELDS = stored_data("report_fields")
# The cause that users have copied into `xfail`, for each typical bug.
CAUSES = {
    "interface:first-call": faulty.interface,
    "memory:1x1x2": faulty.memory,
    "state:after-other-data": faulty.state,
    "edge:1x1x9": faulty.edge,
    "edge:1x17x1": faulty.last_column,
    "size:1x1x16385": faulty.size,
    "empty:k-0": faulty.empty,
    "layout:a": faulty.layout,
    "scaling:beta": faulty.scaling,
    "precision:multiply": faulty.precision,
    "special-values:non-finite": faulty.special_values,
}


def test_the_json_report_of_a_correct_kernel(run, project):
    run(f"{QUICK} --gemm-impl=plain:blas --gemm-shape=9x8x40")
    assert broken_fields(FIELDS["pass"], fields_of(project.report)) == {}
    kernel = project.kernels["plain:blas"]
    assert (project.report["format"], kernel["verdict"]) == (1, "passed")
    assert {"to_finish", "finished", "untried_parameters", "counts"} <= kernel.keys()


def test_the_json_report_of_a_buggy_kernel(run, project):
    run(f"{QUICK} --gemm-impl=faulty:last_column --gemm-shape=20x24x3", exit_code=1)
    assert broken_fields(FIELDS["failure"], fields_of(project.report)) == {}
    kernel = project.kernels["faulty:last_column"]
    assert kernel["verdict"] == "failed"
    assert {"fails_at", "passes_at", "command"} <= kernel["findings"][0].keys()


@pytest.mark.parametrize("cause", CAUSES)
def test_a_typical_bug_keeps_its_cause(cause):
    report = check(CAUSES[cause], level="quick", dtypes="f32", in_process=True)
    assert [finding.cause for finding in report.findings] == [cause]


@pytest.mark.parametrize(
    ("kernel", "keyword"), [("with_a_test_pattern", "empty_axes"), ("with_a_cause", "small_size")]
)
def test_a_stored_xfail_table_still_matches(run, project, kernel, keyword):
    run(f"{QUICK} --gemm-impl={kernel} -k {keyword}")
    assert [test["status"] for test in project.kernels[kernel]["tests"]] == ["xfailed"]


@pytest.mark.filterwarnings("ignore:Benchmark machine_info is different")
def test_a_timed_run_is_compared_with_a_saved_one(run, project):
    saved = stored_data("saved_benchmarks")
    (project.path / "0001_saved.json").write_text(json.dumps(saved))
    output = run(
        f"{QUICK} --gemm-impl=plain:matmul --conv-impl=plain:conv --gemm-shape=8x4x2"
        " --conv-shape=mb1ic2ih4oc2kh3 --gemm-bench --gemm-bench-shapes=8x4x2,mb1ic2ih4oc2kh3"
        " --gemm-bench-baseline=numpy --gemm-bench-budget=600 --benchmark-max-time=0.01"
        " --benchmark-compare=0001_saved.json --benchmark-json=now.json"
    ).stdout.str()
    assert broken_fields(FIELDS["timed"], fields_of(project.report)) == {}

    benchmarks = json.loads((project.path / "now.json").read_text("utf-8"))["benchmarks"]
    by_name = {benchmark["fullname"]: benchmark for benchmark in benchmarks}
    for old in saved["benchmarks"]:
        new = by_name[old["fullname"]]
        for key in ("name", "group", "param", "params"):
            assert new[key] == old[key]
        for key in ("kernel", "operation", "dtype", "shape", "device", "operations", "bytes_moved"):
            assert new["extra_info"][key] == old["extra_info"][key]
        assert broken_fields(fields_of(old["extra_info"]), fields_of(new["extra_info"])) == {}
        assert f"benchmark '{old['group']}': 2 tests" in output
        assert re.search(rf"{re.escape(old['name'])} \(0001_", output)


def test_asv_results_keep_their_identity():
    """asv joins results by name and parameters, and drops the results of another version."""

    class Default(KernelBenchmarks):
        kernels = ["plain:matmul"]

    class Double(KernelBenchmarks):
        kernels = ["plain:matmul"]
        shapes = ["8x8x8", "16x4x2"]
        dtype = "f64"

    assert (Default.version, Double.version) == ("1", "1 f64")
    assert list(Default.param_names) == ["kernel", "shape"]
    assert list(map(list, Default.params)) == [["plain:matmul"], ["512x512x512"]]
    assert list(map(list, Double.params)) == [["plain:matmul"], ["8x8x8", "16x4x2"]]
    assert callable(Default.time_call)
    assert (Default.track_error.unit, Default.track_peak_memory.unit) == ("u·|A||B|", "bytes")
