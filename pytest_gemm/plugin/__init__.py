"""The pytest plugin. Until a target or a fixture is used, it imports nothing heavy."""

import os

import pytest

from pytest_gemm.plugin import options
from pytest_gemm.plugin.exits import usage_errors

pytest_plugins = ["pytest_gemm.plugin.fixtures"]


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if not config.getoption("gemm_list"):
        return None
    from pytest_gemm.plugin.listing import list_kernels

    with usage_errors():
        list_kernels(config)
    return 0


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "gemm(**declaration): narrow the gemm and conv fixtures with declaration keys"
    )
    if config.getoption("help"):
        return
    if options.requested_targets(config):
        _start_a_worker(config)
        from pytest_gemm.plugin.run import start

        with usage_errors():
            start(config)
    elif any(options.folder_selector(config, argument) is not None for argument in config.args):
        raise pytest.UsageError("the conformance suite needs a kernel: name one with --gemm-impl")
    elif typed := options.options_that_need_a_target(config):
        raise pytest.UsageError(f"{typed[0]} needs a kernel: name one with --gemm-impl")
    elif options.any_was_typed(config):
        from pytest_gemm.plugin.settings import settings_of

        with usage_errors():
            settings_of(config)


def _start_a_worker(config: pytest.Config) -> None:
    """Start the first worker now, so that it loads while the rest of this package is imported."""
    if os.name == "posix" and not options.wants_no_worker(config):
        from pytest_gemm.runner.process import Process

        Process.start_ahead()
        config.add_cleanup(Process.drop_ahead)
