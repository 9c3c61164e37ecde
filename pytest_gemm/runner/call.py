"""Turns a problem into the arguments of one call, in the kernel's own convention.

The suite, the fixtures, the benchmarks and the reproducer scripts all get their calls from
`call_for`. A `Call` is plain data, which the worker turns into arrays.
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
from pytest_gemm.kernels.kernel import Backend
from pytest_gemm.kernels.roles import STREAM
from pytest_gemm.kernels.streams import EMULATED_STREAM
from pytest_gemm.kernels.strides import stride_argument
from pytest_gemm.model.call_options import CallOptions
from pytest_gemm.model.case import BIAS, FIRST, OUTPUT, SECOND
from pytest_gemm.model.declaration import NO_GRAD, TRAINING
from pytest_gemm.model.dtypes import Array, dtype_of
from pytest_gemm.model.layouts import extent_of
from pytest_gemm.model.shapes import ArrayShape
from pytest_gemm.model.symptom import Symptom
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.periods import FullSize

_PAGE = 4096
_FINITE_BYTE = 0x3D  # Repeated, it is an ordinary number in every dtype.
_NAN_BYTE, _FNUZ_NAN_BYTE = 0xFF, 0x80  # The 8-bit "fnuz" dtypes have NaN in place of -0.
# The operands that require grad in each grad mode. A layer's parameters do so under `no_grad` too.
_REQUIRING_GRAD: dict[str | None, tuple[str, ...]] = {
    TRAINING: (FIRST, SECOND, BIAS),
    NO_GRAD: (SECOND, BIAS),
}


class Placed(NamedTuple):
    """The values of an operand, and how they are to lie in memory."""

    values: Array
    strides: tuple[int, ...]  # in elements
    owner: str = ""  # its own role, or that of the operand whose memory it shares
    placement: str = "inside"  # in its buffer; see `start_in`
    gap: int = 0  # the byte that fills the memory between and around its elements
    alignment: int = 1  # in bytes
    overread: int = 0  # the bytes past its end that the kernel has declared that it may read
    label: str = ""
    stride_role: str = ""  # of the parameter that takes its leading dimension or increment, if any

    @property
    def span(self) -> int:
        """The number of bytes from its lowest address to its highest, with any gaps."""
        return extent_of(self.values.shape, self.strides).span * self.values.itemsize

    @property
    def is_dense(self) -> bool:
        return self.span == self.values.nbytes and min(self.strides) > 0

    def start_in(self, capacity: int, inset: int) -> int:
        """Return the offset of the operand's lowest byte in a buffer of `capacity` bytes.

        At the "start" or the "end" it touches a protected page. "inside", it begins `inset` bytes
        in. At an "offset" it begins one step later, so that it has only the declared alignment.
        """
        alignment = max(self.alignment, self.values.itemsize)
        if self.placement == "end":
            return (capacity - self.span - self.overread) // alignment * alignment
        return {"start": 0, "inside": inset, "offset": inset + alignment}[self.placement]

    def view(self, start: int) -> View:
        """Return the operand's view of a buffer in which its lowest byte is at offset `start`."""
        values, size = self.values, self.values.itemsize
        first = start + extent_of(values.shape, self.strides).before * size
        return View(first, values.shape, tuple(step * size for step in self.strides), values.dtype)

    def argument_view(self, view: View) -> View:
        """Return the view that the kernel is given, where `view` has the operand's elements.

        A vector with an increment is passed as BLAS takes it: as all the memory that it spans.
        """
        if not (self.stride_role and self.values.ndim == 1):
            return view
        before, span = extent_of(self.values.shape, self.strides)
        size = self.values.itemsize
        return View(view.offset - before * size, (span,), (size,), view.dtype)

    def elements_of(self, returned: object) -> object:
        """Return a vector's elements, if `returned` is a copy of all the memory that it spans."""
        if not (self.stride_role and self.values.ndim == 1):
            return returned
        is_the_span = getattr(returned, "shape", None) == (self.span // self.values.itemsize,)
        return to_numpy(returned)[:: self.strides[0]] if is_the_span else returned

    def write(self, memory: Array, view: View) -> None:
        """Write the operand into a buffer of bytes, and fill the rest of it with the gap byte."""
        if self.is_dense:
            memory[: view.offset] = memory[view.offset + self.span :] = self.gap
        else:
            memory.fill(self.gap)
        if self.values.size:
            view.over(memory)[...] = self.values

    def in_own_memory(self) -> tuple[Array, View]:
        """Return a new buffer that holds the operand, and the view of it, for this process.

        The buffer starts on a page boundary, so that timings do not depend on where malloc puts it.
        """
        boundary = max(self.alignment, _PAGE)
        size = (self.span + self.overread) // _PAGE * _PAGE + _PAGE
        block = np.empty(size + boundary, np.uint8)
        to_the_boundary = -block.ctypes.data % boundary
        memory, view = block[to_the_boundary : to_the_boundary + size], self.view(0)
        self.write(memory, view)
        return memory, view


class Call(NamedTuple):
    """Everything that the worker needs to call the kernel once."""

    operands: dict[str, Placed]
    others: dict[str, Any]  # the arguments that are not arrays, by role
    result_shape: ArrayShape
    backend: Backend
    binding: Binding
    options: CallOptions = CallOptions()
    grad_mode: str | None = None
    # A huge operand is a small array that is repeated along each axis. Then `operands` holds that
    # array, the period, and this holds the size that the worker repeats it to.
    full_sizes: Mapping[str, FullSize] = {}

    @property
    def requiring_grad(self) -> list[str]:
        """The roles of the tensors that require grad."""
        roles = (role for role in _REQUIRING_GRAD.get(self.grad_mode, ()) if role in self.operands)
        return [role for role in roles if self.operands[role].values.dtype.kind not in "iu"]

    def arguments(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Return every argument by role, given the array of each operand.

        Raises `Inexpressible` if a leading dimension or an increment cannot describe the strides.
        """
        arguments = {**self.others, **arrays}
        for role, operand in self.operands.items():
            if operand.stride_role:
                sizes, strides = self.full_sizes.get(role, (operand.values.shape, operand.strides))
                # Only its strides are used. With items of one byte, they count elements.
                never_read = as_strided(np.empty(1, np.uint8), sizes, strides)
                arguments[operand.stride_role] = stride_argument(never_read)
        return arguments


class Answer(NamedTuple):
    """What the worker observed in one call."""

    result: Array | None = None
    symptom: Symptom | None = None
    result_library: str | None = None  # of the array that was returned, if one was
    seconds: float | None = None  # None for a call that may have compiled
    spoiled: bool = False  # The process must be restarted before another call.
    remarks: tuple[str, ...] = ()


def call_for(
    plan: Plan,
    problem: Problem,
    strides: Mapping[str, tuple[int, ...]] = {},
    options: CallOptions = CallOptions(),  # noqa: B008
) -> Call:
    """Return the call for a problem. Any `strides` replace those of the case's layouts."""
    case, operation, declared = problem.case, plan.operation, plan.declaration
    shapes = operation.counts.array_shapes(case.shape)
    has_guards = plan.backend.device != "cuda" and not plan.settings.in_process
    operands = {}
    for role, layout in plan.layouts.passed(case).items():
        operand, aliasing = operation.operands[role], case.aliasing
        owner = aliasing.owner if aliasing and aliasing.role == role else role
        values, dtype = problem.operands.get(role), operand.dtype(plan.dtypes).numpy
        if operand.fixed_values:
            values = operand.fixed_values(case.shape).astype(dtype)
        elif values is None:
            values = np.full(shapes[role], operand.neutral, dtype)
        values, placement = operand.packed(values), case.layouts[owner].placement
        if not has_guards and placement != "offset":
            placement = "inside"  # There it has canaries on both sides.
        aligned_items = declared.alignment // values.itemsize
        operands[role] = Placed(
            values,
            strides=strides.get(role) or layout.strides(values.shape, aligned_items),
            owner=owner,
            placement=placement,
            gap=_gap_byte(role, values.dtype, case.gaps),
            alignment=declared.alignment,
            overread=declared.overread,
            label=operand.label,
            stride_role=operand.stride_role if operand.stride_role in plan.binding.roles else "",
        )
    arithmetic = plan.arithmetic
    scalar_type: Any = complex if arithmetic.is_complex else float
    if arithmetic.is_integer:
        scalar_type = int
    others = operation.interface.arguments(case.shape, plan.backend.takes_tuples, case.route)
    others |= {
        "alpha": scalar_type(case.alpha),
        "beta": scalar_type(case.beta),
        "route": case.route,
    }
    if STREAM in plan.binding.roles:
        # On a real GPU, the worker replaces the default stream with one that it creates.
        others[STREAM] = EMULATED_STREAM if plan.backend.device == "emulated" else 0
    has_a_grad_mode = plan.backend.arrays == "torch" and not operation.gradient
    grad_mode = declared.grad_mode if has_a_grad_mode else None
    return Call(operands, others, shapes[OUTPUT], plan.backend, plan.binding, options, grad_mode)


@cache
def _gap_byte(role: str, dtype: np.dtype[Any], gaps: str) -> int:
    """Return the byte that fills the gaps of an operand. If possible, a stray read gets NaN."""
    stored_as = dtype_of(dtype)
    if gaps == "zero":
        return 0
    # Beta times NaN is NaN again, so NaN around the output would hide a stray write.
    if role == OUTPUT or stored_as is None or stored_as.is_integer:
        return _FINITE_BYTE
    return _FNUZ_NAN_BYTE if stored_as.name.endswith("fnuz") else _NAN_BYTE
