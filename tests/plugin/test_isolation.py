"""Whatever a kernel does to its process, and whatever is done to pytest, nothing is left behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.project import WITHOUT

TWO_TESTS = ("-k", "every_small_size or empty_axes")


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("segfaults", "crash", "SIGSEGV"),
        ("exits", "crash", "exit code 3"),
        ("hangs", "hang", "does not return"),
    ],
)
def test_a_dead_worker_is_one_failed_test(project, name, kind, words):
    result = project.quick(f"--gemm-impl=mine:{name}", "--gemm-timeout=2", *TWO_TESTS)
    assert (result.parseoutcomes()["failed"], result.parseoutcomes()["passed"]) == (1, 1)
    (finding,) = project.kernels[f"mine:{name}"]["findings"]
    assert (finding["kind"], finding["shape"][0]) == (kind, 9)
    assert words in finding["message"]


def test_a_crash_at_import_leaves_the_other_kernels_to_run(project):
    project.pytester.makepyfile(fatal="import os; print('no licence'); os.abort()", typo="def f(:")
    targets = [f"--gemm-impl={name}" for name in ("fatal:f", "typo:f", "mine:right")]
    result = project.quick(*targets, "-k", "loads or first_call")
    assert (result.parseoutcomes()["failed"], result.parseoutcomes()["passed"]) == (2, 1)
    result.stdout.fnmatch_lines(
        ["*on import, it crashes with SIGABRT*", "*no licence*", "*SyntaxError*"]
    )


def _is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def _eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_stopping_pytest_ends_the_worker_and_its_children(project, how):
    project.pytester.makepyfile(
        parent="""
        import os, pathlib, subprocess, sys, time

        def matmul(a, b):
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
            pathlib.Path("new").write_text(f"{os.getpid()} {child.pid}")
            os.rename("new", "pids")
            time.sleep(120)
        """
    )
    scratch = project.pytester.mkdir("scratch")
    command = [sys.executable, "-m", "pytest", *WITHOUT, "--gemm-impl=parent:matmul"]
    with subprocess.Popen(
        command,
        env={**os.environ, "TMPDIR": str(scratch)},
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as run:
        assert _eventually((project.path / "pids").exists)
        pids = (project.path / "pids").read_text().split()
        assert "/dev/shm" not in Path(f"/proc/{pids[0]}/maps").read_text()
        run.send_signal(how)
        assert run.wait(60) == (2 if how == signal.SIGINT else -how)
    assert _eventually(lambda: not any(map(_is_alive, pids)))
    assert list(scratch.iterdir()) == []
