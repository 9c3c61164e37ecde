"""Verifies a kernel for asv's benchmarks, once for each commit.

asv starts a process for each benchmark. The first of them verifies the kernel, measures whatever
needs no clock, and saves the results in a file for the others.
"""

import hashlib
import math
import os
import pickle
import tracemalloc
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_gemm.kernels import registry
from pytest_gemm.model.dtypes import parse_dtypes
from pytest_gemm.model.errors import Unavailable, UsageError
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.settings import Level, Settings, Target
from pytest_gemm.ops import flag_of_shape
from pytest_gemm.report.text import finding_lines
from pytest_gemm.suite.opening import Suites
from pytest_gemm.suite.suite import Suite
from pytest_gemm.timing import verification
from pytest_gemm.timing.asv_project import Project
from pytest_gemm.timing.shape_sets import checked_shape
from pytest_gemm.timing.workload import Job, Workload, WrongWhenTimed, load


class Skipped(NotImplementedError):
    """asv skips a benchmark whose `setup` raises `NotImplementedError`."""


class Unverified(Exception):
    """The kernel is wrong, or could not be checked."""


@dataclass(frozen=True)
class BenchmarkRequest:
    """What a benchmark class asks for. It is the key of the saved results."""

    kernel: str
    shapes: tuple[str, ...]
    dtype: str | None
    declaration: Mapping[str, Any]
    skip_unregistered: bool
    project: Project


@dataclass(frozen=True)
class VerifiedShape:
    """A kernel that has passed at one shape, with the measurements that need no clock."""

    target: Target
    job: Job
    error: float = math.nan
    peak_bytes: float = math.nan
    simulated: Mapping[str, Any] = field(default_factory=dict)

    def warm_workload(self) -> Workload:
        workload = Workload(load(self.target, self.job.plan), self.job)
        workload.call()
        workload.check()
        return workload


def entry_for(request: BenchmarkRequest, shape: str, folder: Path) -> VerifiedShape:
    """Return the results for one shape. Raises `Skipped`, `Unverified` or `UsageError`."""
    path = folder / f"{hashlib.sha256(repr(request).encode()).hexdigest()}.pickle"
    if not path.exists():
        try:
            entries = _examine(request)
        except (Skipped, Unverified, WrongWhenTimed) as reason:
            entries = dict.fromkeys(request.shapes, reason)
        path.write_bytes(pickle.dumps(entries))
    entry: VerifiedShape | Exception = pickle.loads(path.read_bytes())[shape]
    if isinstance(entry, Exception):
        raise entry
    return entry


def _examine(request: BenchmarkRequest) -> dict[str, VerifiedShape | Exception]:
    shapes = {text: checked_shape(text) for text in request.shapes}
    target = _target(request, flag_of_shape(request.shapes[0]))
    dtypes = (parse_dtypes(request.dtype),) if request.dtype else ()
    suites = Suites(target, Settings(Level.QUICK, dtypes=dtypes))
    try:
        suite = _verified(suites)
        jobs = {text: _job(suite, shape) for text, shape in shapes.items()}
    finally:
        suites.close()
    return {
        text: _with_readings(VerifiedShape(target, job))
        if job
        else Skipped(f"{text} is outside the kernel's declared limits")
        for text, job in jobs.items()
    }


def _target(request: BenchmarkRequest, flag: str) -> Target:
    name, here = request.kernel, request.project.directory
    if request.skip_unregistered and name not in registry.registered(here):
        raise Skipped(f"{name} is not registered at this commit")
    target, *_ = registry.resolve([(flag, name)], request.declaration, here)
    if target.by_pattern:
        raise UsageError(f"asv needs the same kernels at every commit, so {name!r} cannot be used")
    if request.project.is_installed and registry.is_module(target):
        # The checkout would shadow the installed package, and lacks what the build compiled.
        target = replace(target, directory=os.getcwd())
    return replace(target, by_pattern=True)  # A pattern's kernel gives a reason, not an error.


def _verified(suites: Suites) -> Suite:
    if obstacle := suites.obstacle:
        if type(suites.unavailable) is Unavailable:  # An absent device is not the commit's bug.
            raise Skipped(obstacle.reason)
        _require([obstacle])
    suite = suites[0]
    if suite.session.plan.backend.device == "emulated":
        raise Skipped("there is no GPU, and an emulated kernel is never timed")
    _require(verification.rest_of_the_suite(suite, []))
    return suite


def _job(suite: Suite, text: str) -> Job | None:
    """Verify one shape and return its job, or return None if the kernel does not support it."""
    plan = suite.session.plan
    if flag_of_shape(text) != plan.operation.shapes.flag:
        raise UsageError(f"{suite.name} is a {plan.operation.name}; {text} is not")
    shape = plan.operation.shapes.parse(text)
    if not plan.shapes.accepts(shape):
        return None
    _require([verification.check_at(suite, shape)])
    return Job.of(suite.session, shape)


def _require(results: list[CheckResult]) -> None:
    """Raise `Unverified` unless some of these results passed and none failed."""
    failure = verification.first_failure(results)
    if failure and failure.finding:
        raise Unverified("\n".join(finding_lines(failure.kernel, failure.finding)))
    if not any(result.status == "passed" for result in results):
        raise Unverified(f"{results[0].kernel} was not checked: {results[0].reason}")


def _with_readings(entry: VerifiedShape) -> VerifiedShape:
    workload = entry.warm_workload()
    entry = replace(entry, error=workload.error(), simulated=workload.simulated())
    if entry.job.plan.backend.arrays != "numpy":
        return entry  # tracemalloc does not see what the other libraries allocate
    tracemalloc.start()
    try:
        workload.call()
        return replace(entry, peak_bytes=tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
