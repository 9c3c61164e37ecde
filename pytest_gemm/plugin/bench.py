"""Implements `--gemm-bench` with pytest-benchmark's fixture, so that all its options work."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_gemm.kernels import registry
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.settings import parse_seconds
from pytest_gemm.model.timing import Timing
from pytest_gemm.plugin import options
from pytest_gemm.plugin.exits import ending_the_run, usage_errors
from pytest_gemm.plugin.kernels import Kernels
from pytest_gemm.plugin.settings import start_directory
from pytest_gemm.report.timing_text import conditions, count_lines, table_lines
from pytest_gemm.runner.wording import SUITE_PATH
from pytest_gemm.suite.opening import Suites
from pytest_gemm.timing.baseline import Baseline, NumpyBaseline, TargetBaseline
from pytest_gemm.timing.bench import Bench, FoundWrong, NotTimed, Sampler, TimingTask
from pytest_gemm.timing.sampling import Effort, Timer
from pytest_gemm.timing.shape_sets import ShapeChoice, parse_choice
from pytest_gemm.timing.verification import TEST
from pytest_gemm.timing.workload import Workload

TaskRunner = Callable[[TimingTask, Sampler], Timing]

_FILE, _FUNCTION = TEST.split("::")


class BenchPlugin:
    """Adds a speed item for each kernel, dtype and shape, and prints the table of results."""

    def __init__(self, config: pytest.Config, kernels: Kernels) -> None:
        self._config = config
        self._kernels = kernels
        self._choice = parse_choice(config.getoption("gemm_bench_shapes"))
        effort = Effort(
            float(config.getoption("benchmark_max_time")), config.getoption("benchmark_min_rounds")
        )
        budget = config.getoption("gemm_bench_budget") or options.BENCH_BUDGET
        budget = parse_seconds("budget", budget)
        # An xdist worker has no summary, and times nothing.
        summary = config.pluginmanager.get_plugin("gemm-summary")
        baseline = self._baseline(budget / (effort.rounds + 1)) if summary else None
        self._bench = Bench(summary.reports if summary else {}, effort, budget, baseline)

    @property
    def _benchmark_session(self) -> Any:
        return self._config.pluginmanager.get_plugin("pytest-benchmark")

    def items(self, parent: pytest.Collector, suites: Suites) -> Iterable[pytest.Item]:
        with usage_errors():
            return list(_speed_items(parent, suites, self._choice, self._run))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """Withdraw wrong kernels' timings before any are saved, even after an interruption."""
        try:
            return (yield)
        finally:
            wrong = self._bench.withdraw_wrong()
            saved = self._benchmark_session.benchmarks
            saved[:] = [record for record in saved if not _is_withdrawn(record, wrong)]

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        reports = self._bench.reports.values()
        if not any(report.results for report in reports):
            return
        timings = [Timing.from_data(data) for report in reports for data in report.timings]
        terminalreporter.section("gemm speed")
        for index, line in enumerate(table_lines(timings)):
            terminalreporter.line(line, bold=index == 0)
        for label, words in conditions(timings):
            terminalreporter.line(f"  {label:<11} {words}")
        for index, line in enumerate(counted := count_lines(reports)):
            terminalreporter.line(line, bold=index == 0)
        for note in dict.fromkeys(self._bench.notes):
            terminalreporter.line(note)
        if not (timings or counted or self._bench.notes):
            terminalreporter.line(self._why_nothing_was_timed())

    def _run(self, task: TimingTask, sampler: Sampler) -> Timing:
        self._kernels.open(task.suites.target)  # This stops the worker of any other kernel.
        with ending_the_run():
            return self._bench.run(task, sampler)

    def _baseline(self, longest_call: float) -> Baseline | None:
        text = self._config.getoption("gemm_bench_baseline") or "numpy"
        if text in ("none", "numpy"):
            return NumpyBaseline() if text == "numpy" else None
        # The baseline is loaded as a convolution only if every kernel of the run is one.
        flags = {target.flag for target in self._kernels.targets}
        request = ("conv" if flags == {"conv"} else "gemm"), text
        targets = registry.resolve([request], {}, start_directory(self._config))
        if len(targets) > 1:
            raise UsageError(f"the baseline {text!r} matches {len(targets)} kernels; name one")
        return TargetBaseline(targets[0], self._kernels.settings, longest_call)

    def _why_nothing_was_timed(self) -> str:
        if self._benchmark_session.disabled:
            return "nothing was timed: pytest-benchmark is disabled, as it is under xdist"
        return "nothing was timed: no test_speed was selected, or each was skipped (see -rs)"


