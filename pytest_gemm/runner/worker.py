"""Keeps one process for a kernel, and starts a new one after a crash or a restart."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pytest_gemm.kernels.compiling import Compiling
from pytest_gemm.kernels.kernel import Description
from pytest_gemm.model.case import FIRST
from pytest_gemm.model.dtypes import DType
from pytest_gemm.model.errors import GpuMove, NeedsAnotherGpu, Unsupported, UsageError
from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.model.symptom import KILL, Symptom
from pytest_gemm.runner.call import Answer, Call
from pytest_gemm.runner.caller import Batch, Caller, LoadDType, Open, Request, quietly
from pytest_gemm.runner.process import Process

FIRST_CALL_FACTOR = 10  # An import or a first call may compile, so its timeout is longer.
_LONGEST_BUILD = 900.0  # seconds; the timeout while the worker reports that it is compiling


class ImportFailed(Exception):
    """The kernel raised an exception, crashed or hung while it was imported."""

    def __init__(self, symptom: Symptom) -> None:
        super().__init__(symptom.summary)
        self.symptom = symptom._replace(summary=f"on import, {symptom.summary}")


class _InProcess:
    """Replaces `Process` for debuggers. Calls run here, with no guard pages or timeout."""

    def __init__(self) -> None:
        self._caller = Caller(protected=False)

    def send(self, request: Request) -> None:
        self._answers = self._caller.answers(request)

    def receive(self, timeout: float) -> Any:
        with quietly():
            return next(self._answers)

    def close(self, is_busy: bool) -> None:
        """There is no process to end."""


class Worker:
    """Runs batches of calls on one kernel, and turns a crash or a hang into that call's answer."""

    def __init__(self, target: Target, settings: Settings) -> None:
        if sys.platform == "win32":
            raise UsageError("pytest-gemm checks kernels on Linux and macOS; on Windows, use WSL")
        self.target = self._target_as_named = target
        self._first_call_timeout = settings.timeout * FIRST_CALL_FACTOR
        self._settings = settings
        self.remarks: dict[str, None] = {}  # about all the calls so far, in order
        self._process: Process | _InProcess | None = None
        self._description: Description | None = None
        self._waiting: deque[Call] = deque()  # sent, and not yet answered
        self._compiled: set[object] = set()  # the kinds of call that this process has made

    @property
    def is_fresh(self) -> bool:
        """Whether the next call will be the first in its process."""
        return not self._compiled

    @property
    def description(self) -> Description:
        """The kernel's description, for which the first access imports the kernel.

        That import may raise `UsageError`, `Unavailable` or `ImportFailed`.
        """
        if self._description is None:
            self._start()
        assert self._description
        return self._description

    @contextmanager
    def without_extra_time(self) -> Iterator[None]:
        """Give first calls the same timeout as any other call."""
        longer, self._first_call_timeout = self._first_call_timeout, self._settings.timeout
        try:
            yield
        finally:
            self._first_call_timeout = longer

    def load(self, dtype: DType) -> None:
        """Have an idle process import a dtype's module, which is slow, while this one does too."""
        if self._process and not self._waiting:
            self._process.send(LoadDType(dtype.type_name))

    def send(self, batch: Batch) -> None:
        """Queue a batch and return at once. The process runs its calls one at a time."""
        if self._waiting:  # After Ctrl-C, a late answer would be mistaken for the next one.
            self.restart()
        self._waiting = deque(batch.calls)
        if self._process:
            self._process.send(batch)

    def receive(self, timeout: float, may_retry: bool = True) -> Answer | None:
        """Return the answer to the next queued call, or None if the batch's time has run out."""
        if self._process is None:
            try:
                self._start().send(Batch(list(self._waiting)))
            except ImportFailed as failure:
                return Answer(symptom=failure.symptom)
        assert self._process
        call = self._waiting[0]
        call_kind = call.backend, call.operands[FIRST].values.dtype, call.binding
        is_first = call_kind not in self._compiled
        self._compiled.add(call_kind)
        seconds = max(self._first_call_timeout, timeout) if is_first else timeout
        answer: Answer | Symptom | Exception | None = self._next_from(self._process, seconds)

        if isinstance(answer, NeedsAnotherGpu):
            self._grant(answer)
            return self.receive(timeout, may_retry)
        if isinstance(answer, Unsupported) and (move := self.target.gpu_move) and move.reason:
            raise Unsupported(f"{answer}. It was moved to {move.gpu} because {move.reason}")
        if isinstance(answer, Exception):
            raise answer
        if answer is None:
            self._waiting.clear()
            return None
        if isinstance(answer, Symptom):
            self.restart()
            # A kill may come from outside. Only a second kill is taken for a lack of memory.
            if answer.ended_by == KILL and may_retry:
                return self.receive(timeout, may_retry=False)
            self._waiting.popleft()
            return Answer(symptom=answer)
        self._waiting.popleft()
        self.remarks |= dict.fromkeys(answer.remarks)
        result = None if answer.result is None else answer.result.copy()
        if answer.spoiled:
            self.restart()
        return answer._replace(result=result, seconds=None if is_first else answer.seconds)

    def restart(self) -> None:
        """End the process. The next call runs in a process that has never called the kernel."""
        process, self._process = self._process, None
        self._compiled.clear()
        if process:
            process.close(is_busy=bool(self._waiting))

    def move(self, move: GpuMove | None) -> None:
        """Run all later calls on another emulated GPU, or with None on the kernel's first one."""
        self.restart()
        keys = {**self._target_as_named.keys, **(move.keys if move else {})}
        self.target = replace(self._target_as_named, keys=keys, gpu_move=move)
        self._description = None

    def _grant(self, need: NeedsAnotherGpu) -> None:
        if self.target.gpu_move and self.target.gpu_move.keys == need.move.keys:
            raise need  # The keys do not reach the code that needs them.
        description = self._description  # The report needs it, even if the next import fails.
        self.move(need.move)
        self._description = description

    def _next_from(self, process: Process | _InProcess, timeout: float) -> Any:
        """Return the next answer, and extend the timeout while the process is compiling."""
        answer = process.receive(timeout)
        while isinstance(answer, Compiling):
            answer = process.receive(timeout if answer.is_over else max(timeout, _LONGEST_BUILD))
        return answer

    def _start(self) -> Process | _InProcess:
        process = _InProcess() if self._settings.in_process else Process.take()
        try:
            process.send(Open(self.target, self._settings.device, list(sys.path)))
            answer = self._next_from(process, self._settings.timeout * FIRST_CALL_FACTOR)
            if not isinstance(answer, Description):
                raise answer if isinstance(answer, Exception) else ImportFailed(answer)
        except NeedsAnotherGpu as need:
            process.close(is_busy=False)
            self._grant(need)
            return self._start()
        except BaseException:
            process.close(is_busy=True)
            raise
        self._process, self._description = process, answer
        return process
