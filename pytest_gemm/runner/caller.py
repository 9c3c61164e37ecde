"""Calls the kernel, in the process that has imported it, and reports what happened.

The caller does not know the expected result. The parent process judges the values.
"""

import math
import sys
import threading
import time
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pytest_gemm.kernels import arrays
from pytest_gemm.kernels.absence import absence_behind, missing_dependency
from pytest_gemm.kernels.arrays.interface import View
from pytest_gemm.kernels.autodiff import GradientBinding
from pytest_gemm.kernels.compiling import compilations
from pytest_gemm.kernels.kernel import Description, Kernel
from pytest_gemm.kernels.remarks import take_remarks
from pytest_gemm.kernels.roles import STREAM
from pytest_gemm.kernels.streams import on_a_non_default_stream
from pytest_gemm.model.case import FIRST, OUTPUT
from pytest_gemm.model.dtypes import Array, DType, dtype_of, numpy_dtype
from pytest_gemm.model.errors import (
    Inexpressible,
    KernelFault,
    Unavailable,
    Unsupported,
    UsageError,
)
from pytest_gemm.model.settings import Target
from pytest_gemm.model.symptom import EXIT, Sign, Symptom
from pytest_gemm.runner import float_modes, periods
from pytest_gemm.runner.attribution import attributing_errors
from pytest_gemm.runner.call import Answer, Call
from pytest_gemm.runner.call_modes import entered_modes
from pytest_gemm.runner.exceptions import blame_for, is_out_of_memory, is_unintended
from pytest_gemm.runner.held_results import HeldResults
from pytest_gemm.runner.opening import open_kernel
from pytest_gemm.runner.slot import Slot

_LARGEST_POISONED_ON_A_GPU, _LARGEST_POISONED_ON_THE_CPU = 2**24, 2**17  # bytes
_LONGEST_MESSAGE, _LONGEST_SUMMARY = 20_000, 200  # characters
_SHOWN_FRAMES = 3
_DEBUGGER_EXITS = ("BdbQuit", "Exit")  # what pdb raises on `quit`, alone and under pytest
_OUR_FILES = str(Path(__file__).parents[1])


class Open(NamedTuple):
    """A request to import the kernel.

    The answer is a `Description`, a `UsageError`, an `Unavailable` or a `Symptom`.
    """

    target: Target
    device: str | None
    path: list[str]


class LoadDType(NamedTuple):
    """A request to import the module that defines a dtype. It has no answer."""

    type_name: str


class Batch(NamedTuple):
    """A request to make some calls. Each call gets an `Answer`.

    When the time runs out, a single None is the answer to all the calls that are left.
    """

    calls: Sequence[Call]
    seconds: float = math.inf
    min_calls: int = 1  # These are made even if the time has run out.


Request = Open | LoadDType | Batch


class _Unusable(Exception):
    """The kernel returned something that is not an array of the expected shape."""

    def __init__(self, message: str, shape: tuple[int, ...] | None = None) -> None:
        super().__init__(message)
        self.shape = shape  # if it is an array


