import json

import pytest

from benchmarks.gpu_run import installation, steps
from benchmarks.gpu_run.speeds import SQUARE, table
from pytest_gemm.model.timing import Timing


def bench(kernel, dtype, seconds, shape=SQUARE):
    timing = Timing(kernel, "gemm", dtype, shape, "cuda", "a GPU", 2 * 4096**3, 1, seconds, 0)
    return {kernel: {"kernels": [{"timings": [timing.to_data()]}]}}


def test_each_kernel_is_compared_with_its_library_and_the_best_has_the_target():
    runs = bench("gpu.naive", "f32", 8) | bench("gpu.warp_tiled", "f32", 2)
    runs |= bench("gpu.conv", "f32", 0.1, "mb1ic1ih1oc1kh1") | bench("gpu.cublas", "f32", 1)
    runs |= bench("gpu.pipelined", "bf16:f32", 1)
    _, _, *rows = table({"hardware": "a GPU", "bench": runs, "bf16_seconds": 0.25})
    assert rows == [
        "| `gpu.naive` | f32 | 17 | 12% |  |",
        "| `gpu.warp_tiled` | f32 | 69 | 50% | 90% |",
        "| `gpu.pipelined` | bf16:f32 | 137 | 25% | 60% |",
    ]


def test_an_installation_that_is_not_of_this_tree_is_refused(tmp_path, monkeypatch):
    installation.verify()
    (tmp_path / "pytest_gemm").mkdir()
    (tmp_path / "pytest_gemm" / "__init__.py").write_text("edited = True")
    (project := tmp_path / "pyproject.toml").write_text("project.dependencies = []")
    monkeypatch.setattr(installation, "ROOT", tmp_path)
    with pytest.raises(installation.NotReady, match=r"__init__\.py is not this tree's"):
        installation.verify()
    project.write_text("project.dependencies = ['pytest>=99', 'absent>=1', 'numpy>=2.0']")
    with pytest.raises(installation.NotReady, match="too old: pytest>=99, absent>=1;"):
        installation.verify()


def test_a_step_that_checks_nothing_is_a_problem_with_the_real_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:gemm")
    output = tmp_path / "results.json"
    steps.Run(output, 60, "gpu.naive", is_emulated=True).do("suite")
    steps.Run(output, 0, "gpu.naive", is_emulated=True).do("faults")
    problems = json.loads(output.read_text())["problems"]
    assert "unrecognized arguments: --gemm-report" in problems["suite"][0]
    assert "no time was left" in problems["faults"][0]
