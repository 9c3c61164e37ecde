"""Gathers results from every process, and ends the run with verdicts and report files."""

from collections import defaultdict
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_gemm.model.results import CheckResult, Finding
from pytest_gemm.plugin import options
from pytest_gemm.plugin.exits import CLOSING_ERROR, INCOMPLETE
from pytest_gemm.plugin.kernels import Kernels
from pytest_gemm.plugin.settings import start_directory
from pytest_gemm.report import files
from pytest_gemm.report.report import KernelReport
from pytest_gemm.runner.wording import SUITE_PATH
from pytest_gemm.suite.requirement import all_requirements

_LAST_FAILED = "cache/lastfailed"
_ExitCode = pytest.ExitCode


def _report_paths(config: pytest.Config) -> list[Path]:
    names = config.getoption("gemm_report") or ()
    return [start_directory(config) / Path(name).expanduser() for name in names]


class Summary:
    def __init__(self, config: pytest.Config, kernels: Kernels) -> None:
        self._config = config
        self._settings = kernels.settings
        self._targets = kernels.targets
        self.reports = {
            target.name: KernelReport.under(target.name, self._settings) for target in self._targets
        }
        self._paths = _report_paths(config)
        self._closing_lines: list[str] = []
        self._has_started = False  # whether every option and target was accepted
        self._has_other_failures = False  # among the user's own tests
        self._wanted_exit_code: int | None = None  # by an xdist worker
        self._undecided: dict[str, list[str]] = defaultdict(list)  # test ids, by kernel
        for path in self._paths:
            files.check_writable(path)

    def pytest_report_header(self) -> str:
        return f"gemm: level {self._settings.level.name.lower()}, seed {self._settings.seed}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """Remove earlier reports, which could be taken for this run's own if it were killed."""
        self._has_started = not self._config.getoption("collectonly")
        junit = self._config.getoption("xmlpath", None)
        paths = [*self._paths, Path(junit).expanduser()] if junit else self._paths
        if self._has_started:
            for path in paths:
                files.remove_earlier(path)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._wanted_exit_code = self._wanted_exit_code or getattr(report, "gemm_exit_code", None)
        results = [CheckResult.from_data(data) for data in getattr(report, "gemm_results", ())]
        for result in results:
            result.test_id = result.test_id or report.nodeid
            unlisted = KernelReport.under(result.kernel, self._settings)
            self.reports.setdefault(result.kernel, unlisted).results.append(result)
            if result.status in ("known", "skipped"):
                self._undecided[result.kernel].append(report.nodeid)
            terminal = self._config.pluginmanager.get_plugin("terminalreporter")
            if result.time_warning and terminal:
                terminal.write_line(f"\n{result.time_warning}", yellow=True)
                terminal.flush()
        self._has_other_failures |= report.failed and not report.nodeid.startswith(SUITE_PATH)
        if report.failed and not results and report.nodeid.startswith(SUITE_PATH):
            # A test that broke, or whose xdist worker died, has checked nothing.
            for name, kernel in self.reports.items():
                kernel.finished &= f"[{name}-" not in report.nodeid

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        if self._has_started:
            self._conclude(session)
            self._tell_junit()
        yield  # pytest writes the JUnit file, and records its failures
        if self._has_started:
            self._have_undecided_tests_rerun()
            self._write_reports(session)
        if error := session.stash.get(CLOSING_ERROR, None):
            self._closing_lines.append(f"ERROR: {error}")

    def _conclude(self, session: pytest.Session) -> None:
        """Settle each kernel's verdict, and the exit code."""
        self._put_in_order()
        session.exitstatus = self._wanted_exit_code or session.exitstatus
        if session.shouldfail or session.exitstatus not in (_ExitCode.OK, _ExitCode.TESTS_FAILED):
            for report in self.reports.values():
                report.finished = False
            has_a_bug = any(report.findings for report in self.reports.values())
            if has_a_bug and session.exitstatus != _ExitCode.INTERRUPTED:
                session.exitstatus = _ExitCode.TESTS_FAILED
            return
        if session.exitstatus == _ExitCode.OK:
            self._fail_if_unchecked(session)
            for report in self.reports.values():
                report.fail_stale_causes()
        verdicts = {report.verdict for report in self.reports.values()}
        if "failed" in verdicts:
            session.exitstatus = _ExitCode.TESTS_FAILED
        elif "incomplete" in verdicts and not self._has_other_failures:
            session.exitstatus = INCOMPLETE

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        reports = [report for report in self.reports.values() if report.results]
        if reports or self._closing_lines:
            terminalreporter.section(f"gemm, seed {self._settings.seed}")
        for line, verdict in (line for report in reports for line in report.summary()):
            terminalreporter.line(
                line, bold=bool(verdict), red=verdict == "failed", yellow=verdict == "incomplete"
            )
        for line in self._closing_lines:
            terminalreporter.line(line)

    def _tell_junit(self) -> None:
        """Add the "not checked" lines to JUnit. pytest's fixture cannot do so under xdist."""
        for plugin in self._config.pluginmanager.get_plugins():
            if hasattr(plugin, "add_global_property"):
                for name, report in self.reports.items():
                    line = f"{name}: not checked {report.not_checked}"
                    plugin.add_global_property("gemm_not_checked", line)

    def _put_in_order(self) -> None:
        """Sort the results, so that a report does not depend on which xdist worker was first."""
        rank = {test.name: index for index, test in enumerate(all_requirements())}
        for report in self.reports.values():
            report.add_unselected_dtypes()
            listed = (name for result in report.results for name in result.tests_by_dtype)
            dtypes = list(dict.fromkeys([*listed, *(result.dtype for result in report.results)]))
            report.results.sort(
                key=lambda result: (dtypes.index(result.dtype), rank.get(result.test, -1))
            )

    def _fail_if_unchecked(self, session: pytest.Session) -> None:
        """Fail the run if a named kernel had no case checked.

        Only `--lf`, or a target that comes from the configuration, may leave a kernel unchecked.
        """
        wanted = options.has_typed_target(self._config) and not self._config.getoption("lf", False)
        for target in self._targets:
            report = self.reports[target.name]
            is_unchecked = not report.cases["run"] and report.verdict != "incomplete"
            if not target.by_pattern and is_unchecked and (wanted or report.results):
                finding = Finding("interface", "nothing was checked", cause="nothing checked")
                report.results.append(CheckResult(report.name, "", "", "failed", finding=finding))
                session.exitstatus = _ExitCode.TESTS_FAILED
        if not wanted and self._config.args_source is self._config.ArgsSource.ARGS:
            self._note_an_absent_suite()
        if wanted and not any(report.cases["run"] for report in self.reports.values()):
            self._closing_lines.append("no kernel was checked, so the run fails")
            session.exitstatus = _ExitCode.TESTS_FAILED

    def _note_an_absent_suite(self) -> None:
        if not any(report.results for report in self.reports.values()):
            self._closing_lines.append(
                f"gemm_impls was not checked, since paths were given: add {SUITE_PATH} to them"
            )

    def _have_undecided_tests_rerun(self) -> None:
        """Make the next `--lf` rerun the tests that a finding skipped or xfailed."""
        failing = (name for name in self._undecided if self.reports[name].findings)
        ids = [test_id for name in failing for test_id in self._undecided[name]]
        if ids and hasattr(self._config, "cache"):
            failed = self._config.cache.get(_LAST_FAILED, {})
            self._config.cache.set(_LAST_FAILED, failed | dict.fromkeys(ids, True))

    def _write_reports(self, session: pytest.Session) -> None:
        for path in self._paths:
            try:
                files.write(path, list(self.reports.values()), self._settings.seed)
                self._closing_lines.append(f"report: {path}")
            except OSError as error:
                self._closing_lines.append(f"cannot write the report {path}: {error.strerror}")
                session.exitstatus = session.exitstatus or _ExitCode.USAGE_ERROR
