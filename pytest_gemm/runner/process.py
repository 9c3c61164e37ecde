"""Starts the worker process, exchanges messages with it, and reports how it crashed or hung.

This module does not import NumPy, so that the worker can start while the parent is still importing.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import wait
from typing import Any, ClassVar

from pytest_gemm.model.errors import MachineError, refused
from pytest_gemm.model.symptom import EXIT, KILL, Sign, Symptom
from pytest_gemm.runner.channel import Channel, unnamed_file

LOST_CHANNEL = 117  # the exit code of a worker whose socket was closed
FRESH_BYTE = 0x7F  # glibc's malloc fills memory with it, which exposes uninitialised reads.

_ENVIRONMENT = {
    "GLIBC_TUNABLES": f"glibc.malloc.tcache_count=0:glibc.malloc.perturb={FRESH_BYTE ^ 0xFF}"
    # Freed memory is kept, since fresh pages can cost more than the product that fills them.
    f":glibc.malloc.mmap_threshold={2**25}:glibc.malloc.trim_threshold={2**27}",
    # Idle threads would spin on cores that the parent needs for the reference result.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    "OMP_WAIT_POLICY": "PASSIVE",
    # JAX would take three quarters of a GPU, which other workers share.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
_KEPT_OUTPUT = 2**14  # bytes; a kernel may print without end
_SHOWN_LINES = 8
_EXIT_SECONDS = 1.0

_BOOT = """\
import gc, json, sys
gc.disable()
sys.path[:] = json.loads(sys.argv[1])
from pytest_gemm.runner.serve import serve
serve(*map(int, sys.argv[2:]))
"""


class Process:
    """A new Python interpreter that runs `serve`.

    It is never forked, since a forked child hangs once torch, JAX or a threaded BLAS has run.
    """

    _ahead: ClassVar["Process | None"] = None

    @classmethod
    def start_ahead(cls) -> None:
        """Start a process early, for `take` to return."""
        import_module("threadpoolctl")  # It changes the environment, so it has to come first.
        with suppress(MachineError):  # `take` will raise the same error.
            cls._ahead = cls()

    @classmethod
    def take(cls) -> "Process":
        """Return the early process, or a new one if the environment or directory has changed."""
        if cls._ahead and cls._ahead._inherited == _inherited_state():
            process, cls._ahead = cls._ahead, None
            return process
        cls.drop_ahead()
        return cls()

    @classmethod
    def drop_ahead(cls) -> None:
        if cls._ahead:
            cls._ahead.close(is_busy=True)
        cls._ahead = None

    def __init__(self) -> None:
        self._inherited = _inherited_state()
        path = json.dumps([str(entry) for entry in sys.path])
        try:
            parent_end, worker_end = socket.socketpair()
            requests, answers = unnamed_file(), unnamed_file()
            lifeline, self._lifeline = os.pipe()
            passed = (worker_end.fileno(), answers, requests, lifeline)
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-P", "-c", _BOOT, path, *map(str, passed)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=passed,
                start_new_session=True,
                env={**_ENVIRONMENT, **os.environ},
            )
        except OSError as error:
            raise refused("a worker process", error) from None
        worker_end.close()
        os.close(lifeline)
        self._socket = parent_end.detach()
        self._channel = Channel(self._socket, requests, answers)
        assert self._process.stdout
        self._pipe = self._process.stdout
        self._pipe_is_open = True
        self._output = b""
        self._poll = select.poll()
        for descriptor in (self._socket, self._pipe):
            self._poll.register(descriptor, select.POLLIN)

    def send(self, request: object) -> None:
        self._output = b""
        with suppress(OSError):  # `receive` will report how the process ended.
            self._channel.send(request)

    def receive(self, timeout: float) -> Any:
        """Return the next answer, or a `Symptom` if the process crashes, exits or hangs."""
        deadline = time.monotonic() + timeout
        try:
            while not self._has_answered():
                if self._process.poll() is not None:
                    return self._describe_exit()
                if time.monotonic() > deadline:
                    return self._describe_hang(timeout)
            return self._channel.receive()
        except (EOFError, OSError):
            return self._describe_exit()

    def close(self, is_busy: bool) -> None:
        """Kill the process and its children. An idle process first gets a moment to exit."""
        self._channel.close()
        try:
            if not is_busy:  # Exit handlers may remove the kernel's temporary files.
                self._last_output(timeout=_EXIT_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._pipe.close()
            os.close(self._lifeline)

    def _has_answered(self) -> bool:
        ready = dict(self._poll.poll(50))
        if self._pipe.fileno() in ready:
            self._read_output()
        return self._socket in ready

    def _read_output(self) -> None:
        chunk = os.read(self._pipe.fileno(), 2**16)
        self._output = (self._output + chunk)[-_KEPT_OUTPUT:]
        if not chunk:
            self._pipe_is_open = False
            self._poll.unregister(self._pipe)

    def _last_output(self, timeout: float) -> str:
        deadline = time.monotonic() + timeout
        while self._pipe_is_open and wait([self._pipe.fileno()], deadline - time.monotonic()):
            self._read_output()
            if time.monotonic() > deadline:
                break
        return _relevant_lines(self._output.decode(errors="replace"))

    def _describe_exit(self) -> Symptom:
        output = self._last_output(timeout=0.2)
        code = LOST_CHANNEL
        with suppress(subprocess.TimeoutExpired):
            code = self._process.wait(timeout=2)
        if code == LOST_CHANNEL:
            return Symptom(Sign.CRASHED, "it closes the worker's file descriptors", output)
        if code >= 0:
            return Symptom(Sign.CRASHED, f"it ends the process with exit code {code}", output, EXIT)
        if -code in (signal.SIGKILL, signal.SIGTERM):
            summary = "its process is killed"
            return Symptom(Sign.OUT_OF_MEMORY, summary, output, KILL)
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        return Symptom(Sign.CRASHED, f"it crashes with {name} ({signal.strsignal(-code)})", output)

    def _describe_hang(self, timeout: float) -> Symptom:
        self._process.send_signal(signal.SIGUSR1)  # faulthandler prints the traceback.
        summary = f"it does not return within {timeout:.3g} s"
        return Symptom(Sign.HUNG, summary, self._last_output(timeout=0.1))


def _inherited_state() -> tuple[object, ...]:
    return dict(os.environ), os.getcwd()


def _relevant_lines(output: str) -> str:
    """Return the last lines of the output, without the frames of the worker's own loop."""
    noise = ("pytest_gemm", '"<string>"', '"<frozen', "Extension modules", "most recent call first")
    lines = [line[:200] for line in output.splitlines() if line.strip()]
    kept = [line for line in lines if not any(mark in line for mark in noise)]
    return "\n".join(kept[-_SHOWN_LINES:])