def _is_withdrawn(record: Any, wrong: list[str]) -> bool:
    """Return whether a record of pytest-benchmark's is of a wrong or an unchecked kernel."""
    is_ours = f"/{TEST}[" in record.fullname and "kernel" in (record.params or {})
    was_checked = bool(record.extra_info)  # It is filled in only after the result is checked.
    return is_ours and (not was_checked or record.params["kernel"] in wrong)


class SpeedFile(pytest.Collector):
    """A parent that only gives speed items their node ids. Another collector returns the items."""

    def collect(self) -> list[pytest.Item]:
        return []


class SpeedItem(pytest.Function):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, FoundWrong):
            return str(excinfo.value)
        return super().repr_failure(excinfo)


class _SpeedTest:
    """The test function of one speed item. It lends `Bench` pytest-benchmark's sampling loop."""

    def __init__(self, task: TimingTask, run: TaskRunner) -> None:
        self._task = task
        self._run = run
        self._clock: Timer = time.perf_counter
        self.params = {
            "kernel": task.suites.target.name,
            "dtype": task.suite.plan.dtypes.name,
            "shape": str(task.shape),
        }
        self.id = "-".join(self.params.values())

    def device_clock(self) -> float:
        """Read the current clock. The fixture needs its timer before the device is known."""
        return self._clock()

    def test_speed(self, benchmark: Any) -> None:
        def sample(workload: Workload, rounds: int, calls: int) -> Sequence[float]:
            self._clock = workload.clock
            try:
                benchmark.pedantic(workload.call, rounds=rounds, iterations=calls)
            finally:
                self._clock = time.perf_counter
            return list(benchmark.stats.stats.data)

        if benchmark.disabled:
            raise _skip("pytest-benchmark is disabled, as it is under xdist")
        benchmark.param, benchmark.params = self.id, self.params
        operation = self._task.suite.plan.operation.name
        benchmark.group = f"{operation} {self.params['dtype']} {self.params['shape']}"
        try:
            benchmark.extra_info.update(self._run(self._task, sample).to_data())
        except NotTimed as reason:
            raise _skip(f"not timed: {reason}") from None


def _speed_items(
    parent: pytest.Collector, suites: Suites, choice: ShapeChoice, run: TaskRunner
) -> Iterator[SpeedItem]:
    file = SpeedFile.from_parent(
        parent, name=_FILE, nodeid=f"{SUITE_PATH}/{_FILE}", path=parent.path / _FILE
    )
    for suite in suites:
        if suite.forward_suite:  # Gradients are not timed.
            continue
        shapes = choice.shapes_for(suite.plan)
        for place, (shape, at_any_cost) in enumerate(shapes.items()):
            test = _SpeedTest(
                TimingTask(suites, suite, shape, at_any_cost, len(shapes) - place), run
            )
            name = f"{_FUNCTION}[{test.id}]"
            item = SpeedItem.from_parent(file, name=name, callobj=test.test_speed)
            item.add_marker(pytest.mark.benchmark(timer=test.device_clock))
            yield item


def _skip(reason: str) -> BaseException:
    """Return a skip that `-rs` reports at the item, and not at a line of this file."""
    return pytest.skip.Exception(reason, _use_item_location=True)
