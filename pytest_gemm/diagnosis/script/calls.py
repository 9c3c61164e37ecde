"""Writes one call as Python text, with its operands laid out as the suite laid them out."""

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

_PAGE = 2**16  # bytes; no system has larger pages
_NUMPY_ALIGNMENT = 16
_SPARE_BYTES = 16  # in the memory of a placed operand, which may start at an offset
_MOST_CHARACTERS = 2**20  # in the expression for one operand
# An error on a GPU is raised only when the host next waits for it.
_SYNCHRONISE = {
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
    """Writes the lines for one problem. Each operand is a NumPy array named after its role."""

    def __init__(
        self,
        session: Session,
        problem: Problem,
        modules: set[str],
        sign: Sign | None = None,
        needs_surroundings: bool = False,
    ) -> None:
        """`modules` collects what the script must import, and `sign` is how the call should fail.

        `needs_surroundings` says that the bytes around the operands matter.
        """
        self.plan, self.problem, self.modules = session.plan, problem, modules
        self._call = call_for(session.plan, problem)
        self._sign, self._needs_surroundings = sign, needs_surroundings
        if self.plan.backend.arrays != "numpy":
            modules.add(self.plan.backend.arrays)
        operands = self._call.operands.items()
        # The operands that have memory of their own, and are not views of another.
        self.owners = [role for role, operand in operands if operand.owner == role]
        if sign is Sign.INEXPRESSIBLE or (self._needs_placing and not self._on_cpu):
            raise NoScript

    def operands(self) -> list[str]:
        """Return the lines that create the operands."""
        lines = []
        if self._needs_placing:
            lines = _PLACE.splitlines()
            self.modules.add("mmap")
        operands = self._call.operands
        for role in self.owners:
            if self._needs_placing:
                lines += self._placed(role, operands[role])
            else:
                lines.append(f"{role} = {self._values(role)}{self._reordering(operands[role])}")
        views = [role for role in operands if role not in self.owners]
        return lines + [f"{role} = {self._view_of_its_owner(operands[role])}" for role in views]

    def refill(self) -> list[str]:
        """Return lines that write this call's values into the arrays of an earlier call."""
        return [f"{role}[...] = {self._values(role)}" for role in self.owners]

    def restored_output(self) -> list[str]:
        """Return a line that gives the output its initial values again, if it is passed."""
        return [f"{OUTPUT}[...] = {self._values(OUTPUT)}"] if OUTPUT in self.owners else []

    def invocation(self, has_returned: bool = False) -> list[str]:
        """Return lines that call the kernel and leave its result in `got`.

        `has_returned` says that the kernel returned its result, though it was given an output.
        """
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
        if has_returned or binding.result == "returns" or OUTPUT not in operands:
            lines += [f"got = {binding.source('kernel', texts)}"]
        else:
            passed = self._as_argument(OUTPUT, "got")
            lines += [
                f"got = {self._converted(OUTPUT)}",
                binding.source("kernel", texts | {OUTPUT: passed}),
            ]
        if (grad_mode := self._call.grad_mode) in (NO_GRAD, INFERENCE_MODE):
            self.modules.add("torch")
            lines[-1] = f"with torch.{grad_mode}(): {lines[-1]}"
        return lines if self._on_cpu else [*lines, _SYNCHRONISE[self.plan.backend.arrays]]

    @property
    def _needs_placing(self) -> bool:
        """Whether the operands need addresses, strides or surroundings that NumPy's arrays lack."""
        if self.plan.backend.arrays == "jax":
            return False
        declared = self.plan.declaration
        is_strict = declared.alignment > _NUMPY_ALIGNMENT or declared.overread > 0
        has_an_unusual_operand = any(
            operand.placement != "inside" or self._reordering(operand) is None
            for operand in self._call.operands.values()
        )
        return self._needs_surroundings or has_an_unusual_operand or (is_strict and self._on_cpu)

    @property
    def _on_cpu(self) -> bool:
        return self.plan.backend.device != "cuda"

    @staticmethod
    def _reordering(operand: Placed) -> str | None:
        """Return the suffix that gives a new array an operand's strides, or None if none does."""
        shape = operand.values.shape
        if operand.strides == Layout().strides(shape):
            return ""
        is_fortran = len(shape) == 2 and operand.strides == Layout("col").strides(shape)
        return ".T.copy().T" if is_fortran and min(shape) > 1 else None

    def _view_of_its_owner(self, operand: Placed) -> str:
        aliasing, text = self.problem.case.aliasing, operand.owner
        assert aliasing
        if aliasing.is_transposed:
            text += ".mT"
        if aliasing.is_partial:
            text += "[:{}, :{}]".format(*operand.values.shape)
        return text

    def _values(self, role: str) -> str:
        text = expression(role, self._call.operands[role].values, self.modules)
        if len(text) > _MOST_CHARACTERS:
            raise NoScript
        return text

    def _placed(self, role: str, operand: Placed) -> list[str]:
        """Return lines that put an operand between two spare pages, and perhaps protect one."""
        needed = operand.span + operand.overread + operand.alignment + _SPARE_BYTES
        room = -(-needed // _PAGE) * _PAGE
        view = operand.view(_PAGE + operand.start_in(room, inset=0))
        geometry = f"{view.strides}, {view.offset}, {room + 2 * _PAGE}, {operand.gap}"
        lines = [f"{role} = place({self._values(role)}, {geometry})"]
        if self._sign is Sign.CRASHED and operand.placement in ("start", "end"):
            self.modules.add("ctypes")
            page = f"{role}.base.ctypes.data + {_PAGE + room if operand.placement == 'end' else 0}"
            lines.append(f"ctypes.CDLL(None).mprotect(ctypes.c_void_p({page}), {_PAGE}, 0)")
        return lines

    def _as_argument(self, role: str, array: str) -> str:
        """Return the text of what is passed for an array: itself, or the memory that it spans."""
        operand = self._call.operands[role]
        view = operand.view(0)
        passed = operand.argument_view(view)
        if passed == view:
            return array
        if self.plan.backend.arrays != "numpy":
            raise NoScript
        lowest_first = array if view.strides[0] > 0 else f"{array}[::-1]"
        return f"np.lib.stride_tricks.as_strided({lowest_first}, {passed.shape}, {passed.strides})"

    def _converted(self, role: str) -> str:
        """Return the expression for an operand in the kernel's array library, on its device."""
        backend, dtype = self.plan.backend, self._call.operands[role].values.dtype
        if backend.arrays == "numpy":
            return role
        if backend.arrays != "torch":
            return f"{'jax.numpy' if backend.arrays == 'jax' else 'cupy'}.asarray({role})"
        tensor = f"torch.from_numpy({role})"
        if not hasattr(np, dtype.name):
            tensor = f"torch.from_numpy({role}.view('i{dtype.itemsize}')).view(torch.{dtype.name})"
        tensor = tensor if self._on_cpu else f"{tensor}.cuda()"
        return f"{tensor}.requires_grad_()" if role in self._call.requiring_grad else tensor
