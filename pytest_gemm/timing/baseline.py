"""What a kernel's speed is compared with. It is timed in the same run, at the same shape."""

import time
from dataclasses import replace
from itertools import cycle
from statistics import median
from typing import NamedTuple, Protocol

import numpy as np

from pytest_gemm.model.formats import Formats
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.settings import Level, Settings, Target
from pytest_gemm.model.shapes import Shape
from pytest_gemm.suite.opening import Suites
from pytest_gemm.suite.suite import Suite
from pytest_gemm.timing import verification
from pytest_gemm.timing.sampling import Effort
from pytest_gemm.timing.workload import Job, Workload, WrongWhenTimed, load

_BLAS_FORMATS = ("f32", "f64", "c64", "c128")


class NoBaseline(Exception):
    """Why there is no ratio."""


class Measured(NamedTuple):
    name: str
    seconds: float


class Baseline(Protocol):
    def measure(self, job: Job, effort: Effort) -> Measured:
        """Raises `NoBaseline`."""


class NumpyBaseline:
    """`numpy.matmul`, to which a convolution is lowered. Formats that BLAS lacks become f32."""

    def measure(self, job: Job, effort: Effort) -> Measured:
        plan, shape = job.plan, job.shape
        has_blas = plan.formats.a.name in _BLAS_FORMATS
        dtype = plan.formats.input if has_blas else np.dtype(np.float32)
        inputs = cycle([[factor.astype(dtype) for factor in one.factors] for one in job.problems])
        contract = plan.operation.contraction.evaluate

        def call() -> None:
            a, b = next(inputs)
            contract(shape, a, b, np.matmul)

        name = plan.operation.contraction.lowering.format("numpy.matmul")
        seconds = median(effort.sample(call, time.perf_counter))
        return Measured(name if has_blas else f"{name} in f32", seconds)


class TargetBaseline:
    """Any kernel. It must pass the quick suite, and each shape, before it is timed."""

    def __init__(self, target: Target, settings: Settings, longest_call: float) -> None:
        """Raises `UsageError` for a bad target."""
        self._target = target
        self._settings = Settings(
            Level.QUICK, settings.seed, timeout=settings.timeout, in_process=settings.in_process
        )
        self._longest_call = longest_call
        self._suites: dict[Formats | None, Suites] = {}
        self._results: list[CheckResult] = []
        self._verified: set[tuple[Suite, Shape]] = set()
        self._suites_in(None).close()

    def measure(self, job: Job, effort: Effort) -> Measured:
        try:
            suite = self._suite_for(job)
            if (suite, job.shape) not in self._verified:
                self._verify(suite, job)
                self._verified.add((suite, job.shape))
            own = Job.of(suite.session, job.shape)
        finally:
            for suites in self._suites.values():
                suites.close()
        workload = Workload(load(self._target, own.plan), own)
        try:
            seconds = median(effort.sample(workload.call, workload.clock))
            workload.check()
        except WrongWhenTimed as error:
            raise NoBaseline(f"{self._target.name} is wrong when timed: {error}") from None
        return Measured(f"{self._target.name} in {own.plan.formats}", seconds)

    def _suites_in(self, formats: Formats | None) -> Suites:
        if formats not in self._suites:
            settings = replace(self._settings, dtypes=(formats,) if formats else ())
            self._suites[formats] = Suites(self._target, settings)
        return self._suites[formats]

    def _suite_for(self, job: Job) -> Suite:
        """In the job's format, or else in the baseline's first."""
        usual = self._suites_in(None)
        if not usual:
            assert usual.obstacle
            raise NoBaseline(verification.objection([usual.obstacle]) or usual.obstacle.reason)
        if usual.worker.description.operation.name != job.plan.operation.name:
            raise NoBaseline(f"{self._target.name} is not a {job.plan.operation.name} kernel")
        alike = [one for one in usual if one.plan.formats == job.plan.formats]
        if not alike and not usual[0].plan.declaration.dtypes:
            alike = self._suites_in(job.plan.formats)
        return (alike or usual)[0]

    def _verify(self, suite: Suite, job: Job) -> None:
        name, plan = self._target.name, suite.session.plan
        if plan.dialect.device == "emulated":
            raise NoBaseline(f"{name} is emulated")
        self._results += verification.rest_of_the_suite(suite, self._results)
        own = [one for one in self._results if one.dtype == plan.formats.name]
        if reason := verification.objection(own):
            raise NoBaseline(reason)
        if not plan.shapes.accepts(job.shape):
            raise NoBaseline(f"{name} does not take {job.shape}")
        if not verification.is_affordable(suite, job.shape, self._longest_call):
            raise NoBaseline(f"{name} is too slow at {job.shape} for the budget")
        result = verification.check_at(suite, job.shape)
        if result.status != "passed":
            raise NoBaseline(verification.objection([result]) or f"{name}: {result.reason}")
