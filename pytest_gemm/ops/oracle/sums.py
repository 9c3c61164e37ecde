"""The exact value of alpha·A·B plus the addends that a kernel sums with it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_gemm.model.case import OUTPUT
from pytest_gemm.model.dtypes import Array
from pytest_gemm.numerics.products import checked_product, exact_product, small_integer_product
from pytest_gemm.numerics.rounding import magnitude, widened
from pytest_gemm.ops.contraction import MatrixProduct
from pytest_gemm.ops.epilogue.addend import Addend
from pytest_gemm.ops.epilogue.stage import Stage
from pytest_gemm.ops.problem import Problem, Rule


@dataclass(frozen=True)
class SumParts:
    """The arrays that a kernel may round one by one before it adds them."""

    product: Array  # alpha·A·B
    addends: list[Array]  # beta·C, the bias and so on, where they are in use

    @cached_property
    def total(self) -> Array:
        return sum(self.addends, self.product)

    @cached_property
    def size(self) -> Array:
        """The sum of the magnitudes of the parts."""
        return sum(map(magnitude, self.addends), magnitude(self.product))


def _stages_in_use(problem: Problem) -> list[Stage]:
    return [stage for stage in problem.operation.epilogue if stage.is_used_by(problem.case)]


def addends_in_use(problem: Problem) -> list[Addend]:
    """Return the addends that come before any other stage, and so belong to the sum."""
    addends = []
    for stage in _stages_in_use(problem):
        if not isinstance(stage, Addend):
            break
        addends.append(stage)
    return addends


def later_stages(problem: Problem) -> list[Stage]:
    """Return the stages that come after the sum."""
    return _stages_in_use(problem)[len(addends_in_use(problem)) :]


def optional_addends(problem: Problem) -> list[Array]:
    """Return the bias and any other optional addend of the sum, shaped to broadcast against it."""
    addends = (addend for addend in addends_in_use(problem) if addend.operand.role != OUTPUT)
    return [widened(addend.values(problem.case, problem.operands)) for addend in addends]


def parts_of(problem: Problem) -> SumParts:
    case = problem.case
    if problem.has_small_integers:
        product = widened(integer_product(problem))
    else:
        product = widened(problem.contract(*problem.factors, _accurate_product(problem)))
    addends = [
        addend.coefficient(case) * widened(addend.values(case, problem.operands))
        for addend in addends_in_use(problem)
    ]
    return SumParts(product if case.alpha == 1 else case.alpha * product, addends)


def integer_product(problem: Problem) -> Array:
    """Return the contraction of a problem that `has_small_integers`, in f32.

    Each factor holds integers times a power of two, its unit. Only the integers are multiplied.
    """
    if problem.unit == 1:
        return problem.contract(*problem.factors, small_integer_product)
    a, b = (
        factor if unit == 1 else factor.astype(np.float32, copy=False) / np.float32(unit)
        for factor, unit in zip(problem.factors, problem.units, strict=True)
    )
    return np.asarray(problem.contract(a, b, small_integer_product) * np.float32(problem.unit))


def _accurate_product(problem: Problem) -> MatrixProduct:
    """Return the cheapest matrix product whose own error is negligible beside the tolerance."""
    arithmetic = problem.arithmetic
    if arithmetic.is_integer or problem.rule is Rule.EXACT:
        return exact_product
    if problem.rule is not Rule.SELECTED and arithmetic.needs_exact_oracle:
        return exact_product
    return checked_product
