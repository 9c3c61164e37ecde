"""The suite behaves like any other tests, in a project with settings of its own."""

import shlex
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest

EDGE = "gemm-suite/test_shapes.py::test_every_small_size[mine:edge-f32]"


@pytest.fixture(autouse=True)
def settings_of_its_own(project):
    project.pytester.makeini("""
        [pytest]
        testpaths = tests conformance
        filterwarnings = error
        addopts = --strict-markers
    """)
    project.pytester.makepyfile(
        **{
            "tests/test_own": "def test_own(): assert 1 + 1 == 2",
            "conformance/__init__": "",
            "conformance/test_shapes": "def test_theirs(): assert 2 + 2 == 4",
        }
    )


def test_a_typed_target_runs_the_suite_alone(project):
    result = project.quick("--gemm-impl=mine:right", "--collect-only", "-q")
    ids = [line for line in result.outlines if "::" in line]
    assert len(ids) > 10
    assert all(line.startswith("gemm-suite/") for line in ids)


@pytest.mark.parametrize("setting", ["gemm_impls=mine:right", "addopts=--gemm-impl=mine:right"])
def test_a_configured_target_runs_beside_the_projects_tests(project, setting):
    project.pytester.makeini(f"[pytest]\ntestpaths = tests conformance\n{setting}")
    project.quick("-k", "own or theirs or first_call").assert_outcomes(passed=3)
    only_theirs = project.quick("tests")
    only_theirs.assert_outcomes(passed=1)
    assert only_theirs.ret == 0


def test_k_selects_by_file_and_by_kernel(project):
    result = project.quick(
        "--gemm-impl=mine:right", "--gemm-impl=mine:blas", "-k", "test_empty.py and blas", "-v"
    )
    assert result.parseoutcomes()["passed"] == 1
    result.stdout.fnmatch_lines(["*test_empty_axes[[]mine:blas-f32] PASSED*"])


def test_x_then_lf_then_a_pasted_id(project):
    project.quick("--gemm-impl=mine:edge", "-x", "--junitxml=out.xml").assert_outcomes(
        passed=1, failed=1
    )
    (failure,) = ElementTree.parse(project.path / "out.xml").iter("failure")
    assert "edge: the last K % 8 products along K are dropped" in failure.text

    assert project.kernels["mine:edge"]["findings"][0]["tests"] == [EDGE]

    again = project.quick("--gemm-impl=mine:edge", "--lf")
    again.assert_outcomes(failed=1)
    again.stdout.fnmatch_lines([f"FAILED {EDGE.replace('[', '[[]')}*"])
    project.quick("--gemm-impl=mine:edge", EDGE).assert_outcomes(failed=1)


def test_lf_reruns_what_a_failed_first_call_kept_from_running(project):
    project.pytester.makepyfile(changing="def matmul(a, b): return None")
    assert project.quick("--gemm-impl=changing:matmul").ret == 1
    project.pytester.makepyfile(changing="from mine import edge as matmul")
    assert project.quick("--gemm-impl=changing:matmul", "--lf", "-x").ret == 1


def test_an_id_pasted_in_a_subfolder(project, monkeypatch):
    monkeypatch.chdir(project.path / "tests")
    target = "../mine.py:right"
    test = f"../gemm-suite/test_interface.py::test_first_call[{target}-f32]"
    project.quick(f"--gemm-impl={target}", test).assert_outcomes(passed=1)


def test_a_run_that_stops_early_passes_no_kernel(project):
    project.quick("--gemm-impl=mine:edge", "--gemm-impl=mine:right", "-x")
    assert [kernel["verdict"] for kernel in project.kernels.values()] == ["failed", "incomplete"]


def test_a_rerun_command_still_asks_for_the_layout_that_was_refused(project):
    project.quick("--gemm-impl=mine:dense_only", "--gemm-layout=row,col", "-k", "each_operand")
    (finding,) = project.kernels["mine:dense_only"]["findings"]
    project.quick(*shlex.split(finding["rerun"])[1:])
    assert project.kernels["mine:dense_only"]["findings"][0]["case"] == finding["case"]


@pytest.mark.collection
def test_the_thorough_level_searches_at_random(project):
    options = ("--gemm-level=thorough", "--gemm-budget=10000", "-k", "random_search", "-x")
    project.pytester.makepyfile(
        rare="def matmul(a, b): return a @ b + (len(a) % 29 == 23 and len(b) % 7 == 5)"
    )
    project.quick("--gemm-impl=rare:matmul", *options).assert_outcomes(failed=1)
    (kernel,) = project.kernels.values()
    m, _, k = kernel["findings"][0]["shape"]
    assert (kernel["level"], m % 29, k % 7) == ("thorough", 23, 5)


@pytest.fixture
def socket_worker(project):
    """The `--tx` of a server on loopback."""
    pytest.importorskip("xdist")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "{}:{}".format(*free.getsockname())
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Accept" in line for line in server.stdout)
            yield f"socket={address}//chdir={project.path}"
        finally:
            server.kill()


def test_xdist_gives_the_same_verdicts_in_one_report(project, socket_worker):
    targets = ("--gemm-impl=mine:right", "--gemm-impl=mine:edge")
    result = project.quick(
        *targets, "-d", "--tx=popen", f"--tx={socket_worker}", "--gemm-seed=random"
    )
    assert result.ret == 1
    result.stdout.fnmatch_lines(["mine:right [[]f32]  passed*", "*operands 24 bits*"])
    spread = project.kernels
    assert [finding["kind"] for finding in spread["mine:edge"]["findings"]] == ["edge"]

    project.quick(targets[0], f"--gemm-seed={project.report['seed']}")
    assert spread["mine:right"]["cases"] == project.kernels["mine:right"]["cases"]
