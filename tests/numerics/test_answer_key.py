"""What the answer key remembers is what would have been worked out afresh."""

from dataclasses import replace

import numpy as np
import pytest

from pytest_gemm.model.shapes import GemmShape
from pytest_gemm.numerics import answer_key
from pytest_gemm.numerics.expectation import expect
from pytest_gemm.numerics.problem import build
from tests.numerics.probing import examinations


def gemm(a, b, c=None, alpha=1, beta=0):
    return alpha * (a @ b) + (beta * c if beta else 0)


@pytest.fixture
def examination():
    with examinations(gemm, shapes=["5x5x5"], promises="aliasing,alpha_zero") as (one,):
        yield one


def same_arrays(first, second):
    return first.keys() == second.keys() and all(
        np.array_equal(first[name], second[name], equal_nan=first[name] is not None)
        for name in first
    )


def test_every_case_gets_its_own_problem_and_answer(examination):
    plan, key = examination.examiner.plan, examination.examiner.answer_key
    cases = {case: None for one in examination.requirements for case in one.cases_for(plan)}
    answers = []
    for case in cases:
        fresh, kept = build(plan.operation, plan.arithmetic, case, 0), key.problem(case)
        assert (fresh is None) == (kept is None), case
        if fresh:
            answers.append(key.expectation(kept, plan.formats.c))
            assert kept.case == case and same_arrays(kept.operands, fresh.operands), case
            assert same_arrays(vars(answers[-1]), vars(expect(fresh, plan.formats.c))), case
    assert len(set(map(id, answers))) < len(answers) * 0.8


def test_other_operands_get_another_answer(examination):
    plan, key = examination.examiner.plan, examination.examiner.answer_key
    problem = key.problem(plan.case(GemmShape(5, 5, 5)))
    usual = key.expectation(problem, plan.formats.c).value
    doubled = replace(problem, operands=problem.operands | {"a": 2 * problem.operands["a"]})
    assert np.array_equal(key.expectation(doubled, plan.formats.c).value, 2 * usual)


def test_the_oldest_problem_goes_when_the_key_is_full(examination, monkeypatch):
    monkeypatch.setattr(answer_key, "_ROOM_BYTES", (0, 2**20))
    plan, key = examination.examiner.plan, examination.examiner.answer_key
    cases = [plan.case(GemmShape(128, 128, 128), draw=draw) for draw in range(8)]
    operands = [key.problem(case).operands["a"] for case in cases]
    assert key.problem(cases[-1]).operands["a"] is operands[-1]
    assert key.problem(cases[0]).operands["a"] is not operands[0]
