"""The stepped array's counts, against SCALE-Sim's and against closed forms."""

from math import ceil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reference_kernels.systolic import simulate, stepped, tpu_v1, tpu_v2

sides = st.integers(1, 7)
lengths = st.integers(1, 20)
property_test = settings(deadline=None, derandomize=True)


def ones(m, n, k):
    return np.ones((m, k), np.float32), np.ones((k, n), np.float32)


@pytest.mark.parametrize(
    ("shape", "dataflow", "cycles"),
    [
        ((256, 128, 256), "weight_stationary", 11_200),
        ((256, 128, 256), "output_stationary", 10_176),
        ((256, 128, 256), "input_stationary", 14_208),
        ((3025, 96, 363), "weight_stationary", 112_284),
    ],
)
def test_cycles_are_scale_sims(shape, dataflow, cycles):
    run = simulate(*ones(*shape), 32, 32, dataflow)
    assert run.cycles == cycles
    assert (run.c == shape[2]).all()


@property_test
@given(m=lengths, n=lengths, k=lengths, r=sides, c=sides)
def test_counts_follow_the_closed_forms(m, n, k, r, c):
    expected = {
        "weight_stationary": (
            (2 * r + c + m - 2) * ceil(k / r) * ceil(n / c),
            (m * k * ceil(n / c), k * n, m * n * ceil(k / r)),
        ),
        "output_stationary": (
            (r + c + k - 2) * ceil(m / r) * ceil(n / c),
            (m * k * ceil(n / c), k * n * ceil(m / r), m * n),
        ),
        "input_stationary": (
            (2 * r + c + n - 2) * ceil(k / r) * ceil(m / c),
            (m * k, k * n * ceil(m / c), m * n * ceil(k / r)),
        ),
    }
    for dataflow, (cycles, traffic) in expected.items():
        run = simulate(*ones(m, n, k), r, c, dataflow)
        assert (run.cycles, run.traffic) == (cycles, traffic)
        assert run.utilisation == m * n * k / (cycles * r * c)


@property_test
@given(m=lengths, n=lengths, k=lengths, r=sides, c=sides)
def test_double_buffering_hides_the_loading(m, n, k, r, c):
    run = simulate(*ones(m, n, k), r, c, double_buffered=True)
    folds = ceil(k / r) * ceil(n / c)
    assert run.cycles == (folds - 1) * max(m, r, c) + m + r + c - 1


def test_stepping_resumes_where_it_paused(monkeypatch):
    whole = simulate(*ones(5, 6, 7), 2, 3)
    monkeypatch.setattr(stepped, "_UPDATES_PER_CALL", 6)
    paused = simulate(*ones(5, 6, 7), 2, 3)
    assert paused.cost == whole.cost
    assert (paused.c == 7).all()


@pytest.mark.parametrize(
    ("run", "shape", "mode", "published"),
    [
        (tpu_v1.run, (8192, 512, 512), "fast", 92e12),
        (tpu_v2.run, (2048, 256, 256), "stepped", 22.5e12),
    ],
    ids=["v1", "v2"],
)
def test_long_products_reach_the_published_peaks(run, shape, mode, published):
    a, b = (operand.astype(np.int8) for operand in ones(*shape))
    assert run(a, b, mode=mode).operations_per_second(700e6) == pytest.approx(published, rel=0.03)
    stalling = run(a, b, double_buffered=False)
    assert stalling.operations_per_second(700e6) < 0.97 * published
