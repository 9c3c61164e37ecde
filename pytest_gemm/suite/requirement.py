"""The form in which the specification is written, and where it is found."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from pytest_gemm.cases.plan import Cases, Plan
from pytest_gemm.model.case import Case
from pytest_gemm.model.errors import UsageError
from pytest_gemm.model.results import Finding, Fingerprint

Reading = Callable[[Plan, Fingerprint], Finding | None]
PACKAGE = "pytest_gemm_conformance"
SHORT_PASS = "test_undeclared.py::test_short_pass"
GIVEN_CASE = "test_interface.py::test_given_case"


@dataclass(frozen=True)
class Requirement:
    """One test of the suite. It applies to a kernel for which it has a case."""

    source: Cases | Reading
    cases: Cases
    reading: Reading | None = None
    promise: str | None = None

    @property
    def name(self) -> str:
        """Its node id inside the suite."""
        return f"{self.source.__module__.rpartition('.')[2]}.py::{self.source.__name__}"

    @property
    def words(self) -> str:
        """What it requires: the first paragraph of its docstring."""
        return " ".join((self.source.__doc__ or "").partition("\n\n")[0].split())

    @property
    def place(self) -> tuple[Path, int]:
        """Its file, and its first line."""
        return Path(self.source.__code__.co_filename), self.source.__code__.co_firstlineno

    def cases_for(self, plan: Plan) -> Iterable[Case]:
        has_probes = "selector-a" in plan.operation.generators or plan.operation.scale_probe
        if self.reading and not has_probes:
            return ()  # the fingerprint needs its probes
        if self.promise and self.promise not in plan.declaration.promises:
            return ()
        return filter(plan.cases.admits, self.cases(plan))

    def applies_to(self, plan: Plan) -> bool:
        return any(True for _ in self.cases_for(plan))


def required(cases: Cases) -> Requirement:
    """The kernel must get right, or refuse where it may, each case that the function yields."""
    return Requirement(cases, cases)


def promised(promise: str) -> Callable[[Cases], Requirement]:
    """As `required`, for a kernel that has this among its promises."""
    return lambda cases: Requirement(cases, cases, promise=promise)


def measured(promise: str | None = None) -> Callable[[Reading], Requirement]:
    """The function is given the fingerprint, and returns what is wrong with it, if anything.

    It raises `Unobservable`, with the reason, if the fingerprint cannot tell.
    """
    return lambda reading: Requirement(
        reading, lambda plan: filter(None, [plan.first_case]), reading, promise
    )


@cache
def all_requirements() -> tuple[Requirement, ...]:
    modules = (import_module(f"{PACKAGE}.{name}") for name in import_module(PACKAGE).FILES)
    members = (member for module in modules for member in vars(module).values())
    return tuple(member for member in members if isinstance(member, Requirement))


def requirements_for(plan: Plan) -> list[Requirement]:
    if plan.variant:
        return [test for test in all_requirements() if test.name == SHORT_PASS]
    if plan.settings.case is not None:
        if plan.settings.case.gradient is not None and not plan.suffix:
            return []
        (given,) = (one for one in all_requirements() if one.name == GIVEN_CASE)
        if not given.applies_to(plan):
            raise UsageError("--gemm-case needs a shape, and a case that the kernel can be sent")
        return [given]
    return [one for one in all_requirements() if one.applies_to(plan)]


def cases_to_measure() -> tuple[Cases, dict[str, Cases]]:
    """What the fingerprint takes from the specification: the paths, and each promise's cases."""
    promises = {one.promise: one.cases for one in all_requirements() if one.promise}
    return import_module(f"{PACKAGE}.paths").paths, promises
