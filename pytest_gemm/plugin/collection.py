"""Adds the installed suite to what pytest collects, under the path `gemm-suite`."""

import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator

import pytest

from pytest_gemm.model.errors import unknown
from pytest_gemm.plugin import options
from pytest_gemm.plugin.exits import WANTED_EXIT_CODE
from pytest_gemm.plugin.items import RESULTS, FixedItem, RequirementItem, SuiteItem
from pytest_gemm.plugin.kernels import Kernels
from pytest_gemm.runner.wording import SUITE_PATH
from pytest_gemm.suite.opening import Suites

# pytest prints node ids relative to the current folder, so a pasted one may start with "../".
_SELECTOR = re.compile(rf"(?:\.{{1,2}}[/\\])*({SUITE_PATH}(?:[/\\].*|::.*)?)", re.DOTALL)

# Functions that add items after each kernel's suite tests.
EXTRA_ITEMS = pytest.StashKey[list[Callable[[pytest.Collector, Suites], Iterable[pytest.Item]]]]()


class SuiteNode(pytest.Collector):
    """Collects the suite's items directly. With modules between, `--lf` would drop them all."""

    items: list[pytest.Item]

    def collect(self) -> list[pytest.Item]:
        return self.items


class SuiteCollection:
    """The hooks that collect the suite, and that attach its results to pytest's reports."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._node: SuiteNode | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        config = session.config
        picked = {argument: _selector(config, argument) for argument in config.args}
        selectors = list(filter(None, picked.values()))
        if config.args_source is config.ArgsSource.ARGS:
            config.args = [argument for argument in config.args if not picked[argument]]
        else:
            selectors = [SUITE_PATH]
            if options.has_typed_target(config):
                config.args = []
        # Here a bad target is a usage error. During collection it would be a collection error.
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        for count, target in enumerate(self._kernels.targets, 1):
            if terminal and terminal.isatty and config.get_verbosity() >= 0:
                total = len(self._kernels.targets)
                terminal.rewrite(f"loading {target.name} ({count} of {total})", erase=True)
            self._kernels.open(target)
        if selectors:
            self._node = SuiteNode.from_parent(
                session, name=SUITE_PATH, nodeid=SUITE_PATH, path=config.rootpath / SUITE_PATH
            )
            self._node.items = _selected(list(self._items(self._node)), selectors)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        yield
        chosen = defaultdict(list)
        for item in items:
            if isinstance(item, RequirementItem):
                chosen[item.suite].append(item.requirement)
        for suite, requirements in chosen.items():
            suite.select(requirements)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and self._node and report.passed:
            report.result.append(self._node)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # A suite test is finished after its call. A user's test may still fail in a fixture.
        last_phase = "call" if isinstance(item, SuiteItem) else "teardown"
        results = item.stash.get(RESULTS, [])
        for result in results:
            if result.status == "passed" or (report.failed and not isinstance(item, SuiteItem)):
                result.status = report.outcome
        if results and call.when == last_phase:
            vars(report)["gemm_results"] = [result.to_data() for result in results]
            del item.stash[RESULTS]
        vars(report)["gemm_exit_code"] = item.session.stash.get(WANTED_EXIT_CODE, None)
        return report

    def _items(self, node: SuiteNode) -> Iterator[pytest.Item]:
        for target in self._kernels.targets:
            suites = self._kernels.open(target)
            known_results = [suites.obstacle] if suites.obstacle else suites.stale_xfails()
            for result in known_results:
                yield FixedItem.make(
                    node, f"{SUITE_PATH}/{result.test}[{target.name}]", result=result
                )
            for suite in suites.all:
                for requirement in suite.requirements:
                    yield RequirementItem.make(
                        node,
                        suite.test_id(requirement),
                        target=target,
                        suite=suite,
                        requirement=requirement,
                    )
            for extra_items in node.config.stash[EXTRA_ITEMS]:
                yield from extra_items(node, suites)


def _selector(config: pytest.Config, argument: str) -> str | None:
    """Return the node id that a command-line argument selects, or None if it is not the suite's."""
    if match := _SELECTOR.fullmatch(argument):
        return match[1].replace("\\", "/").rstrip("/")
    rest = options.folder_selector(config, argument)
    return None if rest is None else SUITE_PATH + rest


def _selected(items: list[pytest.Item], selectors: list[str]) -> list[pytest.Item]:
    def picks(selector: str, item: pytest.Item) -> bool:
        rest = item.nodeid.removeprefix(selector)
        return rest != item.nodeid and (not rest or rest.startswith(("/", "::", "[")))

    # If a kernel cannot run, the item that says why stands for any test that was selected.
    obstacles = [item for item in items if isinstance(item, FixedItem) and not item.result.dtype]
    for selector in selectors:
        if not obstacles and not any(picks(selector, item) for item in items):
            raise pytest.UsageError(str(unknown("test", selector, (item.nodeid for item in items))))
    return [
        item
        for item in items
        if item in obstacles or any(picks(selector, item) for selector in selectors)
    ]
