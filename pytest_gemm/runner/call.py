"""A problem in the kernel's own convention.

The suite, the fixtures, the timings and the scripts all get their calls from `call_for`.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pytest_gemm.kernels.arrays.interface import View
from pytest_gemm.kernels.binding import Binding
from pytest_gemm.kernels.kernel import Dialect
from pytest_gemm.kernels.strides import storage
from pytest_gemm.model.case import FIRST, MODES, OUTPUT, SECOND, Case
from pytest_gemm.model.declaration import NO_GRAD, TRAINING
from pytest_gemm.model.formats import Array, format_of
from pytest_gemm.model.layouts import reach
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.model.symptom import Symptom
from pytest_gemm.model.trace import Trace
from pytest_gemm.numerics.problem import Problem
from pytest_gemm.ops.gradient import BIAS
from pytest_gemm.runner.periodic import Whole
from pytest_gemm.runner.plan import Plan

_THREADS = 4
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
    others: dict[str, Any]  # what is passed beside them, by role
    result_shape: ArrayShape
    dialect: Dialect
    binding: Binding
    threads: int = 1
    keeps_arrays: bool = False  # those of the last call are passed again, where they are alike
    grad_mode: str | None = None
    wholes: Mapping[str, Whole] = {}  # by role, if its operands are each one period
    is_watched: bool = False  # for its branches, in a process that must then be ended

    @property
    def requiring_grad(self) -> list[str]:
        """The roles of the tensors that require grad."""
        roles = (role for role in _REQUIRING_GRAD.get(self.grad_mode, ()) if role in self.operands)
        return [role for role in roles if self.operands[role].values.dtype.kind not in "iu"]

    def arguments(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """By role, given what stands for each operand. Raises `Inexpressible`."""
        arguments = {**self.others, **arrays}
        for role, operand in self.operands.items():
            if f"ld{role}" in self.binding.roles:
                geometry = self.wholes.get(role, (operand.values.shape, operand.strides))
                never_read = as_strided(np.empty(1, np.uint8), *geometry)
                arguments[f"ld{role}"] = storage(never_read)[1]
        return arguments


class Answer(NamedTuple):
    result: Array | None = None
    symptom: Symptom | None = None
    result_library: str | None = None  # of the array that was returned, if one was
    seconds: float | None = None  # None for a call that may have compiled
    spoiled: bool = False  # the process cannot be trusted with another call
    trace: Trace | None = None


def call_for(plan: Plan, problem: Problem, strides: Mapping[str, tuple[int, ...]] = {}) -> Call:
    """`strides` stand in for those of the case's layouts."""
    case, operation, declared = problem.case, plan.operation, plan.declaration
    shapes, borrowed = operation.operand_shapes(case.shape), MODES[case.mode].borrowed
    # Where nothing is protected, canaries on both sides see more than an edge would.
    has_guards = plan.dialect.device != "cuda" and not plan.settings.in_process

    operands = {}
    for role, layout in plan.passed(case).items():
        row, owner = operation.operands[role], borrowed.get(role, role)
        values = problem.operands.get(role)
        if row.derived:
            values = row.derived(case.shape).astype(row.format(plan.formats).dtype)
        elif values is None:
            values = np.full(shapes[role], row.neutral, row.format(plan.formats).dtype)
        values, placement = operation.as_passed(role, values), case.layouts[owner].placement
        operands[role] = Placed(
            values,
            strides.get(role)
            or layout.strides(values.shape, declared.alignment // values.itemsize),
            owner,
            placement if has_guards or placement == "offset" else "inside",
            _gap_byte(role, values.dtype, case.gaps),
            declared.alignment,
            declared.overread,
            row.label,
        )

    arithmetic = plan.arithmetic
    number: Any = int if arithmetic.is_integer else complex if arithmetic.is_complex else float
    others = operation.parameters(case.shape, plan.dialect.pairs, case.route)
    others |= {"alpha": number(case.alpha), "beta": number(case.beta), "route": case.route}
    others |= {"stream": 0, "mode": case.mode}  # the default stream
    threads = _THREADS if case.mode == "threads" else 1
    has_a_grad_mode = plan.dialect.arrays == "torch" and not operation.differentiates
    return Call(
        operands,
        others,
        shapes[OUTPUT],
        plan.dialect,
        plan.binding,
        threads,
        MODES[case.mode].keeps_arrays,
        declared.grad_mode if has_a_grad_mode else None,
    )


def periodic_call(plan: Plan, period: Problem, case: Case) -> Call:
    call, shapes = call_for(plan, period), plan.operation.operand_shapes(case.shape)
    wholes = {
        role: Whole(sizes, case.layouts[role].strides(sizes)) for role, sizes in shapes.items()
    }
    sizes = plan.operation.parameters(case.shape, plan.dialect.pairs, case.route)
    return call._replace(others=call.others | sizes, wholes=wholes)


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
