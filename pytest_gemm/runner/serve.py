"""Runs the main loop of the worker process."""

import faulthandler
import fcntl
import gc
import os
import resource
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from pytest_gemm.cases.memory import total_memory
from pytest_gemm.kernels.compiling import compilations
from pytest_gemm.model.errors import MachineError
from pytest_gemm.runner.call import Answer
from pytest_gemm.runner.caller import Caller, Open, quietly
from pytest_gemm.runner.channel import Channel
from pytest_gemm.runner.process import LOST_CHANNEL

_HAS_A_C_STACK = sys.version_info >= (3, 14)


def serve(socket: int, outgoing: int, incoming: int, lifeline: int) -> None:
    """Answer the parent's requests until it closes the socket. Each argument is a descriptor."""
    _die_with_parent(lifeline)
    for descriptor in (socket, outgoing, incoming, lifeline):
        os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The interpreter's C stack would crowd out what the kernel printed.
    faulthandler.enable(all_threads=False, **{"c_stack": False} if _HAS_A_C_STACK else {})
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    with suppress(OSError):  # When memory runs out, Linux should kill this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")

    channel, caller = Channel(socket, outgoing, incoming), Caller(protected=True)
    compilations.notify = channel.send
    pid, memory_limit = os.getpid(), total_memory() / 3
    try:
        while True:
            request = channel.receive()
            with quietly():
                for answer in caller.answers(request):
                    if os.getpid() != pid:  # A child that the kernel forked must not answer.
                        os._exit(0)
                    if isinstance(answer, Answer) and _uses_more_than(memory_limit):
                        answer = answer._replace(spoiled=True)  # Restart before a leak crashes it.
                    channel.send(answer)
            if isinstance(request, Open):  # The garbage collector need not scan what was imported.
                gc.freeze()
                gc.enable()
    except MachineError as error:
        channel.send(error)
    except EOFError:
        return
    except OSError:
        os._exit(LOST_CHANNEL)


def _uses_more_than(limit: float) -> bool:
    """Return whether resident memory exceeds this many bytes. Without /proc, the peak is used."""
    unit = 1 if sys.platform == "darwin" else 1024
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit <= limit:
        return False
    with suppress(OSError):
        return (
            int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize() > limit
        )
    return True


def _die_with_parent(lifeline: int) -> None:
    """Have the system kill this process group, the kernel's children too, when a pipe closes.

    The parent holds the other end, so this works even if it is killed while the kernel hangs.
    """
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:  # A thread works too, unless the kernel hangs while it holds the GIL.
        threading.Thread(target=_kill_when_closed, args=[lifeline], daemon=True).start()


def _kill_when_closed(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
