"""Implements `--gemm-list`."""

from dataclasses import replace

import pytest

from pytest_gemm.kernels import registry
from pytest_gemm.model.declaration_syntax import parse_assignments
from pytest_gemm.model.errors import Unavailable, UsageError
from pytest_gemm.model.settings import Settings, Target
from pytest_gemm.plugin import options
from pytest_gemm.plugin.settings import settings_of, start_directory
from pytest_gemm.runner.worker import ImportFailed, Worker


def list_kernels(config: pytest.Config) -> None:
    """Load and describe the targets on the command line, or else list the registered names."""
    settings, start = settings_of(config), start_directory(config)
    if options.has_typed_target(config):
        declared = parse_assignments(settings.declared)
        for target in registry.resolve(options.requested_targets(config), declared, start):
            print(f"{target.name}  ({target.spec})\n    {_status(target, settings)}", flush=True)
        return
    targets = registry.registered(start).values()
    for target in targets:
        print(f"{target.name}  ({target.spec})")
    more = "for declarations, and why any cannot run here, add --gemm-impl=NAME or a pattern"
    print(f"\n{more}" if targets else "no kernel is registered")


def _status(target: Target, settings: Settings) -> str:
    """Return a target's declaration, or the reason why it cannot run."""
    worker = Worker(target, replace(settings, in_process=False))
    try:
        described = worker.description
    except ImportFailed as failure:
        return f"cannot run here: {failure.symptom.summary}"
    except (Unavailable, UsageError) as reason:
        if isinstance(reason, UsageError) and target.name == target.spec:
            raise  # A typed target is a usage error, but a broken registered one is just listed.
        return f"cannot run here: {reason}"
    finally:
        worker.restart()
    keys = {"op": described.operation.name, **described.keys}
    return " ".join(f"{key}={value}" for key, value in keys.items())
