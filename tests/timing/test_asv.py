"""The base classes, driven by asv's own runner. `benchmarks/asv_gate.py` covers the commands."""

import json
import math
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from pytest_gemm.model.errors import UsageError
from pytest_gemm.timing import history
from pytest_gemm.timing.asv import KernelBenchmarks, SimulatorBenchmarks
from pytest_gemm.timing.workload import WrongWhenTimed

discovery = pytest.importorskip("asv_runner.discovery")

ROOT = Path(__file__).parents[2]
SHAPE = "16x32x8"


def correct(a, b):
    return a @ b


def ragged(a, b):
    c = a @ b
    c[:, c.shape[1] // 4 * 4 :] = 0
    return c


correct.simulated = lambda a, b: {"cycles": len(a), "utilisation": 0.75}


def benchmarks_of(kernel, base=KernelBenchmarks, **attributes):
    usual = {"shapes": [SHAPE], "dtype": "f32", "declaration": {"shapes": [SHAPE, "3x5x2"]}}
    return type("Mine", (base,), {"kernels": [kernel], **usual, **attributes})


def test_another_dtype_starts_another_history():
    versions = [benchmarks_of("cpu.blas", dtype=name).version for name in (None, "f32", "f64")]
    assert versions == ["1", "1 f32", "1 f64"]
    assert benchmarks_of("cpu.blas", version="mine").version == "mine"


def run(benchmarks, name, folder):
    """Run a benchmark as asv does in its own process. Return NaN if it is skipped."""
    module = sys.modules[__name__]
    benchmark = discovery._get_benchmark(name, module, benchmarks, getattr(benchmarks, name))
    benchmark.set_param_idx(0)
    benchmark.set_cache(str(folder))
    try:
        return math.nan if benchmark.do_setup() else benchmark.do_run()
    finally:
        benchmark.do_teardown()


def test_a_correct_kernel_is_verified_once_and_has_every_figure(tmp_path, monkeypatch):
    mine = benchmarks_of(f"{__name__}:correct", SimulatorBenchmarks, repeat=3, warmup_time=0)
    assert len(run(mine, "time_call", tmp_path)["samples"]) == 3
    monkeypatch.delattr(history, "_examine")
    assert 16 * 32 * 4 <= run(mine, "track_peak_memory", tmp_path) < 2**16
    assert 0 < run(mine, "track_error", tmp_path) < 8
    assert run(mine, "track_simulated_cycles", tmp_path) == 16
    assert run(mine, "track_simulated_idle", tmp_path) == 25

    instance = mine()
    instance.setup(str(tmp_path), mine.kernels[0], SHAPE)
    instance.time_call(str(tmp_path), mine.kernels[0], SHAPE)
    instance._workload._returned[0, 0] += 1
    with pytest.raises(WrongWhenTimed):
        instance.teardown(str(tmp_path), mine.kernels[0], SHAPE)


def test_a_kernel_that_is_correct_only_at_the_timed_shape_fails_them_all(tmp_path, monkeypatch):
    # Diagnosis would start one worker after another.
    monkeypatch.setattr(history, "Settings", partial(history.Settings, in_process=True))
    mine = benchmarks_of(f"{__name__}:ragged")
    for name in ("time_call", "track_peak_memory", "track_error"):
        with pytest.raises(history.Unverified, match="ragged"):
            run(mine, name, tmp_path)


@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        ("import no_such_dependency", "fails"),
        ("raise NotImplementedError", "fails"),
        ("import pytest_gemm; raise pytest_gemm.Unavailable('no GPU was found')", "is skipped"),
    ],
)
def test_only_an_absent_device_is_skipped(tmp_path, source, outcome):
    (tmp_path / "mine.py").write_text(source)
    mine = benchmarks_of(f"{tmp_path / 'mine.py'}:f")
    if outcome == "is skipped":
        assert math.isnan(run(mine, "track_error", tmp_path))
    else:
        with pytest.raises(history.UsageError if "no_such" in source else history.Unverified):
            run(mine, "track_error", tmp_path)


