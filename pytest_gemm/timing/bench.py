"""One run's timings, under the rule that a kernel with any finding has no figure."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_gemm.diagnosis.rerun import rerun_whole
from pytest_gemm.model.finding import Finding
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.timing import Timing
from pytest_gemm.reporting.report import KernelReport
from pytest_gemm.reporting.text import finding_lines
from pytest_gemm.suite.examination import Examination
from pytest_gemm.suite.subject import Subject
from pytest_gemm.timing import verification
from pytest_gemm.timing.baseline import Baseline, Measured, NoBaseline
from pytest_gemm.timing.figures import timing_of
from pytest_gemm.timing.job import Job
from pytest_gemm.timing.sampling import Effort
from pytest_gemm.timing.workload import Workload, WrongWhenTimed, load

# Times a workload in (rounds, calls in each), and returns the seconds of a call in each round.
Sampler = Callable[[Workload, int, int], Sequence[float]]

_UNTIMED_CALLS = 4  # to verify, to warm up, and to check again


class NotTimed(Exception):
    """Why there is no figure, when that is no new fault."""


class FoundWrong(Exception):
    """A finding that was first made on the way to a figure, as it is printed."""


@dataclass(frozen=True)
class Task:
    subject: Subject
    examination: Examination
    shape: Shape
    at_any_cost: bool  # the user spelled this shape out


@dataclass
class Bench:
    reports: Mapping[str, KernelReport]
    effort: Effort
    budget: float  # seconds for each kernel and format
    baseline: Baseline | None
    notes: list[str] = field(default_factory=list)
    _spent: dict[Examination, float] = field(default_factory=dict)
    _without_baseline: set[tuple[str, str, Shape]] = field(default_factory=set)

    def run(self, task: Task, sampler: Sampler) -> Timing:
        """Raises `NotTimed` or `FoundWrong`."""
        report = self.reports[task.subject.target.name]
        self._require_the_suite(task.subject, report)
        started, spent = time.monotonic(), self._spent.get(task.examination, 0.0)
        try:
            job = self._verified_job(task, report, self.budget - spent)
            timing = self._time(task, job, sampler)
        except WrongWhenTimed as error:
            result = _wrong_when_timed(task, str(error))
            report.results.append(result)
            raise _found_wrong(result) from None
        finally:
            self._spent[task.examination] = spent + time.monotonic() - started
        report.timings.append(timing.to_data())
        return timing

    def withdraw_wrong(self) -> list[str]:
        """Take back the figures of kernels that were found wrong later, and name those kernels."""
        wrong = [one for one in self.reports.values() if verification.first_fault(one.results)]
        for report in wrong:
            report.timings.clear()
            self.notes.append(f"no figure: {verification.objection(report.results)}")
        return [report.name for report in wrong]

    def _require_the_suite(self, subject: Subject, report: KernelReport) -> None:
        for examination in subject.examinations:
            if reason := verification.objection(report.results):
                raise NotTimed(reason)
            _record(report, verification.rest_of_the_suite(examination, report.results))
        if reason := verification.objection(report.results):
            raise NotTimed(reason)

    def _verified_job(self, task: Task, report: KernelReport, seconds: float) -> Job:
        examination, shape = task.examination, task.shape
        plan = examination.examiner.plan
        if plan.dialect.device == "emulated":
            self.notes.append("no figure for emulated kernels: their speed is the emulator's")
            raise NotTimed("an emulated kernel is never timed")
        if not plan.takes(shape):
            raise NotTimed(f"{shape} is outside its declared limits")
        each = seconds / (self.effort.rounds + _UNTIMED_CALLS)
        if not (task.at_any_cost or verification.is_affordable(examination, shape, each)):
            self.notes.append("shapes too slow for --gemm-bench-budget were left out")
            raise NotTimed("too slow at this shape for --gemm-bench-budget")
        result = verification.check_at(examination, shape)
        _record(report, [result])
        if result.status != "passed":
            raise NotTimed(verification.objection([result]) or f"not verified: {result.reason}")
        return Job.of(examination.examiner, shape)

    def _time(self, task: Task, job: Job, sampler: Sampler) -> Timing:
        workload = Workload(load(task.subject.target, job.plan), job)
        samples = sampler(workload, *self.effort.warm_up(workload.call, workload.clock))
        workload.check()
        return timing_of(task.subject.target.name, workload, samples, self._baseline_for(job))

    def _baseline_for(self, job: Job) -> Measured | None:
        """Timed again beside each kernel, since a machine's speed drifts during a run."""
        key = job.plan.operation.name, job.plan.formats.name, job.shape
        if self.baseline and key not in self._without_baseline:
            try:
                return self.baseline.measure(job, self.effort)
            except NoBaseline as reason:
                self._without_baseline.add(key)
                self.notes.append(f"no baseline: {reason}")
        return None


def _record(report: KernelReport, results: list[CheckResult]) -> None:
    report.results += results
    for result in results:
        if result.status == "failed":
            raise _found_wrong(result)


def _found_wrong(result: CheckResult) -> FoundWrong:
    assert result.finding
    return FoundWrong("\n".join(finding_lines(result.kernel, result.finding)))


def _wrong_when_timed(task: Task, symptom: str) -> CheckResult:
    target, plan = task.subject.target, task.examination.plan
    message = f"right at first, but not after repeated calls on normal data: {symptom}"
    finding = Finding("state", message, plan.formats.name, cause="wrong when timed")
    finding.case = plan.operation.describe(task.shape)
    finding.rerun = f"{rerun_whole(target, plan)} --gemm-bench --gemm-bench-shapes={task.shape}"
    result = CheckResult(target.name, finding.dtype, verification.TEST, "failed", finding=finding)
    result.test_id = verification.test_id(task.examination, task.shape)
    return result
