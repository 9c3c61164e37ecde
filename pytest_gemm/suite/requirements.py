"""Finds the tests of the conformance suite."""

from functools import cache
from importlib import import_module

from pytest_gemm.checks.plan import Plan
from pytest_gemm.checks.requirement import Requirement
from pytest_gemm.model.errors import UsageError

PACKAGE = "pytest_gemm_conformance"
GIVEN_CASE = "test_interface.py::test_given_case"


@cache
def all_requirements() -> tuple[Requirement, ...]:
    modules = (import_module(f"{PACKAGE}.{name}") for name in import_module(PACKAGE).FILES)
    members = (member for module in modules for member in vars(module).values())
    return tuple(member for member in members if isinstance(member, Requirement))


def requirements_for(plan: Plan) -> list[Requirement]:
    if plan.settings.case is not None:
        (given,) = (one for one in all_requirements() if one.name == GIVEN_CASE)
        if not given.applies_to(plan):
            raise UsageError("--gemm-case needs a shape, and a case that the kernel can be sent")
        return [given]
    return [one for one in all_requirements() if one.applies_to(plan)]
