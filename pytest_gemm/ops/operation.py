"""An operation is the mathematics that a kernel is checked against, as a record of its parts.

Each part does one job and has its own file. A builder such as `product.gemm.gemm` puts the parts
together. A feature such as quantisation or a gradient is a function from one `Operation` to
another, which replaces some of them. Nothing outside `ops/` asks which operation it has.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from pytest_gemm.model.arithmetic import Arithmetic
from pytest_gemm.model.case import FIRST, Case
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import DType
from pytest_gemm.numerics.comparison import Expectation
from pytest_gemm.ops.contraction import Contraction
from pytest_gemm.ops.counts import Counts
from pytest_gemm.ops.epilogue.stage import Stage
from pytest_gemm.ops.experiments import Experiments, Explanation, Prober
from pytest_gemm.ops.interface import Interface
from pytest_gemm.ops.operands import Encoding, Operand, Operands
from pytest_gemm.ops.problem import Problem
from pytest_gemm.ops.shape_space import ShapeSpace


class Oracle(Protocol):
    def __call__(self, problem: Problem, dtype: DType, /) -> Expectation:
        """Return each output's expected value and tolerance, and which must be NaN or infinite."""


class Generator(NamedTuple):
    """Draws one kind of test data. A case names it in its `data` field."""

    # It returns None where such data does not exist for the shape or the dtypes.
    generate: Callable[["Operation", Case, Arithmetic, np.random.Generator], Problem | None]
    description: str  # with {} for the label of the operand that it is about
    role: str = ""  # of that operand; the output stands for whatever is added to the product
    kind: str = "precision"  # of a bug that only this data shows
    is_integer: bool = False  # Its products are integers, whose sum is exact in any order.


class Explainer(NamedTuple):
    """Looks for a cause that only this operation can have, and confirms it by experiment."""

    kind: str  # of the finding
    explain: Callable[["Operation", Experiments], Explanation | None]
    needs_smallest_case: bool = False  # It runs after shrinking, and not before.


class Derivative(NamedTuple):
    """The parts in which the gradient of one operand differs from the forward operation."""

    contraction: Contraction  # of the upstream gradient with one other operand
    shapes: ShapeSpace
    upstream: str = FIRST  # the factor of that contraction which is the upstream gradient
    scalar: str | None = "alpha"  # the forward call's scalar that multiplies this gradient


class Gradient(NamedTuple):
    """Ties an operation that is a gradient to the forward call whose autodiff computes it."""

    forward: "Operation"
    of: str  # the role, in the forward operation, of the operand that is differentiated
    upstream: str
    scalar: str | None  # the forward scalar that a case's alpha is passed as; None if it stays 1
    forward_roles: Mapping[str, str]  # the role that each other operand has in the forward call


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """result = epilogue(contraction(decoded factors)), with all that is needed to test it."""

    name: str
    declaration: Declaration
    arrays: tuple[Operand, ...]  # the factors, the output, and any fixed operands
    shapes: ShapeSpace
    interface: Interface
    contraction: Contraction
    epilogue: tuple[Stage, ...]
    oracle: Oracle
    generators: Mapping[str, Generator]
    explainers: tuple[Explainer, ...] = ()
    derivatives: Mapping[str, Derivative] = field(default_factory=dict)  # by role
    gradient: Gradient | None = None  # if this operation is the gradient of another
    # Measures how scales are applied, where the factors cannot hold the fingerprint's own probes.
    scale_probe: Callable[["Operation", Prober], str] | None = None
    # Builds the same operation for another declaration. `ops.operation_for` provides it.
    rebuild: Callable[[Declaration], "Operation"] | None = None

    @cached_property
    def operands(self) -> Operands:
        """Every array of a call: `arrays`, and those that the encodings and the epilogue add."""
        encodings = (operand.encoding for operand in self.arrays if operand.encoding)
        parts: list[Encoding | Stage] = [*encodings, *self.epilogue]
        added = (operand for part in parts for operand in part.operands)
        return Operands([*self.arrays, *added])

    @cached_property
    def counts(self) -> Counts:
        return Counts(self.operands, self.contraction)

    @cached_property
    def synonyms(self) -> dict[str, tuple[str, ...]]:
        """The parameter names that each role goes by."""
        of_arrays = {role: operand.names for role, operand in self.operands.items()}
        return of_arrays | dict(self.interface.parameter_names)

    @property
    def forward(self) -> "Operation":
        """The operation that the kernel is called for. It differs only for a gradient."""
        return self.gradient.forward if self.gradient else self

    def declaring(self, declaration: Declaration) -> "Operation":
        """Return the operation of the same kernel under another declaration."""
        assert self.rebuild
        return self.rebuild(declaration)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.rebuild, (self.forward.declaration,)
