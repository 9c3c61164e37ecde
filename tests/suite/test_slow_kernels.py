"""How the time is shared for a slow kernel. A model of the kernel advances a mock clock."""

import time
from dataclasses import replace

import pytest

from pytest_gemm.model.declaration import Declaration
from pytest_gemm.model.settings import Level
from pytest_gemm.ops import operation_for
from pytest_gemm.ops.product.shape import gemm_shape, mnk
from pytest_gemm.report.text import options_to_finish
from pytest_gemm.runner.clock import Clock
from pytest_gemm.runner.outcome import Outcome, Status
from pytest_gemm.runner.session import Session
from pytest_gemm.suite.schedule import Schedule
from tests.running import suites_for

STANDARD = {"level": Level.STANDARD, "budget": 60.0, "in_process": True}


def blas_speed(case, is_new):
    m, n, k = mnk(case.shape)
    return 3e-4 + (m * k + k * n + m * n) * 1e-8 + m * n * k * 1e-10


def python_loops(case, is_new):
    m, n, k = mnk(case.shape)
    return 3e-4 + (m * n * k * 3e-7 if case.alpha else 0)


def loops_unless_in_whole_tiles(case, is_new):
    is_round = all(size % 16 == 0 for size in mnk(case.shape))
    return (blas_speed if is_round else python_loops)(case, is_new)


def interpreter(case, is_new):
    m, n, k = (-(-size // 64) for size in mnk(case.shape))
    return 2e-3 + m * n * (k + 1) * 1e-3


def compiles_each_shape(case, is_new):
    return blas_speed(case, is_new) + (0.035 if is_new else 0)


def sleeps(case, is_new):
    return blas_speed(case, is_new) + 0.02


def simulate(monkeypatch, seconds_for, **settings):
    """Run the real scheduler, with each call replaced by the time that it would take."""
    durations, seen_shapes = [], set()
    clock = [0.0]

    def run_together(session, cases, *_):
        case = cases[0]
        durations.append(seconds_for(case, case.shape not in seen_shapes))
        seen_shapes.add(case.shape)
        clock[0] += durations[-1]
        session._clock.record(case.shape, durations[-1])
        return [Outcome(case, Status.PASSED)]

    def kernel(a, b, c, alpha, beta):
        c[...] = alpha * a @ b + (beta * c if beta else 0)

    with suites_for(kernel, STANDARD | settings, dtypes="f32") as suites:
        (suite,) = suites
        sweeps = [test for test in suite.requirements if not test.reading]
        suite.select(sweeps)
        assert suite.session.plan.usual_order == "row"
        monkeypatch.setattr(time, "monotonic", lambda: clock[0])
        monkeypatch.setattr(Session, "_run_together", run_together)
        monkeypatch.setattr("pytest_gemm.runner.session._LARGEST_BATCH", 1)
        results = [suite.run(requirement) for requirement in sweeps]
    return results, durations


@pytest.mark.parametrize("model", [python_loops, loops_unless_in_whole_tiles, interpreter])
def test_a_slow_kernel_gets_a_partial_verdict_in_about_the_budget(monkeypatch, model):
    results, durations = simulate(monkeypatch, model)
    assert 30 < sum(durations) < 100
    assert max(durations) < 15, "a call came near the timeout"
    assert all(result.run for result in results)
    assert any(result.left_out for result in results)


def test_a_fast_kernel_has_nothing_left_out(monkeypatch):
    results, durations = simulate(monkeypatch, blas_speed)
    assert {result.test: result.left_out for result in results if result.left_out} == {}
    assert len(durations) > 3000


def test_a_kernel_that_compiles_each_shape_still_gets_most_cases(monkeypatch):
    results, durations = simulate(monkeypatch, compiles_each_shape)
    assert sum(durations) < 65
    assert sum(result.run for result in results) > 2 * sum(result.left_out for result in results)


@pytest.mark.parametrize("model", [python_loops, interpreter, compiles_each_shape, sleeps])
def test_the_options_that_it_names_would_finish(monkeypatch, model):
    with monkeypatch.context() as patch:
        cut, _ = simulate(patch, model, budget=20)
    options = dict(
        word.removeprefix("--gemm-").split("=") for word in options_to_finish(cut).split()
    )
    results, _ = simulate(monkeypatch, model, **{key: float(options[key]) for key in options})
    assert "budget" in options
    assert sum(result.left_out for result in results) == 0


def test_calls_that_may_take_a_shortcut_predict_no_other_call():
    clock, ragged = Clock(operation_for("gemm", Declaration()), 30), gemm_shape(101, 101, 101)
    for seconds in (9.0, 1.0, 1e-4, 1.0):  # it compiled; it ran; alpha was 0; it ran
        clock.record(ragged, seconds)
    clock.record(gemm_shape(500, 500, 0), 1e-4)
    clock.record(gemm_shape(256, 256, 256), 1e-3)
    assert clock.at_most(ragged) == pytest.approx(1)
    assert clock.at_most(gemm_shape(202, 303, 1)) == pytest.approx(6)
    assert clock.at_most(gemm_shape(256, 256, 512)) == pytest.approx(2e-3)


@pytest.fixture
def small_sizes():
    with suites_for("numpy:matmul", STANDARD, dtypes="f32") as suites:
        (suite,) = suites
    name = "test_shapes.py::test_every_small_size"
    return next(test for test in suite.requirements if test.name == name), suite


def test_quick_cases_always_run_and_no_case_is_lost(small_sizes):
    requirement, suite = small_sizes
    always, rest = Schedule(suite.plan, [requirement]).cases(requirement, suite.plan)
    assert set(always) == set(requirement.cases_for(suite.plan.at_level(Level.QUICK)))
    assert {*always, *rest} == set(requirement.cases_for(suite.plan))


def test_time_that_one_test_saves_goes_to_the_next(small_sizes):
    _, suite = small_sizes
    first, last = suite.requirements[:2]
    plan = suite.plan.but(settings=replace(suite.plan.settings, budget=10))
    budget = Schedule(plan, [first, last])
    assert 0 < budget.seconds_for(first) < 10
    budget.spend(1, suite.session.limit(1))
    assert budget.seconds_for(last) == 9
