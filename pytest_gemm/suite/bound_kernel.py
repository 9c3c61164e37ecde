"""A target as a plain function for users' own tests, whatever its own convention."""

from typing import Any

from pytest_gemm.cases.plan import Plan
from pytest_gemm.kernels.arrays import to_numpy
from pytest_gemm.model.case import FACTORS, FIRST, OUTPUT, SECOND, Case
from pytest_gemm.model.errors import Inexpressible
from pytest_gemm.model.formats import Array, Formats, format_of
from pytest_gemm.model.layouts import Layout
from pytest_gemm.model.results import CheckResult
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.data.assembly import ignored_output
from pytest_gemm.ops.operation import Operation
from pytest_gemm.ops.problem import Problem, Rule
from pytest_gemm.runner.session import Session
from pytest_gemm.suite.opening import Suites


class BoundKernel:
    """Calls the kernel in its worker, on guarded copies that keep the operands' strides.

    Raises `Inexpressible` for a call that the kernel has declared out, or may refuse and does.
    """

    def __init__(self, suites: Suites, callers: Operation, tally: CheckResult) -> None:
        self._suites, self._name = suites, suites.target.name
        self._callers = callers  # with the tensor orders in which the test works
        self._tally = tally

    def __repr__(self) -> str:
        return f"<kernel {self._name}>"

    def __call__(self, *passed: Any, **parameters: Any) -> Array:
        """The factors, with codes unpacked; any scales and extras; and the geometry by name."""
        __tracebackhide__ = True
        own = self._suites[0].plan.operation
        if own.operands.encoded or own.operands.required != self._callers.operands.required:
            self._callers = own  # no other convention has its operands
        roles = [*FACTORS, *own.operands.scales, *self._callers.operands.optional]
        if len(passed) > len(roles):
            raise TypeError(f"{self._name} takes the operands {', '.join(roles)}, and no more")
        given = dict(zip(roles, passed, strict=False))
        given |= {role: parameters.pop(role) for role in roles if role in parameters}
        theirs = {role: to_numpy(array) for role, array in given.items() if array is not None}
        if missing := [role for role in own.operands.scales if role not in theirs]:
            raise Inexpressible(f"{self._name} also takes {', '.join(missing)}")
        session, is_its_format = self._session_for(theirs[FIRST], theirs[SECOND])
        plan = session.plan
        shape = self._callers.interface.shape_of(theirs[FIRST], theirs[SECOND], **parameters)
        operands = {
            role: plan.operation.interface.converted(role, one, self._callers.interface)
            for role, one in theirs.items()
        }

        extras = frozenset(operands.keys() - {*FACTORS, *own.operands.scales})
        case = plan.cases.at(
            shape, given=extras, output=plan.cases.outputs[-1]
        )  # ours has canaries
        case = case.laid_out(
            {role: _layout_of(operands[role], case.layouts[role]) for role in FACTORS}
        )
        if not (plan.cases.admits(case) and _has_aligned_rows(plan, case, operands)):
            raise Inexpressible(f"{self._name} has declared this call out")
        if case.output != "absent":
            ignored = case.but(output="zero" if case.beta else "poison")
            operands[OUTPUT] = ignored_output(plan.operation, ignored, plan.formats.c)

        strides = {
            role: tuple(step // operands[role].itemsize for step in operands[role].strides)
            for role in plan.layouts.unusual_roles(case)
            if not plan.declaration.pack  # packing makes a new array
        }
        answer = session.call(
            Problem(plan.operation, plan.arithmetic, case, operands, Rule.BOUNDED), strides
        )
        if answer.symptom:
            message = f"{self._name}: {answer.symptom.summary}"
            if answer.symptom.sign is Sign.OUT_OF_MEMORY or answer.symptom.absent:
                raise answer.symptom.as_error(self._name)
            if (answer.symptom.is_a_refusal and plan.cases.may_refuse(case)) or (
                answer.symptom.may_refuse_the_dtype and not is_its_format
            ):
                self._tally.refused += 1
                raise Inexpressible(f"refused by {message}")
            raise AssertionError(f"{message}\n{answer.symptom.output}".strip())

        assert answer.result is not None
        output = format_of(answer.result.dtype)
        if not is_its_format and output and not output.holds(plan.formats.c):
            raise Inexpressible(f"{self._name} answers this in {output.name}")
        self._tally.run += 1
        return self._callers.interface.converted(OUTPUT, answer.result, plan.operation.interface)

    def _session_for(self, a: Array, b: Array) -> tuple[Session, bool]:
        """For these operands' format, and whether the suite would test the kernel in it."""
        of_a, of_b = format_of(a.dtype), format_of(b.dtype)
        if of_a is None or of_b is None:
            raise TypeError(f"operands of {a.dtype} and {b.dtype} are in no known format")
        for suite in self._suites:
            if (suite.plan.formats.a.dtype, suite.plan.formats.b.dtype) == (a.dtype, b.dtype):
                return suite.session, True
        usual = self._suites[0].session
        if usual.plan.declaration.dtypes:
            raise Inexpressible(f"{self._name} does not declare {of_a.name}")
        return usual.under(usual.plan.but(formats=Formats(of_a, of_b))), False


def _has_aligned_rows(plan: Plan, case: Case, operands: dict[str, Array]) -> bool:
    """A declared alignment holds for each row of a padded operand too."""
    padded = (operands[role] for role in FACTORS if case.layouts[role].spacing == "padded")
    return all(
        step == array.itemsize or size == 1 or step % plan.declaration.alignment == 0
        for array in padded
        for step, size in zip(array.strides, array.shape, strict=True)
    )


def _layout_of(array: Array, base: Layout) -> Layout:
    """The named layout that an array's strides come closest to."""
    steps = [abs(step) // array.itemsize for step in array.strides]
    long_axes = [axis for axis, size in enumerate(array.shape) if size > 1]
    orders = (base.order, "row", "col" if array.ndim < 4 else "channels_last")
    for order in orders:
        dense = Layout(order).strides(array.shape)
        if all(array.strides[axis] == dense[axis] * array.itemsize for axis in long_axes):
            return base._replace(order=order)
    moving = [axis for axis in long_axes if steps[axis]]
    inner = min(moving, key=steps.__getitem__, default=None)
    order = next((one for one in orders if Layout(one).axes_outward(array.ndim)[0] == inner), "row")
    if len(moving) < len(long_axes):
        return base._replace(order=order, spacing="broadcast")
    if any(array.strides[axis] < 0 for axis in long_axes):
        return base._replace(order=order, spacing="reversed")
    return base._replace(
        order=order, spacing="padded" if inner is not None and steps[inner] == 1 else "strided"
    )