def test_an_unknown_name_is_an_error_unless_it_may_be_missing(tmp_path):
    with pytest.raises(UsageError, match="unknown kernel"):
        run(benchmarks_of("not.yet"), "track_error", tmp_path)
    later = benchmarks_of("not.yet", skip_unregistered=True)
    assert math.isnan(run(later, "track_error", tmp_path))


def test_a_shape_is_read_by_the_kernels_own_operation(tmp_path):
    shape, keys = "2x3x4x5:bmkn", {"einsum": "bmk,bkn->bmn"}
    mine = benchmarks_of("numpy:matmul", shapes=[shape], declaration=keys | {"shapes": [shape]})
    assert 0 < run(mine, "track_error", tmp_path) < 8


def test_kernels_must_be_a_list():
    with pytest.raises(TypeError, match="list of strings"):
        benchmarks_of("", kernels="cpu.naive")


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("benchmarks/history", "ladders.Systolic.track_simulated_cycles"),
        ("examples/tracked/benchmarks", "kernels.Blocked.time_call"),
    ],
)
def test_asv_finds_the_benchmarks_without_pytest_or_torch(folder, expected):
    script = (
        "import sys; sys.modules.update(pytest=None, torch=None)\n"
        "from asv_runner.discovery import list_benchmarks\n"
        "list_benchmarks(sys.argv[1], sys.stdout)"
    )
    found = subprocess.check_output([sys.executable, "-P", "-c", script, ROOT / folder], text=True)
    assert f'"name": "{expected}"' in found
    assert "KernelBenchmarks." not in found and "SimulatorBenchmarks." not in found


SQUARE_ONLY = """
def matmul(a, b):
    assert a.shape == b.shape and len(a) == len(a.T)
    return a @ b
"""
DECLARED = """
[tool.pytest-gemm.kernels.mine]
target = "{target}"
shapes = ["4x4x4"]
"""


def asv_environment(folder, monkeypatch, repo_subdir=None):
    """Lay out what asv leaves once it has installed a commit, and return the package's checkout."""
    environment, scratch = folder / ".asv/env/0123", folder.with_name(f"{folder.name}-scratch")
    package = environment / "project" / (repo_subdir or "")
    for path in (package, scratch):
        path.mkdir(parents=True)
    record = {"commit_hash": "0" * 40, "install_checksum": [repo_subdir, 600, "mine"]}
    (environment / "asv-install-status.json").write_text(json.dumps(record))
    monkeypatch.setenv("ASV_ENV_DIR", str(environment))
    monkeypatch.chdir(scratch)
    return package


@pytest.mark.parametrize(
    ("repo_subdir", "target"), [(None, "square_only:matmul"), ("python", "kernel.py:matmul")]
)
def test_a_built_commit_is_declared_by_its_own_pyproject(
    tmp_path, monkeypatch, repo_subdir, target
):
    package = asv_environment(tmp_path, monkeypatch, repo_subdir)
    (package / "pyproject.toml").write_text(DECLARED.format(target=target))
    (package / "kernel.py").write_text(SQUARE_ONLY)
    (package / "square_only.py").write_text("raise ImportError('this copy was never built')")
    (tmp_path / "square_only.py").write_text(SQUARE_ONLY)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])  # as if it were installed
    mine = benchmarks_of("mine", shapes=["4x4x4"], declaration={})
    assert 0 < run(mine, "track_error", tmp_path) < 8


def test_the_working_tree_does_not_declare_an_older_commit(tmp_path, monkeypatch):
    asv_environment(tmp_path, monkeypatch)
    (tmp_path / "pyproject.toml").write_text(DECLARED.format(target="numpy:matmul"))
    with pytest.raises(UsageError, match="unknown kernel 'mine'"):
        run(benchmarks_of("mine"), "track_error", tmp_path)
