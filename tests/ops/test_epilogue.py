"""A new stage needs no code outside itself, and changes only the cases that use it."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from pytest_gemm.model.case import OUTPUT, Case
from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.dtypes import parse_dtypes
from pytest_gemm.ops import operation_for
from pytest_gemm.ops.data.source import ProblemSource
from pytest_gemm.ops.epilogue.stage import Stage
from pytest_gemm.ops.operands import Operand, OperandKind

F32 = parse_dtypes("f32")
NO_CEILING = 2.0**100


@dataclass(frozen=True)
class Ceiling(Stage):
    """Keeps each output at or below its own element of an array."""

    ceiling: Operand

    @property
    def operands(self):
        return (self.ceiling,)

    def apply(self, before, problem, dtype):
        ceiling = problem.operands[self.ceiling.role]
        return before.mapped(lambda values: np.minimum(values, ceiling), before.tolerance)


def problem_with(*given, data="integers"):
    """Return a problem of a GEMM that has a ceiling between its bias and its residual."""
    gemm = operation_for("gemm", Declaration())
    ceiling = gemm.operands[OUTPUT]._replace(
        role="ceiling", kind=OperandKind.OPTIONAL, neutral=NO_CEILING
    )
    *first, residual = gemm.epilogue
    operation = replace(gemm, epilogue=(*first, Ceiling(ceiling), residual))
    case = Case(gemm.shapes.parse("5x7x9"), given=frozenset(given), data=data)
    return ProblemSource(operation, Declaration().arithmetic(F32), 0).of(case)


def test_a_stage_is_applied_in_its_place():
    problem = problem_with("bias", "ceiling", "residual")
    arrays = problem.operands
    sums = arrays["a"] @ arrays["b"] + arrays["bias"]
    expected = problem.expect(F32.c)
    assert not expected.wrong(np.minimum(sums, arrays["ceiling"]) + arrays["residual"]).any()
    assert expected.wrong(np.minimum(sums + arrays["residual"], arrays["ceiling"])).any()


@pytest.mark.parametrize("given", [(), ("residual",), ("bias", "residual")])
def test_a_case_that_skips_a_stage_is_still_judged_exactly(given):
    problem = problem_with(*given)
    arrays = problem.operands
    correct = sum((arrays[role] for role in given), arrays["a"] @ arrays["b"])
    expected = problem.expect(F32.c)
    assert not expected.wrong(correct).any()
    assert expected.wrong(np.nextafter(correct, np.float32(np.inf)))[correct != 0].all()


def test_a_probe_of_the_product_gives_a_stage_its_neutral_value():
    arrays = problem_with("bias", "ceiling", data="products").operands
    assert (arrays["bias"] == 0).all()
    assert (arrays["ceiling"] == NO_CEILING).all()
