"""Defines the values of the fixtures: a device, and a case with its expected result."""

from dataclasses import dataclass, field
from typing import Any

from pytest_gemm.cases.plan import Plan
from pytest_gemm.closeness.assertions import assert_solves
from pytest_gemm.kernels import arrays
from pytest_gemm.kernels.arrays import to_numpy
from pytest_gemm.kernels.arrays.interface import ArrayLibrary
from pytest_gemm.model.case import FIRST, SECOND, Case
from pytest_gemm.model.dtypes import Array
from pytest_gemm.model.errors import Inexpressible
from pytest_gemm.model.layouts import Layout
from pytest_gemm.ops.data.source import ProblemSource
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.call import Placed, call_for


@dataclass(frozen=True)
class Device:
    """A device with an array library, for moving a test's own arrays to it and back."""

    name: str
    library: ArrayLibrary = field(repr=False)

    @classmethod
    def named(cls, name: str, library: str | None = None) -> "Device":
        """Return the device with this name. Raises `Unavailable` if the machine lacks it."""
        return cls(name, arrays.library(library or ("cupy" if name == "cuda" else "numpy"), name))

    def asarray(self, values: Any) -> Any:
        """Return a dense, row-major copy of an array on this device."""
        values = to_numpy(values)
        return self.library.array(*Placed(values, Layout().strides(values.shape)).in_own_memory())

    def to_numpy(self, array: Any) -> Array:
        return to_numpy(array)


@dataclass(frozen=True)
class Sample:
    """One case for a user's test. Its operands are small integers, so every sum is exact."""

    a: Any = field(repr=False)
    b: Any = field(repr=False)  # None if the operation has only one factor
    expected: Array = field(repr=False)
    parameters: dict[str, Any]  # for a convolution, the keyword arguments of PyTorch's function
    problem: Problem = field(repr=False)
    operands: dict[str, Any] = field(repr=False)  # by role: the factors, and any scales or groups
    unpacked: dict[str, Any] = field(repr=False)  # the same for a kernel fixture, not packed

    def check(self, result: Any) -> None:
        """Raise `AssertionError` unless the result is correct."""
        __tracebackhide__ = True
        assert_solves(result, self.problem)


def sample(plan: Plan, case: Case, device: Device) -> Sample:
    """Return a case's operands on a device. Raises `Inexpressible` if its layout is impossible."""
    problem = ProblemSource(plan.operation, plan.arithmetic, plan.settings.seed).of(case)
    if problem is None:
        raise Inexpressible("with a stride of 0, sums of this length would not be exact")
    operation, placed = plan.operation, call_for(plan, problem).operands
    roles = (*operation.operands.factors, *operation.operands.scales)
    parameters = operation.interface.keywords(case.shape)
    operands = {
        role: device.library.array(*placed[role].in_own_memory())
        for role in (*roles, *operation.operands.fixed)
    }
    unpacked = {role: problem.operands[role] for role in roles} | parameters
    expected = problem.expect(plan.dtypes.c).value.astype(plan.dtypes.output)
    a, b = operands[FIRST], operands.get(SECOND)
    return Sample(a, b, expected, parameters, problem, operands, unpacked)
