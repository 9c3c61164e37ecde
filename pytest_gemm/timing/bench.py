"""Verifies and times the kernels of one run. A kernel that has any finding gets no timing."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from pytest_gemm.cases.plan import Plan
from pytest_gemm.model.results import CheckResult, Finding
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.timing import Roofline, Timing
from pytest_gemm.report.report import KernelReport
from pytest_gemm.report.text import finding_lines
from pytest_gemm.runner.wording import rerun_whole
from pytest_gemm.suite.opening import Suites
from pytest_gemm.suite.suite import Suite
from pytest_gemm.timing import machine, verification
from pytest_gemm.timing.baseline import Baseline, BaselineTime, NoBaseline
from pytest_gemm.timing.counts import counts_of
from pytest_gemm.timing.roofline import roofline
from pytest_gemm.timing.sampling import Effort, median_and_spread
from pytest_gemm.timing.workload import Job, Workload, WrongWhenTimed, load

# It takes the rounds and the calls per round, and returns the seconds of one call in each round.
Sampler = Callable[[Workload, int, int], Sequence[float]]

_UNTIMED_CALLS = 4  # to verify, to warm up, and to check again
_SHORTEST_TIMING = 0.02  # seconds
_TIMINGS_PER_SHARE = 6  # A shape's budget also pays for warming up, the baseline and the checks.
_TRANSFER_EFFORT = Effort(seconds=0.0, rounds=3)


class NotTimed(Exception):
    """A shape was not timed, for a reason other than a new bug. The message says why."""


class FoundWrong(Exception):
    """Verifying or timing a kernel found a new bug. The message is the printed finding."""


@dataclass(frozen=True)
class TimingTask:
    """One kernel, dtype and shape to be timed."""

    suites: Suites  # all of the kernel's, since a bug in any dtype prevents timing
    suite: Suite  # that of the dtype to be timed
    shape: Shape
    at_any_cost: bool  # The user asked for this very shape.
    shapes_left: int  # for this kernel and dtype, including this one


@dataclass
class Bench:
    reports: Mapping[str, KernelReport]
    effort: Effort
    budget: float  # seconds for each kernel and dtype
    baseline: Baseline | None
    notes: list[str] = field(default_factory=list)
    _spent: dict[Suite, float] = field(default_factory=dict)
    _without_baseline: set[tuple[str, str, Shape]] = field(default_factory=set)

    def run(self, task: TimingTask, sampler: Sampler) -> Timing:
        """Verify and time one shape, and record it. Raises `NotTimed` or `FoundWrong`."""
        report = self.reports[task.suites.target.name]
        self._finish_the_suite(task.suites, report)
        started, spent = time.monotonic(), self._spent.get(task.suite, 0.0)
        try:
            job = self._verified_job(task, report, self.budget - spent)
            if job.plan.backend.device == "emulated":
                report.counts.append(counts_of(task.suites.target, job))
                raise NotTimed("an emulated kernel is counted, and never timed")
            if job.plan.backend.device == "cuda":
                task.suites.close()  # Its worker would otherwise keep holding GPU memory.
            started += _seconds_to_prepare_the_roofline(job.plan)  # No kernel's budget pays for it.
            share = (self.budget - spent) / task.shapes_left
            timing = self._time(task, job, sampler, self._effort_within(share))
        except WrongWhenTimed as error:
            result = _wrong_when_timed(task, str(error))
            report.results.append(result)
            raise _found_wrong(result) from None
        finally:
            self._spent[task.suite] = spent + time.monotonic() - started
        report.timings.append(timing.to_data())
        return timing

    def withdraw_wrong(self) -> list[str]:
        """Remove the timings of kernels that were later found wrong, and return their names."""
        wrong = [
            report for report in self.reports.values() if verification.first_failure(report.results)
        ]
        for report in wrong:
            report.timings.clear()
            report.counts.clear()
            self.notes.append(f"timings withdrawn: {verification.why_not_timed(report.results)}")
        return [report.name for report in wrong]

    def _finish_the_suite(self, suites: Suites, report: KernelReport) -> None:
        """Run the tests that were deselected. Raises `NotTimed` or `FoundWrong` if any fails."""
        for suite in suites:
            if reason := verification.why_not_timed(report.results):
                raise NotTimed(reason)
            _record_or_raise(report, verification.rest_of_the_suite(suite, report.results))
        if reason := verification.why_not_timed(report.results):
            raise NotTimed(reason)

    def _verified_job(self, task: TimingTask, report: KernelReport, seconds: float) -> Job:
        suite, shape = task.suite, task.shape
        plan = suite.session.plan
        if not plan.shapes.accepts(shape):
            raise NotTimed(f"{shape} is outside its declared limits")
        per_call = seconds / (self.effort.rounds + _UNTIMED_CALLS)
        if not (task.at_any_cost or verification.is_affordable(suite, shape, per_call)):
            self.notes.append("shapes too slow for --gemm-bench-budget were left out")
            raise NotTimed("too slow at this shape for --gemm-bench-budget")
        result = verification.check_at(suite, shape)
        _record_or_raise(report, [result])
        if result.status != "passed":
            raise NotTimed(verification.why_not_timed([result]) or f"not verified: {result.reason}")
        return Job.of(suite.session, shape)

    def _effort_within(self, seconds: float) -> Effort:
        """Return the usual effort, shortened to fit one shape's share of the budget."""
        return replace(
            self.effort,
            seconds=min(self.effort.seconds, max(seconds / _TIMINGS_PER_SHARE, _SHORTEST_TIMING)),
        )

    def _time(self, task: TimingTask, job: Job, sampler: Sampler, effort: Effort) -> Timing:
        workload = Workload(load(task.suites.target, job.plan), job)
        samples = sampler(workload, *effort.warm_up(workload.call, workload.clock))
        workload.check()
        baseline = self._baseline_for(job, effort)
        return timing_of(task.suites.target.name, workload, samples, baseline)

    def _baseline_for(self, job: Job, effort: Effort) -> BaselineTime | None:
        """Time the baseline again for each kernel, since a machine's speed drifts during a run."""
        key = job.plan.operation.name, job.plan.dtypes.name, job.shape
        if self.baseline and key not in self._without_baseline:
            try:
                return self.baseline.measure(job, effort)
            except NoBaseline as reason:
                self._without_baseline.add(key)
                self.notes.append(f"no baseline: {reason}")
        return None


