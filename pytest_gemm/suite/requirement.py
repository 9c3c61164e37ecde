"""Defines the decorators with which `conformance/` is written, and collects its tests."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from pytest_gemm.cases.plan import Cases, Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.results import Finding, Fingerprint

# Judges a fingerprint. It returns what is wrong with it, or None.
Reading = Callable[[Plan, Fingerprint], Finding | None]
PACKAGE = "pytest_gemm_conformance"
SHORT_PASS = "test_undeclared.py::test_short_pass"
GIVEN_CASE = "test_interface.py::test_given_case"


@dataclass(frozen=True)
class Requirement:
    """One test of the suite. It applies to a kernel for which it has a case."""

    source: Cases | Reading  # the function in `conformance/`
    cases: Cases
    reading: Reading | None = None  # if the test judges the fingerprint
    promise: str | None = None  # if the test applies only to kernels that make this promise

    @property
    def name(self) -> str:
        """The test's node id inside the suite, such as `test_shapes.py::test_vectors`."""
        return f"{self.source.__module__.rpartition('.')[2]}.py::{self.source.__name__}"

    @property
    def words(self) -> str:
        """What the test requires, which is the first paragraph of its docstring."""
        return " ".join((self.source.__doc__ or "").partition("\n\n")[0].split())

    @property
    def place(self) -> tuple[Path, int]:
        """The file and the line at which the test is defined."""
        return Path(self.source.__code__.co_filename), self.source.__code__.co_firstlineno

    def cases_for(self, plan: Plan) -> Iterable[Case]:
        """Return those of the test's cases that the kernel can take. Some may be repeated."""
        has_probes = "selector-a" in plan.operation.generators or plan.operation.scale_probe
        if self.reading and not has_probes:
            return ()  # The fingerprint cannot be measured without its probe data.
        if self.promise and self.promise not in plan.declaration.promises:
            return ()
        return filter(plan.cases.admits, self.cases(plan))

    def applies_to(self, plan: Plan) -> bool:
        return any(True for _ in self.cases_for(plan))


def required(cases: Cases) -> Requirement:
    """Make a test of a function that yields cases.

    The kernel must compute each case correctly, or reject it where that is allowed.
    """
    return Requirement(cases, cases)


def promised(promise: str) -> Callable[[Cases], Requirement]:
    """Make a test like `required`, which applies only to a kernel that declares this promise."""
    return lambda cases: Requirement(cases, cases, promise=promise)


def measured(promise: str | None = None) -> Callable[[Reading], Requirement]:
    """Make a test of a function that takes the fingerprint, and returns a finding or None.

    The function raises `Unobservable`, with the reason, if the fingerprint cannot tell.
    """
    return lambda reading: Requirement(reading, _first_case_only, reading, promise)


def _first_case_only(plan: Plan) -> list[Case]:
    return [plan.first_case] if plan.first_case else []


@cache
def all_requirements() -> tuple[Requirement, ...]:
    """Return every test of the specification, in the order in which they run."""
    modules = (import_module(f"{PACKAGE}.{name}") for name in import_module(PACKAGE).FILES)
    members = (member for module in modules for member in vars(module).values())
    return tuple(member for member in members if isinstance(member, Requirement))


def requirements_for(plan: Plan) -> list[Requirement]:
    """Return the tests that apply to a plan. A short pass and `--gemm-case` each have just one."""
    if plan.variant:
        return [test for test in all_requirements() if test.name == SHORT_PASS]
    if plan.settings.case is not None:
        if plan.settings.case.gradient is not None and not plan.operation.gradient:
            return []
        (given,) = (test for test in all_requirements() if test.name == GIVEN_CASE)
        if not given.applies_to(plan):
            raise UsageError("--gemm-case needs a shape, and a case that the kernel can take")
        return [given]
    return [test for test in all_requirements() if test.applies_to(plan)]


def cases_to_measure() -> tuple[Cases, dict[str, Cases]]:
    """Return the cases that the fingerprint uses: the code paths, and those of each promise."""
    promises = {test.promise: test.cases for test in all_requirements() if test.promise}
    return import_module(f"{PACKAGE}.paths").paths, promises
