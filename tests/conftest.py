import os

import pytest

from tests.project import Project

# Idle threads would spin, in each of hundreds of child processes, on cores that other tests need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def pytest_configure(config):
    """Leave out the slow tiers, unless the command line names a path or has its own `-m`."""
    if config.args_source is config.ArgsSource.TESTPATHS and not config.option.markexpr:
        config.option.markexpr = "not (collection or libraries or ladders)"


@pytest.fixture(autouse=True)
def inner_runs_are_plain(monkeypatch):
    """A pytest that a test starts must not take itself for an xdist worker, or inherit options."""
    for name in ("PYTEST_XDIST_WORKER", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def one_thread(monkeypatch):
    """On a busy machine, each tiny call in a worker would wait for its threads."""
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(variable, "1")


@pytest.fixture
def project(pytester):
    return Project(pytester)
