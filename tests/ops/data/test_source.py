"""A cached problem equals the one that would have been drawn afresh."""

from dataclasses import asdict, replace

import numpy as np
import pytest

from pytest_gemm.ops.data.source import ProblemSource
from pytest_gemm.ops.product.shape import gemm_shape
from tests.numerics.probing import suites


def gemm(a, b, c=None, alpha=1, beta=0):
    return alpha * (a @ b) + (beta * c if beta else 0)


@pytest.fixture
def suite():
    with suites(gemm, shapes=["5x5x5"], promises="aliasing,alpha_zero") as (only,):
        yield only


def same_arrays(first, second):
    return first.keys() == second.keys() and all(
        np.array_equal(first[name], second[name], equal_nan=first[name] is not None)
        for name in first
    )


def test_every_case_gets_its_own_problem_and_answer(suite):
    plan, problems = suite.session.plan, suite.session.problems
    cases = {case: None for test in suite.requirements for case in test.cases_for(plan)}
    answers = []
    for case in cases:
        fresh, kept = ProblemSource(plan.operation, plan.arithmetic, 0).of(case), problems.of(case)
        assert (fresh is None) == (kept is None), case
        if fresh:
            answers.append(kept.expect(plan.dtypes.c))
            assert kept.case == case and same_arrays(kept.operands, fresh.operands), case
            assert same_arrays(asdict(answers[-1]), asdict(fresh.expect(plan.dtypes.c))), case
    assert len(set(map(id, answers))) < len(answers) * 0.8


def test_other_operands_get_another_answer(suite):
    plan, problems = suite.session.plan, suite.session.problems
    problem = problems.of(plan.cases.at(gemm_shape(5, 5, 5)))
    usual = problem.expect(plan.dtypes.c).value
    doubled = replace(problem, operands=problem.operands | {"a": 2 * problem.operands["a"]})
    assert np.array_equal(doubled.expect(plan.dtypes.c).value, 2 * usual)


def test_the_oldest_problem_goes_when_there_is_no_room(suite, monkeypatch):
    monkeypatch.setattr("pytest_gemm.ops.data.source._CACHE_BYTES", (0, 2**20))
    plan, problems = suite.session.plan, suite.session.problems
    cases = [plan.cases.at(gemm_shape(128, 128, 128), draw=draw) for draw in range(8)]
    operands = [problems.of(case).operands["a"] for case in cases]
    assert problems.of(cases[-1]).operands["a"] is operands[-1]
    assert problems.of(cases[0]).operands["a"] is not operands[0]
