"""Times the baseline that kernels are compared with, in the same run and at the same shape."""

import time
from dataclasses import replace
from itertools import cycle
from statistics import median
from typing import Any, NamedTuple, Protocol

import numpy as np

from pytest_gemm.model.dtypes import Array, DTypes
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.settings import Level, Settings, Target
from pytest_gemm.model.shapes import Shape
from pytest_gemm.suite.opening import Suites
from pytest_gemm.suite.suite import Suite
from pytest_gemm.timing import verification
from pytest_gemm.timing.sampling import Effort
from pytest_gemm.timing.workload import Job, Workload, WrongWhenTimed, load

_BLAS_DTYPES = ("f32", "f64", "c64", "c128")


class NoBaseline(Exception):
    """The baseline cannot be timed at this shape. The message says why."""


class BaselineTime(NamedTuple):
    name: str
    seconds: float


class Baseline(Protocol):
    def measure(self, job: Job, effort: Effort) -> BaselineTime:
        """Time the baseline on a job. Raises `NoBaseline`."""


class NumpyBaseline:
    """Times the operation on `numpy.matmul`. A dtype that BLAS lacks becomes f32."""

    def measure(self, job: Job, effort: Effort) -> BaselineTime:
        plan, shape = job.plan, job.shape
        has_blas = plan.dtypes.a.name in _BLAS_DTYPES
        dtype = plan.dtypes.input if has_blas else np.dtype(np.float32)
        inputs = cycle([_converted(*problem.factors, dtype) for problem in job.problems])
        contract = plan.operation.contraction.evaluate

        def call() -> None:
            a, b = next(inputs)
            contract(shape, a, b, np.matmul)

        name = plan.operation.contraction.lowering.format("numpy.matmul")
        seconds = median(effort.sample(call, time.perf_counter))
        return BaselineTime(name if has_blas else f"{name} in f32", seconds)


def _converted(a: Array, b: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Return both factors in a dtype. One array stays one array, for which NumPy calls syrk."""
    converted = a.astype(dtype)
    return converted, converted if b is a else b.astype(dtype)


class TargetBaseline:
    """Times another kernel, after it has passed the quick suite and the timed shape."""

    def __init__(self, target: Target, settings: Settings, longest_call: float) -> None:
        """Raises `UsageError` for a bad target."""
        self._target = target
        self._settings = Settings(
            Level.QUICK, settings.seed, timeout=settings.timeout, in_process=settings.in_process
        )
        self._longest_call = longest_call
        self._suites: dict[DTypes | None, Suites] = {}
        self._results: list[CheckResult] = []
        self._verified: set[tuple[Suite, Shape]] = set()
        self._suites_in(None).close()

    def measure(self, job: Job, effort: Effort) -> BaselineTime:
        try:
            suite = self._suite_for(job)
            if (suite, job.shape) not in self._verified:
                self._verify(suite, job)
                self._verified.add((suite, job.shape))
            baseline_job = Job.of(suite.session, job.shape)
        finally:
            for suites in self._suites.values():
                suites.close()
        workload = Workload(load(self._target, baseline_job.plan), baseline_job)
        try:
            seconds = median(effort.sample(workload.call, workload.clock))
            workload.check()
        except WrongWhenTimed as error:
            raise NoBaseline(f"{self._target.name} is wrong when timed: {error}") from None
        return BaselineTime(f"{self._target.name} in {baseline_job.plan.dtypes}", seconds)

    def _suites_in(self, dtypes: DTypes | None) -> Suites:
        if dtypes not in self._suites:
            settings = replace(self._settings, dtypes=(dtypes,) if dtypes else ())
            self._suites[dtypes] = Suites(self._target, settings)
        return self._suites[dtypes]

    def _suite_for(self, job: Job) -> Suite:
        """Return the baseline's suite in the job's dtype, or else in its own first dtype."""
        usual = self._suites_in(None)
        if not usual:
            assert usual.obstacle
            raise NoBaseline(verification.why_not_timed([usual.obstacle]) or usual.obstacle.reason)
        offered, wanted = usual.worker.description.operation, job.plan.operation
        if offered.name != wanted.name:
            raise NoBaseline(f"{self._target.name} is not a {wanted.name} kernel")
        if offered.shapes.axes.names != wanted.shapes.axes.names:
            raise NoBaseline(f"{self._target.name} has other axes than {job.shape}")
        alike = [suite for suite in usual if suite.plan.dtypes == job.plan.dtypes]
        if not alike and not usual[0].plan.declaration.dtypes:
            alike = self._suites_in(job.plan.dtypes)
        return (alike or usual)[0]

    def _verify(self, suite: Suite, job: Job) -> None:
        name, plan = self._target.name, suite.session.plan
        if plan.backend.device == "emulated":
            raise NoBaseline(f"{name} is emulated")
        self._results += verification.rest_of_the_suite(suite, self._results)
        in_this_dtype = [result for result in self._results if result.dtype == plan.dtypes.name]
        if reason := verification.why_not_timed(in_this_dtype):
            raise NoBaseline(reason)
        if not plan.shapes.accepts(job.shape):
            raise NoBaseline(f"{name} does not take {job.shape}")
        if not verification.is_affordable(suite, job.shape, self._longest_call):
            raise NoBaseline(f"{name} is too slow at {job.shape} for the budget")
        result = verification.check_at(suite, job.shape)
        if result.status != "passed":
            raise NoBaseline(verification.why_not_timed([result]) or f"{name}: {result.reason}")
