"""Turns our errors into pytest's ways of ending a run, each with one line and no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from pytest_gemm.model.errors import MachineError, OracleError, UsageError

# No bug was found, but the run could not finish.
INCOMPLETE = pytest.ExitCode.INTERNAL_ERROR
# The exit code that an xdist worker asks its controller for.
WANTED_EXIT_CODE = pytest.StashKey[int]()
# The message that the summary ends with.
CLOSING_ERROR = pytest.StashKey[str]()


@contextmanager
def usage_errors() -> Iterator[None]:
    """Turn our `UsageError` into pytest's, which ends the run with exit code 4."""
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


@contextmanager
def ending_the_run(session: pytest.Session | None = None) -> Iterator[None]:
    """End the run on an error that is not the kernel's, and that makes a verdict impossible."""
    try:
        yield
    except (OracleError, MachineError, MemoryError, UsageError) as error:
        code = INCOMPLETE if isinstance(error, OracleError) else pytest.ExitCode.USAGE_ERROR
        message = f"memory ran out: {error}" if isinstance(error, MemoryError) else str(error)
        if session and hasattr(session.config, "workerinput"):
            session.shouldstop = message  # xdist would report an exit inside a test as a crash.
            session.stash[WANTED_EXIT_CODE] = int(code)
            raise pytest.fail.Exception(message, pytrace=False) from None
        if session and code == pytest.ExitCode.USAGE_ERROR:
            # pytest would frame the message with "!", and so spoil any command in it.
            session.stash[CLOSING_ERROR], message = message, "the run cannot go on"
        pytest.exit(message, code)