@contextmanager
def quietly() -> Iterator[None]:
    """Suppress a kernel's warnings, which are not bugs."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


class Caller:
    """Serves the requests for one kernel. With `protected`, operands get guard pages."""

    def __init__(self, protected: bool) -> None:
        self._protected = protected
        self._slots: dict[str, Slot] = defaultdict(partial(Slot, protected))
        self._kernel: Kernel
        self._modes: float_modes.Watch
        self._held = HeldResults()
        self._passed: dict[object, Any] = {}  # the array objects of the last call

    def answers(self, request: Request) -> Iterator[object]:
        """Yield the answers to a request. A call's time does not include any compilation."""
        if isinstance(request, Open):
            yield self._open(request)
            return
        if isinstance(request, LoadDType):
            numpy_dtype(request.type_name)
            return
        deadline = time.monotonic() + request.seconds
        for index, call in enumerate(request.calls):
            started = time.monotonic()
            if started > deadline and index >= request.min_calls:
                yield None
                return
            started -= compilations.seconds
            try:
                answer = self._call(call)
            except Unsupported as error:
                yield error
                return
            seconds = time.monotonic() - compilations.seconds - started
            answer = answer._replace(remarks=take_remarks())
            yield answer._replace(seconds=None if call.full_sizes else seconds)

    def _open(self, request: Open) -> Description | Exception | Symptom:
        sys.path[:] = request.path
        try:
            with attributing_errors(is_a_call=False):
                self._kernel = open_kernel(request.target, request.device)
        except (UsageError, Unavailable) as error:
            return error
        except (Exception, SystemExit) as error:
            if request.target.by_pattern and (missing := missing_dependency(error)):
                return missing  # As an `Unavailable`, a misspelt import would only be skipped.
            symptom = _symptom_of(Sign.CRASHED, error)
            return symptom.absent or symptom
        self._modes = float_modes.Watch()
        return self._kernel.description

    def _call(self, call: Call) -> Answer:
        """Make one call, and then check the floating-point modes and the canaries."""
        if call.full_sizes:
            return self._periodic(call)
        operands, slots = call.operands, self._slots
        owners = [role for role, operand in operands.items() if operand.owner == role]
        views = {role: slots[role].hold(operands[role]) for role in owners}
        for role in operands.keys() - views.keys():
            views[role] = operands[role].view(slots[operands[role].owner].start)

        answer = self._attempt(call, {role: slots[role].memory for role in owners}, views)

        if change := self._modes.restore():
            answer = Answer(symptom=Symptom(Sign.MODES_CHANGED, change))
        for role in owners:
            holds_the_output = OUTPUT in operands and operands[OUTPUT].owner == role
            if where := slots[role].stray_write(views[OUTPUT] if holds_the_output else None):
                return answer._replace(symptom=Symptom(Sign.STRAY_ACCESS, where))
        return answer

    def _periodic(self, call: Call) -> Answer:
        """Make a call on huge operands. They have no canaries, which would need a second copy."""
        memories, views = {}, {}
        for role, operand in call.operands.items():
            memories[role], views[role] = periods.laid_out(operand.values, call.full_sizes[role])
        whole = call._replace(result_shape=call.full_sizes[OUTPUT].shape)
        answer = self._attempt(whole, memories, views)
        if answer.result is None:
            return answer
        return answer._replace(
            result=periods.first_and_most_different(answer.result, call.result_shape)
        )

    def _attempt(self, call: Call, memories: dict[str, Array], views: dict[str, View]) -> Answer:
        """Make one call, and turn any exception into a symptom."""
        try:
            with attributing_errors(is_a_call=True):
                return self._result(call, memories, views)
        except Inexpressible as reason:
            return Answer(symptom=Symptom(Sign.INEXPRESSIBLE, str(reason)))
        except Unsupported:
            raise
        except _Unusable as reason:
            return Answer(symptom=Symptom(Sign.BAD_RESULT, str(reason), shape=reason.shape))
        except KernelFault as fault:
            sign = {"state": Sign.RACE, "hang": Sign.DEADLOCKED}.get(fault.kind, Sign.STRAY_ACCESS)
            return Answer(symptom=Symptom(sign, fault.message))
        except SystemExit as error:
            return Answer(symptom=Symptom(Sign.CRASHED, f"it calls exit({error.code!r})", "", EXIT))
        except Exception as error:
            if type(error).__name__ in _DEBUGGER_EXITS and not self._protected:
                raise
            # An error on the device leaves its context unusable, so it counts as a crash.
            spoiled = not call.backend.library.is_usable()
            dtype = dtype_of(call.operands[FIRST].values.dtype)
            symptom = _symptom_of(Sign.CRASHED if spoiled else Sign.RAISED, error, dtype)
            return Answer(symptom=symptom, spoiled=spoiled)

    def _result(self, call: Call, memories: dict[str, Array], views: dict[str, View]) -> Answer:
        """Copy the operands to the device, call the kernel, and return its result on the host."""
        library, binding = call.backend.library, call.binding
        uploaded = {role: library.upload(memory) for role, memory in memories.items()}
        arguments = self._arguments(call, uploaded, views)
        self._reuse_arrays(call, arguments, memories, views)
        _poison_free_memory(call)
        is_alone = call.options.threads == 1
        with (
            entered_modes(call, arguments)
            if is_alone
            else self._other_threads(call, memories, views),
            _with_own_stream(call, arguments) as on_a_stream,
        ):
            returned = self._kernel.call(binding, on_a_stream, call.options)
        for role, memory in memories.items():
            library.download(uploaded[role], memory)

        output = arguments.get(OUTPUT)
        owner = None if returned is output else arrays.owner_of(returned)
        if binding.leaves_result_in(output, returned):
            result, returned = views[OUTPUT].over(memories[call.operands[OUTPUT].owner]), None
        else:
            result = _as_result(call, returned)
        if victim := self._held.check_and_hold(returned, memories.values()):
            return Answer(symptom=Symptom(Sign.RESULT_OVERWRITTEN, f"it overwrites {victim}"))
        return Answer(result, result_library=owner)

    def _reuse_arrays(
        self,
        call: Call,
        arguments: dict[str, Any],
        memories: dict[str, Array],
        views: dict[str, View],
    ) -> None:
        """Put the last call's array objects in `arguments`, as if they were updated in place."""
        earlier, self._passed = self._passed, {}
        if not call.options.reuses_arrays:
            return
        for role, memory in memories.items():
            place = call.backend, call.grad_mode, memory.ctypes.data, views[role]
            if place in earlier and call.backend.library.may_pass_again(earlier[place]):
                arguments[role] = earlier[place]
            self._passed[place] = arguments[role]

    def _arguments(
        self, call: Call, uploaded: dict[str, Any], views: dict[str, View]
    ) -> dict[str, Any]:
        """Return every argument by role, with the operands as arrays of the kernel's library."""
        library, operands = call.backend.library, dict[str, Any]()
        for role, operand in call.operands.items():
            if operand.owner in operands and views[role] == views[operand.owner]:
                operands[role] = operands[operand.owner]  # A·A passes one object twice.
            else:
                view = operand.argument_view(views[role])
                operands[role] = library.view(uploaded[operand.owner], view)
        return call.arguments(operands)

    @contextmanager
    def _other_threads(
        self, call: Call, memories: dict[str, Array], views: dict[str, View]
    ) -> Iterator[None]:
        """Run other threads that keep calling the kernel, each on operands of its own."""
        library = call.backend.library
        ready, done = threading.Barrier(call.options.threads), threading.Event()

        def compete(values: Mapping[str, Any]) -> None:
            ready.wait()
            while not done.is_set():
                with suppress(Exception):
                    self._kernel.call(call.binding, values)

        threads = []
        for _ in range(call.options.threads - 1):
            zeros = {role: library.upload(np.zeros_like(memories[role])) for role in memories}
            threads.append(
                threading.Thread(target=compete, args=[self._arguments(call, zeros, views)])
            )
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)
        try:
            for thread in threads:
                thread.start()
            ready.wait()
            yield
        finally:
            done.set()
            for thread in threads:
                thread.join()
            sys.setswitchinterval(interval)


