"""Turns our errors into pytest's ways of ending a run, each with one line and no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from pytest_gemm.model.errors import MachineError, OracleError, Unsupported, UsageError


@contextmanager
def usage_errors() -> Iterator[None]:
    """Exit code 4."""
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


@contextmanager
def ending_the_run(session: pytest.Session | None = None) -> Iterator[None]:
    """Exit code 3, or 4 at a limit of the emulator, for trouble that allows no verdict."""
    try:
        yield
    except (OracleError, MachineError, Unsupported) as error:
        if session and hasattr(session.config, "workerinput"):
            session.shouldstop = str(error)  # xdist takes an exit inside a test for a crash
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        codes = pytest.ExitCode
        is_usage = isinstance(error, Unsupported)
        pytest.exit(str(error), codes.USAGE_ERROR if is_usage else codes.INTERNAL_ERROR)