def _record_or_raise(report: KernelReport, results: list[CheckResult]) -> None:
    report.results += results
    for result in results:
        if result.status == "failed":
            raise _found_wrong(result)


def _found_wrong(result: CheckResult) -> FoundWrong:
    assert result.finding
    return FoundWrong("\n".join(finding_lines(result.kernel, result.finding)))


def _wrong_when_timed(task: TimingTask, symptom: str) -> CheckResult:
    target, plan = task.suites.target, task.suite.plan
    message = f"correct at first, but wrong after repeated calls on normal data: {symptom}"
    finding = Finding("state", message, plan.dtypes.name, cause="wrong when timed")
    finding.case = plan.operation.shapes.describe(task.shape)
    finding.rerun = f"{rerun_whole(target, plan)} --gemm-bench --gemm-bench-shapes={task.shape}"
    result = CheckResult(target.name, finding.dtype, verification.TEST, "failed", finding=finding)
    result.test_id = verification.test_id(task.suite, task.shape)
    return result


def timing_of(
    kernel: str, workload: Workload, samples: Sequence[float], baseline: BaselineTime | None
) -> Timing:
    job, plan = workload.job, workload.job.plan
    on_gpu = plan.backend.device == "cuda"
    seconds, spread = median_and_spread(samples)
    simulated = workload.simulated()
    return Timing(
        kernel=kernel,
        operation=plan.operation.name,
        dtype=plan.dtypes.name,
        shape=str(job.shape),
        device=plan.backend.device,
        hardware=machine.hardware(plan.backend),
        operations=job.operations,
        bytes_moved=job.bytes_moved,
        seconds=seconds,
        spread=spread,
        threads=machine.thread_counts(),
        baseline=baseline.name if baseline else None,
        baseline_seconds=baseline.seconds if baseline else None,
        roofline=_roofline_of(plan),
        seconds_with_transfers=_seconds_with_transfers(workload) if on_gpu else None,
        simulated_cycles=int(simulated["cycles"]) if simulated else None,
        simulated_utilisation=float(simulated["utilisation"]) if simulated else None,
    )


def _roofline_of(plan: Plan) -> Roofline | None:
    return roofline(plan.backend, plan.dtypes, plan.arithmetic.multiply.bits)


def _seconds_to_prepare_the_roofline(plan: Plan) -> float:
    """Measure the machine's roofline, which is cached for the run, and return how long it took."""
    started = time.monotonic()
    _roofline_of(plan)
    return time.monotonic() - started


def _seconds_with_transfers(workload: Workload) -> float:
    return median(_TRANSFER_EFFORT.sample(workload.call_with_transfers, time.perf_counter))
