"""Wraps a kernel as a plain function for users' own tests, whatever its calling convention."""

from collections.abc import Sequence
from typing import Any

from pytest_gemm.cases.plan import Plan
from pytest_gemm.kernels.arrays import to_numpy
from pytest_gemm.model.case import FIRST, OUTPUT, Case
from pytest_gemm.model.dtypes import Array, DTypes, dtype_of
from pytest_gemm.model.errors import Inexpressible
from pytest_gemm.model.layouts import Layout
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.shapes import Shape
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.data.assembly import ignored_output
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.problem import Problem, Rule
from pytest_gemm.runner.session import Session
from pytest_gemm.suite.opening import Suites


class BoundKernel:
    """Calls the kernel in its worker, on guarded copies that keep the operands' strides.

    A call raises `Inexpressible` if the kernel's declaration excludes it, or if the kernel rejects
    an input that it is allowed to reject.
    """

    def __init__(self, suites: Suites, callers: Operation, tally: CheckResult) -> None:
        self._suites, self._name = suites, suites.target.name
        self._test_operation = callers  # It has the tensor orders that the user's test works in.
        self._tally = tally

    def __repr__(self) -> str:
        return f"<kernel {self._name}>"

    def __call__(self, *passed: Any, **parameters: Any) -> Array:
        """Return the result for the factors, any scales and any optional operands, in that order.

        Quantised values are passed unpacked. A convolution's geometry is passed by keyword.
        """
        __tracebackhide__ = True
        operation = self._suites[0].plan.operation
        expected = operation.operands
        if expected.encoded or expected.required != self._test_operation.operands.required:
            self._test_operation = operation  # The test can only use the kernel's own convention.
        interface = self._test_operation.interface

        arrays = self._take_arrays(operation, passed, parameters)
        a, b = arrays[FIRST], arrays[expected.factors[-1]]  # A single factor serves as both.
        session, is_tested_dtype = self._session_for(a, b)
        plan = session.plan
        shape = interface.shape_of(a, b, **parameters)
        operands = {
            role: plan.operation.interface.converted(role, array, interface)
            for role, array in arrays.items()
        }
        case = _case_for(plan, shape, operands)
        if not (plan.cases.admits(case) and _has_aligned_rows(plan, case, operands)):
            raise Inexpressible(f"the declaration of {self._name} excludes this call")
        result = self._run(session, case, operands, is_tested_dtype)
        return interface.converted(OUTPUT, result, plan.operation.interface)

    def _take_arrays(
        self, operation: Operation, passed: Sequence[Any], parameters: dict[str, Any]
    ) -> dict[str, Array]:
        """Return a call's operands by role. Those given by keyword are taken from `parameters`."""
        __tracebackhide__ = True
        scales = operation.operands.scales
        roles = [*operation.operands.factors, *scales, *self._test_operation.operands.optional]
        if len(passed) > len(roles):
            raise TypeError(f"{self._name} takes the operands {', '.join(roles)}, and no more")
        given = dict(zip(roles, passed, strict=False))
        given |= {role: parameters.pop(role) for role in roles if role in parameters}
        arrays = {role: to_numpy(array) for role, array in given.items() if array is not None}
        if missing := [role for role in scales if role not in arrays]:
            raise Inexpressible(f"{self._name} also takes {', '.join(missing)}")
        return arrays

    def _run(
        self, session: Session, case: Case, operands: dict[str, Array], is_tested_dtype: bool
    ) -> Array:
        """Call the kernel and return its result, or raise the exception for what went wrong."""
        __tracebackhide__ = True
        plan = session.plan
        if case.output != "absent":
            ignored = case.but(output="zero" if case.beta else "poison")
            operands[OUTPUT] = ignored_output(plan.operation, ignored, plan.dtypes.c)
        strides = {
            role: tuple(step // operands[role].itemsize for step in operands[role].strides)
            for role in plan.layouts.unusual_roles(case)
            if not plan.declaration.pack  # Packing makes a new array, with strides of its own.
        }
        problem = Problem(plan.operation, plan.arithmetic, case, operands, Rule.BOUNDED)
        answer = session.call(problem, strides)

        if symptom := answer.symptom:
            message = f"{self._name}: {symptom.summary}"
            if symptom.sign is Sign.OUT_OF_MEMORY or symptom.absent:
                raise symptom.as_error(self._name)
            rejects_the_case = symptom.is_a_refusal and plan.cases.may_refuse(case)
            rejects_the_dtype = symptom.may_refuse_the_dtype and not is_tested_dtype
            if rejects_the_case or rejects_the_dtype:
                self._tally.refused += 1
                raise Inexpressible(f"refused by {message}")
            raise AssertionError(f"{message}\n{symptom.output}".strip())

        assert answer.result is not None
        output = dtype_of(answer.result.dtype)
        if not is_tested_dtype and output and not output.holds(plan.dtypes.c):
            raise Inexpressible(f"{self._name} returns {output.name} for these operands")
        self._tally.run += 1
        return answer.result

    def _session_for(self, a: Array, b: Array) -> tuple[Session, bool]:
        """Return a session for these factors' dtypes, and whether the suite tests those dtypes."""
        dtype_a, dtype_b = dtype_of(a.dtype), dtype_of(b.dtype)
        if dtype_a is None or dtype_b is None:
            raise TypeError(f"operands of {a.dtype} and {b.dtype} are not supported")
        for suite in self._suites:
            if (suite.plan.dtypes.a.numpy, suite.plan.dtypes.b.numpy) == (a.dtype, b.dtype):
                return suite.session, True
        usual = self._suites[0].session
        if usual.plan.declaration.dtypes:
            raise Inexpressible(f"{self._name} does not declare {dtype_a.name}")
        return usual.under(usual.plan.but(dtypes=DTypes(dtype_a, dtype_b))), False


def _case_for(plan: Plan, shape: Shape, operands: dict[str, Array]) -> Case:
    """Return the case that describes a call on the user's own arrays."""
    factors = plan.operation.operands.factors
    optional = frozenset(operands.keys() - {*factors, *plan.operation.operands.scales})
    # The output is passed if the kernel takes one, since our own output has canaries around it.
    case = plan.cases.at(shape, given=optional, output=plan.cases.outputs[-1])
    return case.laid_out({role: _layout_of(operands[role], case.layouts[role]) for role in factors})


def _has_aligned_rows(plan: Plan, case: Case, operands: dict[str, Array]) -> bool:
    """Return whether each row of a padded factor has the declared alignment."""
    factors = plan.operation.operands.factors
    padded = (operands[role] for role in factors if case.layouts[role].spacing == "padded")
    return all(
        step == array.itemsize or size == 1 or step % plan.declaration.alignment == 0
        for array in padded
        for step, size in zip(array.strides, array.shape, strict=True)
    )


def _layout_of(array: Array, base: Layout) -> Layout:
    """Return the named layout that is closest to an array's strides."""
    steps = [abs(stride) // array.itemsize for stride in array.strides]
    long_axes = [axis for axis, size in enumerate(array.shape) if size > 1]
    orders = (base.order, "row", "col" if array.ndim < 4 else "channels_last")
    for order in orders:
        dense = Layout(order).strides(array.shape)
        if all(array.strides[axis] == dense[axis] * array.itemsize for axis in long_axes):
            return base._replace(order=order)

    # The array is not dense. Its order is the one that has the same innermost axis.
    strided_axes = [axis for axis in long_axes if steps[axis]]
    inner = min(strided_axes, key=steps.__getitem__, default=None)
    matching = (order for order in orders if Layout(order).axes_outward(array.ndim)[0] == inner)
    if len(strided_axes) < len(long_axes):
        spacing = "broadcast"
    elif any(array.strides[axis] < 0 for axis in long_axes):
        spacing = "reversed"
    elif inner is not None and steps[inner] == 1:
        spacing = "padded"
    else:
        spacing = "strided"
    return base._replace(order=next(matching, "row"), spacing=spacing)
