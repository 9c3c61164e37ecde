"""Sets up a pytest run that has targets: resolves them, and registers the plugins it needs."""

import signal
import threading
from typing import Any

import pytest

from pytest_gemm.kernels import registry
from pytest_gemm.model.declaration_syntax import parse_assignments
from pytest_gemm.model.errors import UsageError
from pytest_gemm.plugin import options
from pytest_gemm.plugin.collection import EXTRA_ITEMS, SuiteCollection
from pytest_gemm.plugin.kernels import KERNELS, Kernels
from pytest_gemm.plugin.settings import settings_of, start_directory
from pytest_gemm.plugin.summary import Summary


def start(config: pytest.Config) -> None:
    settings = settings_of(config)
    declared = parse_assignments(settings.declared)
    folder = start_directory(config) if options.has_typed_target(config) else config.rootpath
    targets = registry.resolve(options.requested_targets(config), declared, folder)
    kernels = config.stash[KERNELS] = Kernels(targets, settings)
    config.stash[EXTRA_ITEMS] = []
    config.add_cleanup(kernels.close)
    config.pluginmanager.register(SuiteCollection(kernels), "gemm-collection")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Summary(config, kernels), "gemm-summary")
        config.pluginmanager.register(_Controller(kernels), "gemm-controller")
    _start_bench(config, kernels)
    _stop_on_sigterm(config)


def _start_bench(config: pytest.Config, kernels: Kernels) -> None:
    """Register the timing plugin. A run without `--gemm-bench` imports no timing code."""
    if not config.getoption("gemm_bench"):
        if needless := options.options_that_need_bench(config):
            raise UsageError(f"{needless[0]} does nothing without --gemm-bench")
        return
    if not hasattr(config.option, "benchmark_max_time"):
        raise UsageError("--gemm-bench needs the plugin pytest-benchmark, which is not loaded")
    if kernels.settings.case is not None:
        raise UsageError("--gemm-bench needs the suite's verdict, and --gemm-case runs one case")
    from pytest_gemm.plugin.bench import BenchPlugin

    plugin = BenchPlugin(config, kernels)
    config.stash[EXTRA_ITEMS].append(plugin.items)
    config.pluginmanager.register(plugin, "gemm-bench")


def _stop_on_sigterm(config: pytest.Config) -> None:
    """Treat SIGTERM, which a CI timeout sends, as Ctrl-C, so that findings are still reported."""
    is_unhandled = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if is_unhandled and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        config.add_cleanup(_restore_sigterm)


def _restore_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Controller:
    """The hooks that run in xdist's controller."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Load the targets early. In an xdist worker, a bad target would give a traceback."""
        if session.config.pluginmanager.has_plugin("dsession"):
            for target in self._kernels.targets:
                if not target.by_pattern or target.keys:
                    self._kernels.open(target)
            self._kernels.close()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Send an xdist worker what it cannot work out for itself."""
        settings = self._kernels.settings
        node.workerinput["gemm_seed"] = settings.seed
        node.workerinput["gemm_shapes"] = {
            "shapes": dict(settings.shapes),
            "transposed": settings.transposed,
        }
        node.workerinput["gemm_words"] = list(map(str, node.config.invocation_params.args))
