"""A kernel in this process, called over and over at one shape, and checked afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_gemm.cases.plan import Plan
from pytest_gemm.kernels.arrays import to_numpy
from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.formats import Array, format_of
from pytest_gemm.model.settings import Target
from pytest_gemm.model.shapes import Shape
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.ops.problem import Problem
from pytest_gemm.runner import float_modes
from pytest_gemm.runner.call import call_for
from pytest_gemm.runner.opening import open_kernel
from pytest_gemm.runner.session import Session
from pytest_gemm.timing.sampling import timer_for

_INPUT_SETS = 2
Function = Callable[..., Any]


@dataclass(frozen=True)
class Job:
    """What is timed: a kernel's plainest call at one shape."""

    plan: Plan
    shape: Shape
    problems: list[Problem]

    @classmethod
    def of(cls, session: Session, shape: Shape) -> "Job":
        """On normal data where the format has any, since small integers flatter a kernel."""
        problems, plan = [], session.plan
        # On a GPU, making and zeroing an output would be a good part of the time.
        output = plan.cases.outputs[-1 if plan.dialect.device == "cuda" else 0]
        for draw in range(_INPUT_SETS):
            case = plan.cases.at(shape, draw=draw, output=output)
            problem = session.problems.of(case.but(data="normal")) or session.problems.of(case)
            assert problem, "a shape is timed only after it has passed on integers"
            problems.append(problem)
        session.problems.forget()
        return cls(session.plan, shape, problems)

    @property
    def operations(self) -> int:
        return self.plan.operation.counts.multiply_adds(self.shape) * (
            8 if self.plan.arithmetic.is_complex else 2
        )

    @property
    def bytes_moved(self) -> int:
        """The least that a call can move."""
        operation, operands = self.plan.operation, self.problems[0].operands
        read = (
            operation.operands[x].packed(operands[x])
            for x in (*operation.operands.factors, *operation.operands.scales)
        )
        written = operation.counts.outputs(self.shape) * self.plan.formats.output.itemsize
        return sum(one.nbytes for one in read) + written


class WrongWhenTimed(Exception):
    """A kernel that had passed in its worker did not do so here."""


def load(target: Target, plan: Plan) -> Function:
    """Import a kernel into this process, which is safe once it has passed in its worker."""
    modes = float_modes.Watch()
    try:
        return open_kernel(target, plan.settings.device).function
    finally:
        modes.restore()  # a library built with -ffast-math would spoil the oracle


class Workload:
    """Successive calls get different inputs and the same output, so a stale answer is wrong."""

    def __init__(self, function: Function, job: Job) -> None:
        self.job = job
        self.clock = timer_for(job.plan.dialect)
        self._function = function
        self._plan = job.plan
        self._sent = [call_for(job.plan, problem) for problem in job.problems]
        self._staged = [
            {role: one.in_own_memory() for role, one in call.operands.items()}
            for call in self._sent
        ]
        self._turn = 0
        self._returned: Any = None
        self._output: Any = None
        self._calls: list[Callable[[], Any]] = []
        self._upload(output_from=0)

    def call(self) -> None:
        self._turn = (self._turn + 1) % len(self._calls)
        try:
            self._returned = completed(self._calls[self._turn]())
        except Exception as error:
            raise WrongWhenTimed(f"it raises {error!r}") from error

    def call_with_transfers(self) -> None:
        """From operands in host memory to a result in host memory."""
        values = self._values(self._turn)
        self._result(self._bound(self._function, values)(), values.get(OUTPUT))

    def check_last(self) -> None:
        """Raises `WrongWhenTimed` unless the last call gave the right result."""
        if self._plan.binding.result == "accumulates":
            # C holds the sum of all calls so far, so one more starts from a known C.
            self._upload(output_from=(self._turn + 1) % len(self._calls))
            self.call()
        result, expectation = self._last_result()
        if (wrong := expectation.wrong(result)).any():
            raise WrongWhenTimed(expectation.describe_first(result, wrong))

    def check(self) -> None:
        """Check the last call, then one on each of the other inputs."""
        self.check_last()
        for _ in self._calls[1:]:
            self.call()
            self.check_last()

    def error(self) -> float:
        """Of a call that was just checked: the root mean square, in units of u·|A||B|."""
        result, expectation = self._last_result()
        if expectation.scale is None:
            return 0.0  # it was required to be exact
        scale = np.where(expectation.scale > 0, expectation.scale, 1)
        relative = np.sqrt(np.mean((expectation.error(result) / scale) ** 2))
        return float(relative) / self._plan.formats.c.precision.roundoff

    def simulated(self) -> dict[str, Any]:
        """`cycles` and `utilisation`, if the kernel is a simulator that offers them."""
        simulate = getattr(self._function, "simulated", None)
        return dict(self._bound(simulate, self._values(0))()) if callable(simulate) else {}

    def _upload(self, output_from: int) -> None:
        every = [self._values(turn) for turn in range(len(self._staged))]
        if OUTPUT in every[0]:
            fresh = self._sent[output_from].operands[OUTPUT].in_own_memory()
            self._output = self._plan.dialect.library.array(*fresh)
            every = [values | {OUTPUT: self._output} for values in every]
        self._calls = [self._bound(self._function, values) for values in every]

    def _values(self, turn: int) -> dict[str, Any]:
        library = self._plan.dialect.library
        arrays = {role: library.array(*staged) for role, staged in self._staged[turn].items()}
        return self._sent[turn].arguments(arrays)

    def _bound(self, function: Function, values: dict[str, Any]) -> Callable[[], Any]:
        """So that no time goes on arranging the arguments."""
        binding = self._plan.binding
        positional, keywords = binding.passed(binding.prepared(values))
        return lambda: binding.unwrapped(function(*positional, **keywords))

    def _result(self, returned: Any, output: Any) -> Array:
        return to_numpy(
            output if self._plan.binding.leaves_result_in(output, returned) else returned
        )

    def _last_result(self) -> tuple[Array, Expectation]:
        result = self._result(self._returned, self._output)
        output = format_of(result.dtype)
        shape = self._plan.operation.counts.array_shapes(self.job.shape)[OUTPUT]
        if not (output and output.holds(self._plan.formats.c) and result.shape == shape):
            wanted = f"{self._plan.formats.output} of shape {shape}"
            raise WrongWhenTimed(f"it gives {result.dtype} of shape {result.shape}, not {wanted}")
        return result, self.job.problems[self._turn].expect(output)


def completed(result: Any) -> Any:
    """JAX returns before it has computed."""
    return result.block_until_ready() if hasattr(result, "block_until_ready") else result