@contextmanager
def _with_own_stream(call: Call, arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """On a real GPU, yield the arguments with a non-default stream for any `stream` parameter."""
    if call.backend.device == "cuda" and STREAM in arguments:
        with on_a_non_default_stream(call.backend.arrays) as handle:
            yield arguments | {STREAM: handle}
    else:
        yield arguments


def _as_result(call: Call, returned: object) -> Array:
    """Return what the kernel returned as a NumPy array. Raises `_Unusable`."""
    if returned is None:
        is_a_gradient = isinstance(call.binding, GradientBinding)
        raise _Unusable("its backward returns None" if is_a_gradient else "it returns None")
    if output := call.operands.get(OUTPUT):
        returned = output.elements_of(returned)
    shape = tuple(getattr(returned, "shape", call.result_shape))
    if shape != call.result_shape:
        raise _Unusable(f"it returns shape {shape} instead of {call.result_shape}", shape)
    kind = type(returned).__name__
    if not (isinstance(returned, list | tuple | memoryview) or hasattr(returned, "__array__")):
        raise _Unusable(f"it returns a {kind}, not an array")
    try:
        result = arrays.to_numpy(returned)
    except (TypeError, ValueError):
        raise _Unusable(f"it returns a {kind}, not an array") from None
    if isinstance(returned, list) and result.size == prod(call.result_shape) == 0:
        result = np.empty(call.result_shape, call.operands[FIRST].values.dtype)
    if result.dtype in (np.longdouble, np.clongdouble):
        result = result.astype(np.complex128 if result.dtype.kind == "c" else np.float64)
    if dtype_of(result.dtype) is None or result.shape != call.result_shape:
        message = f"it returns a {kind} of shape {result.shape} and type {result.dtype}"
        raise _Unusable(message, result.shape)
    return result


def _poison_free_memory(call: Call) -> None:
    """Fill some memory with NaN and free it, for the kernel to get when it allocates its output.

    Otherwise, an output from `empty` could hold zeros or the last correct result by chance.
    """
    outputs = prod(call.result_shape)
    size = outputs * call.operands[FIRST].values.itemsize
    if call.backend.device == "cuda" and size <= _LARGEST_POISONED_ON_A_GPU:
        # CuPy and torch keep freed blocks, and reuse one for the next array of the same size.
        sizes = (size, size, outputs * np.dtype(np.float32).itemsize)
        _ = [call.backend.library.upload(np.full(count, 0xFF, np.uint8)) for count in sizes]
    elif size <= _LARGEST_POISONED_ON_THE_CPU:
        for block in (np.empty(size, np.uint8), np.empty(size, np.uint8)):
            block.fill(0xFF)


def _symptom_of(sign: Sign, error: BaseException, dtype: DType | None = None) -> Symptom:
    """Describe an exception. The output has the kernel's last frames, and any long message."""
    name, message = type(error).__name__, str(error).strip()[:_LONGEST_MESSAGE]
    first_line = next(iter(message.splitlines()), "")[:_LONGEST_SUMMARY]
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_OUR_FILES, "<frozen"))
    ]
    shown = frames[-_SHOWN_FRAMES:]
    output = "".join(f"{frame.filename}:{frame.lineno}: {frame.line}\n" for frame in shown)
    if message != first_line:
        output += f"{name}: {message}\n"
    user_frames = [frame for frame in frames if "site-packages" not in frame.filename] or frames[:1]
    return Symptom(
        Sign.OUT_OF_MEMORY if is_out_of_memory(error) else sign,
        f"it raises {name}: {first_line}".rstrip(": "),
        output,
        ended_by=name,
        absent=absence_behind(error),
        lines=tuple(frame.lineno or 0 for frame in user_frames),
        blame=blame_for(error, dtype),
        is_unintended=is_unintended(error),
    )
