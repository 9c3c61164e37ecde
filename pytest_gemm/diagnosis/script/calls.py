"""One call as Python text, with its operands laid out as the suite laid them out."""

import numpy as np

from pytest_gemm.diagnosis.script.values import expression
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.declaration import INFERENCE_MODE, NO_GRAD
from pytest_gemm.model.errors import Inexpressible
from pytest_gemm.model.layouts import Layout
from pytest_gemm.model.symptom import Sign
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner.call import Placed, call_for
from pytest_gemm.runner.session import Session

_PAGE = 2**16  # the largest that any system has
_NUMPY_ALIGNMENT = 16
_MOST_BYTES = 2**20  # of an operand that has to be written out
# An error on a GPU is raised only when the host next waits for it.
_WAITING = {
    "cupy": "cupy.cuda.runtime.deviceSynchronize()",
    "torch": "torch.cuda.synchronize()",
    "jax": "jax.block_until_ready(got)",
}
_PLACE = """\
def place(values, strides, offset, size, gap):  # in bytes; all other bytes hold `gap`
    memory = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    memory[:] = gap
    array = np.ndarray(values.shape, values.dtype, memory, offset, strides)
    array[...] = values
    return array
"""


class NoScript(Exception):
    """The failure needs something that a few lines cannot set up."""


class CallText:
    def __init__(
        self,
        session: Session,
        problem: Problem,
        sign: Sign | None = None,
        strays: bool = False,
    ) -> None:
        """`sign` is how it is to fail. `strays` says that what lies around the operands matters."""
        self.plan, self.problem = session.plan, problem
        self._call, self._sign, self._strays = call_for(session.plan, problem), sign, strays
        operands = self._call.operands.items()
        self.owners = [role for role, operand in operands if operand.owner == role]
        if sign is Sign.INEXPRESSIBLE or (self._is_placed and self.plan.dialect.device == "cuda"):
            raise NoScript

    def in_full(self) -> list[str]:
        return self.operands() + self.invocation()

    def operands(self) -> list[str]:
        lines = _PLACE.splitlines() if self._is_placed else []
        aliasing, operands = self.problem.case.aliasing, self._call.operands
        for role in sorted(operands, key=lambda role: role not in self.owners):
            if (operand := operands[role]).owner != role and aliasing:
                part = "[:{}, :{}]".format(*operand.values.shape) if aliasing.is_partial else ""
                lines.append(
                    f"{role} = {operand.owner}{'.mT' if aliasing.is_transposed else ''}{part}"
                )
            elif self._is_placed:
                lines += self._placed(role, operand)
            else:
                lines.append(f"{role} = {self._values(role)}{self._reordering(operand) or ''}")
        return lines

    def refill(self) -> list[str]:
        """Its values, written into the operands of an earlier call."""
        return [f"{role}[...] = {self._values(role)}" for role in self.owners]

    def restored_output(self) -> list[str]:
        return [f"{OUTPUT}[...] = {self._values(OUTPUT)}"] if OUTPUT in self.owners else []

    def invocation(self, writes_c: bool | None = None) -> list[str]:
        """Lines that leave the result in `got`."""
        operands, binding = self._call.operands, self.plan.binding
        try:
            texts = {role: repr(value) for role, value in self._call.arguments({}).items()}
        except Inexpressible:
            raise NoScript from None
        texts |= {role: self._as_argument(role, self._converted(role)) for role in operands}
        lines = []
        if binding.prepare:
            offered = [role for role in binding.operands if role in operands]
            passed = ", ".join(f"{role}={texts[role]}" for role in offered)
            lines = [f"ready = prepared({binding.prepare!r}, dict({passed}))"]
            texts |= {role: f"ready[{role!r}]" for role in offered}
        if writes_c is None:
            writes_c = binding.result != "returns"
        if not (writes_c and OUTPUT in operands):
            lines += [f"got = {binding.source('kernel', texts)}"]
        else:
            passed = self._as_argument(OUTPUT, "got")
            lines += [
                f"got = {self._converted(OUTPUT)}",
                binding.source("kernel", texts | {OUTPUT: passed}),
            ]
        if (grad_mode := self._call.grad_mode) in (NO_GRAD, INFERENCE_MODE):
            lines[-1] = f"with torch.{grad_mode}(): {lines[-1]}"
        return lines if self._on_cpu else [*lines, _WAITING[self.plan.dialect.arrays]]

    @property
    def _is_placed(self) -> bool:
        """Whether arrays made in the usual way will not do."""
        if self.plan.dialect.arrays == "jax":
            return False
        declared = self.plan.declaration
        is_strict = declared.alignment > _NUMPY_ALIGNMENT or declared.overread > 0
        operands = self._call.operands.values()
        unusual = (one.placement != "inside" or self._reordering(one) is None for one in operands)
        return self._strays or any(unusual) or (is_strict and self._on_cpu)

    @property
    def _on_cpu(self) -> bool:
        return self.plan.dialect.device != "cuda"

    @staticmethod
    def _reordering(operand: Placed) -> str | None:
        """What gives a new array these strides, if they are dense."""
        shape = operand.values.shape
        if operand.strides == Layout().strides(shape):
            return ""
        is_fortran = len(shape) == 2 and operand.strides == Layout("col").strides(shape)
        return ".T.copy().T" if is_fortran and min(shape) > 1 else None

    def _values(self, role: str) -> str:
        text = expression(role, self._call.operands[role].values)
        if len(text) > _MOST_BYTES:
            raise NoScript
        return text

    def _placed(self, role: str, operand: Placed) -> list[str]:
        """It has a page before it and a page after it, either of which may be protected."""
        room = -(-(operand.span + operand.overread + operand.alignment + 16) // _PAGE) * _PAGE
        view = operand.view(_PAGE + operand.start_in(room, inset=0))
        geometry = f"{view.strides}, {view.offset}, {room + 2 * _PAGE}, {operand.gap}"
        lines = [f"{role} = place({self._values(role)}, {geometry})"]
        if self._sign is Sign.CRASHED and operand.placement in ("start", "end"):
            page = f"{role}.base.ctypes.data + {_PAGE + room if operand.placement == 'end' else 0}"
            lines.append(f"ctypes.CDLL(None).mprotect(ctypes.c_void_p({page}), {_PAGE}, 0)")
        return lines

    def _as_argument(self, role: str, array: str) -> str:
        """Return the text of what is passed for an array: itself, or the memory that it spans."""
        operand = self._call.operands[role]
        passed = operand.argument_view(own := operand.view(0))
        if passed == own:
            return array
        if self.plan.dialect.arrays != "numpy":
            raise NoScript
        lowest_first = array if own.strides[0] > 0 else f"{array}[::-1]"
        return f"np.lib.stride_tricks.as_strided({lowest_first}, {passed.shape}, {passed.strides})"

    def _converted(self, role: str) -> str:
        dialect, dtype = self.plan.dialect, self._call.operands[role].values.dtype
        if dialect.arrays == "numpy":
            return role
        if dialect.arrays != "torch":
            return f"{'jax.numpy' if dialect.arrays == 'jax' else 'cupy'}.asarray({role})"
        tensor = f"torch.from_numpy({role})"
        if not hasattr(np, dtype.name):
            tensor = f"torch.from_numpy({role}.view('i{dtype.itemsize}')).view(torch.{dtype.name})"
        tensor = tensor if self._on_cpu else f"{tensor}.cuda()"
        return f"{tensor}.requires_grad_()" if role in self._call.requiring_grad else tensor
