"""A target as a plain function for users' own tests, whatever its own convention."""

from typing import Any

import numpy as np

from pytest_gemm.checks.examiner import Examiner
from pytest_gemm.checks.plan import Plan
from pytest_gemm.execution.runner import Operand, Request
from pytest_gemm.model.case import Case
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.errors import Inexpressible
from pytest_gemm.model.finding import Sign
from pytest_gemm.model.formats import Array, Formats, format_of
from pytest_gemm.model.layouts import Layout
from pytest_gemm.model.results import CheckResult
from pytest_gemm.operations import operation_for
from pytest_gemm.suite.closeness import to_numpy
from pytest_gemm.suite.subject import Subject


class BoundKernel:
    """Calls the kernel in its worker, on guarded copies that keep the operands' strides.

    Raises `Inexpressible` for a call that the kernel has declared out, or may refuse and does.
    """

    def __init__(self, subject: Subject, callers: Declaration, tally: CheckResult) -> None:
        self._subject = subject
        self._callers = callers  # the tensor orders in which the test works
        self._tally = tally

    def __repr__(self) -> str:
        return f"<kernel {self._subject.target.name}>"

    def __call__(self, a: Any, b: Any, bias: Any = None, **parameters: Any) -> Array:
        __tracebackhide__ = True
        given = {"a": a, "b": b, "bias": bias}
        operands = {role: to_numpy(array) for role, array in given.items() if array is not None}
        examiner, is_its_format = self._examiner_for(operands["a"], operands["b"])
        plan = examiner.plan
        theirs = operation_for(plan.operation.name, self._callers)
        shape = theirs.shape_of(operands["a"], operands["b"], **parameters)
        for role in "ab":
            operands[role] = _reordered(plan, role, operands[role], self._callers, plan.declaration)
        layouts = {role: _layout_of(operands[role], plan.base_layouts[role]) for role in "ab"}
        case = plan.case(shape, bias="bias" in operands, **layouts)
        if not (plan.admits(case) and _has_aligned_rows(plan, case, operands)):
            raise Inexpressible(f"{self._subject.target.name} has declared this call out")

        answer = self._subject.runner.call(_request(examiner, case, operands))
        if answer.symptom:
            refusal = answer.symptom.sign in (Sign.RAISED, Sign.INEXPRESSIBLE)
            message = f"{self._subject.target.name}: {answer.symptom.summary}"
            if refusal and (plan.may_refuse(case) or not is_its_format):
                self._tally.refused += 1
                raise Inexpressible(f"refused by {message}")
            raise AssertionError(f"{message}\n{answer.symptom.output}".strip())
        assert answer.result is not None
        output = format_of(answer.result.dtype)
        if not is_its_format and output and not output.holds(plan.formats.c):
            raise Inexpressible(f"{self._subject.target.name} answers this in {output.name}")
        self._tally.run += 1
        return _reordered(plan, "c", answer.result, plan.declaration, self._callers)

    def _examiner_for(self, a: Array, b: Array) -> tuple[Examiner, bool]:
        """For these operands' format, and whether the suite would test the kernel in it."""
        of_a, of_b = format_of(a.dtype), format_of(b.dtype)
        if of_a is None or of_b is None:
            raise TypeError(f"operands of {a.dtype} and {b.dtype} are in no known format")
        for examination in self._subject.examinations:
            if (examination.plan.formats.a, examination.plan.formats.b) == (of_a, of_b):
                return examination.examiner, True
        usual = self._subject.examinations[0].examiner
        if usual.plan.declaration.dtypes:
            raise Inexpressible(f"{self._subject.target.name} does not declare {of_a.name}")
        return usual.under(usual.plan.but(formats=Formats(of_a, of_b))), False


def _has_aligned_rows(plan: Plan, case: Case, operands: dict[str, Array]) -> bool:
    """A declared alignment holds for each row of a padded operand too."""
    padded = (operands[role] for role in "ab" if case.layouts[role].spacing == "padded")
    return all(
        step == array.itemsize or size == 1 or step % plan.declaration.alignment == 0
        for array in padded
        for step, size in zip(array.strides, array.shape, strict=True)
    )


def _request(examiner: Examiner, case: Case, given: dict[str, Array]) -> Request:
    plan = examiner.plan
    shape = plan.operation.operand_shapes(case.shape)["c"]
    operands = {
        role: Operand(array, tuple(step // array.itemsize for step in array.strides), "end")
        for role, array in (given | examiner.zero_bias(case)).items()
    }
    for role in "ab":
        # A stride along an axis of one element means nothing, and a leading dimension must.
        if not plan.is_unusual(case, role):
            operands[role] = Operand(
                given[role], case.layouts[role].strides(given[role].shape), "end"
            )
    if case.output != "absent":
        unwritten = 0 if case.beta or plan.arithmetic.is_integer else np.nan
        operands["c"] = Operand(
            np.full(shape, unwritten, plan.formats.output), case.c.strides(shape), "end"
        )
    return Request(
        operands,
        examiner.arguments(case),
        shape,
        plan.dialect,
        plan.operation.labels,
        plan.declaration.alignment,
        plan.declaration.overread,
    )


def _layout_of(array: Array, base: Layout) -> Layout:
    """The named layout that an array's strides come closest to."""
    steps = [abs(step) // array.itemsize for step in array.strides]
    long_axes = [axis for axis, size in enumerate(array.shape) if size > 1]
    orders = (base.order, "row", "col" if array.ndim < 4 else "channels_last")
    for order in orders:
        dense = Layout(order).strides(array.shape)
        if all(array.strides[axis] == dense[axis] * array.itemsize for axis in long_axes):
            return Layout(order)
    moving = [axis for axis in long_axes if steps[axis]]
    inner = min(moving, key=steps.__getitem__, default=None)
    order = next((one for one in orders if Layout(one).axes_outward(array.ndim)[0] == inner), "row")
    if len(moving) < len(long_axes):
        return Layout(order, "broadcast")
    if any(array.strides[axis] < 0 for axis in long_axes):
        return Layout(order, "reversed")
    return Layout(order, "padded" if inner is not None and steps[inner] == 1 else "strided")


def _reordered(
    plan: Plan, role: str, tensor: Array, source: Declaration, goal: Declaration
) -> Array:
    """A convolution's tensor, from one declaration's axis order and flip to another's."""
    kind = getattr(plan.operation, "tensors", {}).get(role)
    if kind is None:
        return tensor
    old, new = (one.filter_order if kind == "w" else one.order for one in (source, goal))
    flips = kind == "w" and source.flip != goal.flip
    if old == new and not flips:
        return tensor
    flipped = np.flip(tensor, (old.index("H"), old.index("W"))) if flips else tensor
    return np.ascontiguousarray(flipped.transpose([old.index(letter) for letter in new]))
