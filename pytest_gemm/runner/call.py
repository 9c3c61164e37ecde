"""A problem in the kernel's own convention.

The suite, the fixtures, the timings and the scripts all get their calls from `call_for`.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pytest_gemm.cases.plan import Plan
from pytest_gemm.kernels.arrays import to_numpy
from pytest_gemm.kernels.arrays.interface import View
from pytest_gemm.kernels.binding import Binding
from pytest_gemm.kernels.kernel import Dialect
from pytest_gemm.kernels.strides import stride_argument
from pytest_gemm.model.call_options import CallOptions
from pytest_gemm.model.case import BIAS, FIRST, OUTPUT, SECOND
from pytest_gemm.model.declaration import NO_GRAD, TRAINING
from pytest_gemm.model.formats import Array, format_of
from pytest_gemm.model.layouts import reach
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.model.symptom import Symptom
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.periods import Whole

_PAGE = 4096
# A layer's parameters require grad under `no_grad` too.
_REQUIRING_GRAD: dict[str | None, tuple[str, ...]] = {
    TRAINING: (FIRST, SECOND, BIAS),
    NO_GRAD: (SECOND, BIAS),
}


class Placed(NamedTuple):
    """An operand, and how it is to lie in memory."""

    values: Array
    strides: tuple[int, ...]  # in elements
    owner: str = ""  # the role in whose memory it lies
    placement: str = "inside"
    gap: int = 0  # the byte between and around its elements
    alignment: int = 1
    overread: int = 0
    label: str = ""
    stride_role: str = ""  # of the parameter that takes its leading dimension or increment, if any

    @property
    def span(self) -> int:
        """In bytes."""
        return reach(self.values.shape, self.strides)[1] * self.values.itemsize

    @property
    def has_no_gaps(self) -> bool:
        return self.span == self.values.nbytes and min(self.strides) > 0

    def start_in(self, capacity: int, inset: int) -> int:
        """Its lowest byte, in memory of this size. `inset` is how far in "inside" is."""
        alignment = max(self.alignment, self.values.itemsize)
        if self.placement == "end":
            return (capacity - self.span - self.overread) // alignment * alignment
        return {"start": 0, "inside": inset, "offset": inset + alignment}[self.placement]

    def view(self, start: int) -> View:
        values, size = self.values, self.values.itemsize
        first = start + reach(values.shape, self.strides)[0] * size
        return View(first, values.shape, tuple(step * size for step in self.strides), values.dtype)

    def argument_view(self, view: View) -> View:
        """Return the view that the kernel is given, where `view` has the operand's elements.

        A vector with an increment is passed as BLAS takes it: as all the memory that it spans.
        """
        if not (self.stride_role and self.values.ndim == 1):
            return view
        before, span = reach(self.values.shape, self.strides)
        size = self.values.itemsize
        return View(view.offset - before * size, (span,), (size,), view.dtype)

    def without_gaps(self, returned: object) -> object:
        """Return a vector's elements, if `returned` is a copy of all the memory that it spans."""
        if not (self.stride_role and self.values.ndim == 1):
            return returned
        is_the_span = getattr(returned, "shape", None) == (self.span // self.values.itemsize,)
        return to_numpy(returned)[:: self.strides[0]] if is_the_span else returned

    def write(self, memory: Array, view: View) -> None:
        if self.has_no_gaps:
            memory[: view.offset] = memory[view.offset + self.span :] = self.gap
        else:
            memory.fill(self.gap)
        if self.values.size:
            view.over(memory)[...] = self.values

    def in_own_memory(self) -> tuple[Array, View]:
        """For use in this process. It starts on a page, so that speed does not vary with malloc."""
        boundary = max(self.alignment, _PAGE)
        size = (self.span + self.overread) // _PAGE * _PAGE + _PAGE
        block = np.empty(size + boundary, np.uint8)
        memory, view = block[-block.ctypes.data % boundary :][:size], self.view(0)
        self.write(memory, view)
        return memory, view


class Call(NamedTuple):
    operands: dict[str, Placed]
    others: dict[str, Any]  # the arguments that are not arrays, by role
    result_shape: ArrayShape
    dialect: Dialect
    binding: Binding
    options: CallOptions = CallOptions()
    grad_mode: str | None = None
    wholes: Mapping[str, Whole] = {}  # by role, if its operands are each one period

    @property
    def requiring_grad(self) -> list[str]:
        """The roles of the tensors that require grad."""
        roles = (role for role in _REQUIRING_GRAD.get(self.grad_mode, ()) if role in self.operands)
        return [role for role in roles if self.operands[role].values.dtype.kind not in "iu"]

    def arguments(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """By role, given what stands for each operand. Raises `Inexpressible`."""
        arguments = {**self.others, **arrays}
        for role, operand in self.operands.items():
            if operand.stride_role:
                sizes, strides = self.wholes.get(role, (operand.values.shape, operand.strides))
                never_read = as_strided(np.empty(1, np.uint8), sizes, strides)
                arguments[operand.stride_role] = stride_argument(never_read)
        return arguments


class Answer(NamedTuple):
    result: Array | None = None
    symptom: Symptom | None = None
    result_library: str | None = None  # of the array that was returned, if one was
    seconds: float | None = None  # None for a call that may have compiled
    spoiled: bool = False  # the process cannot be trusted with another call


def call_for(
    plan: Plan,
    problem: Problem,
    strides: Mapping[str, tuple[int, ...]] = {},
    options: CallOptions = CallOptions(),  # noqa: B008
) -> Call:
    """Return a problem in the kernel's convention. `strides` replace those of the case's layouts."""
    case, operation, declared = problem.case, plan.operation, plan.declaration
    shapes = operation.counts.array_shapes(case.shape)
    # Where nothing is protected, canaries on both sides see more than an edge would.
    has_guards = plan.dialect.device != "cuda" and not plan.settings.in_process
    operands = {}
    for role, layout in plan.layouts.passed(case).items():
        operand, aliasing = operation.operands[role], case.aliasing
        owner = aliasing.owner if aliasing and aliasing.role == role else role
        values, dtype = problem.operands.get(role), operand.dtype(plan.formats).dtype
        if operand.fixed_values:
            values = operand.fixed_values(case.shape).astype(dtype)
        elif values is None:
            values = np.full(shapes[role], operand.neutral, dtype)
        values, placement = operand.packed(values), case.layouts[owner].placement
        operands[role] = Placed(
            values,
            strides.get(role)
            or layout.strides(values.shape, declared.alignment // values.itemsize),
            owner,
            placement if has_guards or placement == "offset" else "inside",
            _gap_byte(role, values.dtype, case.gaps),
            declared.alignment,
            declared.overread,
            operand.label,
            operand.stride_role if operand.stride_role in plan.binding.roles else "",
        )
    arithmetic = plan.arithmetic
    number: Any = int if arithmetic.is_integer else complex if arithmetic.is_complex else float
    others = operation.interface.arguments(case.shape, plan.dialect.pairs, case.route)
    others |= {"alpha": number(case.alpha), "beta": number(case.beta), "route": case.route}
    others["stream"] = 0  # the default stream
    has_a_grad_mode = plan.dialect.arrays == "torch" and not operation.gradient
    grad_mode = declared.grad_mode if has_a_grad_mode else None
    return Call(operands, others, shapes[OUTPUT], plan.dialect, plan.binding, options, grad_mode)


@cache
def _gap_byte(role: str, dtype: np.dtype[Any], gaps: str) -> int:
    stored_as = format_of(dtype)
    if gaps == "zero":
        return 0
    # Beta times NaN is NaN again, so a stray write around the output would not show on NaN.
    if role == OUTPUT or stored_as is None or stored_as.is_integer:
        return 0x3D
    # All ones is NaN in every format but the 8-bit ones that have no negative zero.
    return 0x80 if stored_as.name.endswith("fnuz") else 0xFF
