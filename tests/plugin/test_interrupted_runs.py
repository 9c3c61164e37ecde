"""However a run ends, its findings are kept, and no earlier report can be mistaken for its own."""

import json
import signal
import subprocess
import sys
import time

import pytest

# This kernel has a bug, and then waits in a later test until it is stopped.
WAITS = """
import pathlib, time
import numpy as np

def matmul(a, b):
    if np.isinf(a).any():
        pathlib.Path("waiting").touch()
        time.sleep(600)
    return a @ b + (len(b) == 0)
"""
EARLIER = '{"kernels": [{"verdict": "passed"}]}'


def stopped(project, number, *options):
    project.pytester.makepyfile(waits=WAITS)
    for name in ("report.json", "junit.xml"):
        (project.path / name).write_text(EARLIER)
    command = [sys.executable, "-m", "pytest", "--gemm-impl=waits:matmul", "--gemm-level=quick"]
    command += ["--gemm-report=report.json", "--junitxml=junit.xml", "--gemm-timeout=500"]
    command += ["-k", "empty_axes or nan_and_infinity", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while not (project.path / "waiting").exists():
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(1.5)  # under xdist, the earlier test's report may still be on its way
        process.send_signal(number)
        return process.communicate(timeout=120)[0], process.returncode


@pytest.mark.parametrize("options", [(), ("-n", "1")])
def test_sigterm_is_taken_as_ctrl_c(project, options):
    output, code = stopped(project, signal.SIGTERM, *options)
    assert code == pytest.ExitCode.INTERRUPTED
    assert "empty: an empty sum does not give 0" in output
    assert project.kernels["waits:matmul"]["findings"][0]["kind"] == "empty"
    assert 'failures="1"' in (project.path / "junit.xml").read_text()


def test_after_sigkill_no_earlier_report_is_left(project):
    stopped(project, signal.SIGKILL)
    assert not (project.path / "report.json").exists()
    assert not (project.path / "junit.xml").exists()


def test_a_link_is_written_through(project):
    real, link = project.path / "real.json", project.path / "report.json"
    real.write_text(EARLIER)
    link.symlink_to(real)
    project.quick("--gemm-impl=mine:right", "-k", "first_call")
    assert link.is_symlink()
    assert json.loads(real.read_text())["format"] == 1


@pytest.mark.parametrize(
    "mistake", ["--gemm-shapes=gone.csv", "--gemm-level=quik", "--gemm-impl=mine:rihgt"]
)
def test_a_mistyped_option_leaves_the_file_at_the_reports_path(project, mistake):
    (project.path / "report.json").write_text(EARLIER)
    assert project.run("--gemm-impl=mine:right", mistake, "--gemm-report=report.json").ret == 4
    assert (project.path / "report.json").read_text() == EARLIER


def test_what_a_link_leads_to_is_not_deleted(project):
    log, link = project.path / "log.txt", project.path / "junit.xml"
    with log.open("w+") as held:
        link.symlink_to(log)
        project.quick("--gemm-impl=mine:right", "-k", "first_call", "--junitxml=junit.xml")
        assert "testsuite" in held.read()


def test_a_failure_is_kept_when_its_diagnosis_is_interrupted(project):
    project.pytester.makepyfile(
        slow="""
        import os, signal, time

        def matmul(a, b):
            if len(b) == 9 and os.path.exists("failed"):
                os.kill(os.getppid(), signal.SIGTERM)
                time.sleep(600)
            if len(b) == 9:
                open("failed", "w").close()
            return a @ b + (len(b) == 9)
        """
    )
    options = ("--gemm-impl=slow:matmul", "--gemm-level=quick", "--gemm-report=report.json")
    assert project.pytester.runpytest_subprocess(*options).ret == pytest.ExitCode.INTERRUPTED
    (finding,) = project.kernels["slow:matmul"]["findings"]
    assert finding["shape"][2] == 9
